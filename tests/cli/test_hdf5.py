"""h5py, h5dump and h5repack are the judges."""

import io
import pickle
import subprocess
import zlib

import h5py
import numpy as np
import pytest
import torch
from cases import case, cases
from program import contents, convert, refusal, report, run, sample
from safetensors.torch import save_file
from trees import bits


def to_hdf5(source, folder, *more, **how):
    return convert(source, folder, "--to", "hdf5", *more, **how) / "checkpoint.h5"


def without_manifest(folder):
    return {name: data for name, data in contents(folder).items() if not name.endswith("reshard.json")}


def test_h5py_reads_the_weights_and_the_moments(tmp_path):
    stored = case("deepspeed/z3-fp32-w4-subgroups")
    with h5py.File(to_hdf5(stored.input, tmp_path / "out", ranks=3)) as file:
        assert file.attrs["reshard_version"] == 1
        stored.assert_model({name: torch.tensor(data[()]) for name, data in file["model"].items()})
        slots = {
            f"{name}.{slot}": data[()] for name, group in file["optimizer"].items() for slot, data in group.items()
        }
        stored.assert_moments({key: torch.tensor(value) for key, value in slots.items()})


def test_h5py_reads_every_dtype(tmp_path):
    stored = case("torch/all-dtypes")
    with h5py.File(to_hdf5(stored.input, tmp_path / "out")) as file:
        for name, tensor in stored.expected("model").items():
            data = file["model"][name]
            assert data.attrs["dtype"].decode() == str(tensor.dtype).removeprefix("torch.")
            if data.dtype.itemsize == tensor.itemsize:
                assert data.shape == tensor.shape and np.asarray(data[()]).tobytes() == bits(tensor).numpy().tobytes()
            else:
                np.testing.assert_array_equal(data[()], tensor.float().numpy(), name)


def test_the_description_and_the_checksums_are_as_documented(tmp_path):
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number):
            return number

    with h5py.File(to_hdf5(sample(tmp_path / "in", "3M", "torch"), tmp_path / "out")) as file:
        pickled = file["description"][()].tobytes()
        description = Unpickler(io.BytesIO(pickled)).load()
        expected = [zlib.crc32(np.asarray(file[entry["path"]][()]).tobytes()) for entry in description["tensors"]]
        assert list(file["crc32"]) == [*expected, zlib.crc32(pickled)]
        assert (description["step"], description["optimizer_groups"][0]["options"]["lr"]) == (1000, 1e-3)


def test_any_name_is_one_dataset_and_a_tied_weight_is_stored_once(tmp_path):
    names = ["a", "a/b", "a//b", ".", "", "50%", "%2F", "é ü"]
    tensors = {name: torch.full((2,), float(i)) for i, name in enumerate(names)}
    save_file(tensors, tmp_path / "odd.safetensors")
    path = to_hdf5(tmp_path / "odd.safetensors", tmp_path / "odd")
    with h5py.File(path) as file:
        assert set(file["model"]) == {"a", "a%2Fb", "a%2F%2Fb", "%2E", "%", "50%25", "%252F", "é ü"}
    assert report("verify", tmp_path / "odd.safetensors", path)["tensors"] == len(names)
    weight = torch.ones(3)
    torch.save({"embed": weight, "head": weight, "other": weight.clone()}, tmp_path / "tied.pt")
    with h5py.File(to_hdf5(tmp_path / "tied.pt", tmp_path / "tied")) as file:
        assert file["model/embed"] == file["model/head"] != file["model/other"]


def test_h5dump_prints_the_values(tmp_path):
    save_file({"w": torch.tensor([1.5, -2.0], dtype=torch.bfloat16)}, tmp_path / "w.safetensors")
    path = to_hdf5(tmp_path / "w.safetensors", tmp_path / "out")
    assert "(0): 1.5, -2" in subprocess.run(["h5dump", path], capture_output=True, text=True, check=True).stdout


SHARDED = [c for c in cases() if c.folder.parent.name in ("deepspeed", "composer", "dcp", "xla-fsdp", "olmo-legacy")]


@pytest.mark.parametrize("stored", SHARDED, ids=str)
def test_the_way_through_hdf5_gives_the_files_of_a_direct_reshard(stored, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    words = "--to", stored.folder.parent.name, "--shards", 6 if "experts" in str(stored) else 5
    direct = convert(source, tmp_path / "direct", *words)
    assert without_manifest(convert(to_hdf5(source, tmp_path / "h5"), tmp_path / "out", *words)) == without_manifest(
        direct
    )


def test_shards_alone_gives_the_format_that_it_was_made_from(tmp_path):
    path = to_hdf5(case("deepspeed/z2-bf16-w4").input, tmp_path / "h5")
    assert report("convert", path, tmp_path / "out", "--shards", 3)["format"] == "deepspeed"


@pytest.mark.parametrize(
    "how", [["-f", "SHUF", "-f", "GZIP=1", "-m", "1"], ["-l", "CHUNK=3x5"], ["-l", "COMPA"], []], ids=str
)
@pytest.mark.parametrize("name", ["torch/all-dtypes", "deepspeed/hf-trainer-z3-bf16-w2"])
def test_it_is_read_after_h5repack(name, how, tmp_path):
    path = to_hdf5(case(name).copy_to(tmp_path / "in"), tmp_path / "h5")
    subprocess.run(["h5repack", *how, path, tmp_path / "packed.h5"], check=True)
    expected = without_manifest(convert(path, tmp_path / "plain"))
    assert without_manifest(convert(tmp_path / "packed.h5", tmp_path / "out", ranks=2)) == expected


def test_a_tensor_of_many_chunks_is_read_after_h5repack(tmp_path):
    path = sample(tmp_path / "h5", "20M", "hdf5", None, "--only", "model", "--largest", "19M") / "checkpoint.h5"
    subprocess.run(["h5repack", "-l", "CHUNK=100x300", "-f", "GZIP=1", path, tmp_path / "packed.h5"], check=True)
    with h5py.File(tmp_path / "packed.h5") as file:
        assert file["model/embed.weight"].compression == "gzip"
    run("verify", path, tmp_path / "packed.h5")


@pytest.mark.parametrize("change", ["value", "shape", "type", "gone", "link", "external", "version", "foreign"])
def test_a_file_that_was_tampered_with_is_refused(change, tmp_path):
    folder = sample(tmp_path / "h5", "100K", "hdf5")
    (folder / "reshard.json").unlink()
    name = "model/embed.weight"
    with h5py.File(folder / "checkpoint.h5", "r+") as file:
        values = file[name][()]
        values.tofile(tmp_path / "secret")
        if change in ("shape", "type", "gone", "link", "external"):
            del file[name]
        match change:
            case "value":
                file[name][0, 0] += 1
            case "shape" | "type":
                file[name] = values.T if change == "shape" else values.astype(">f4")
            case "link":
                file[name] = h5py.ExternalLink(tmp_path / "other.h5", "w")
            case "external":
                file.create_dataset(name, values.shape, "f4", external=[(tmp_path / "secret", 0, values.nbytes)])
            case "version":
                file.attrs["reshard_version"] = 2
            case "foreign":
                del file.attrs["reshard_version"]
    words = {"value": "CRC", "external": "another file", "version": "upgrade", "foreign": "did not write"}
    assert words.get(change, name) in refusal(folder, tmp_path / "out")
