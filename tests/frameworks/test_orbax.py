"""Checkpoints that Orbax has saved, against what its own restore gave."""

import json
import shutil

import pytest
import torch
from cases import DATA
from orbax_files import save_tree
from program import convert, flip_bit, notes, refusal, report, run
from safetensors.torch import load_file
from trees import assert_same

SAVED = [
    ("default-mesh/input", "expected"),
    ("plain-zarr2/input", "expected"),
    ("two-processes/input", "expected"),
    ("zarr3-deep-tree/input", "expected"),
    ("old-release/input", "expected"),
    ("old-release/input-zarr2", "expected"),
    ("adam-run/input", "expected"),
    ("adam-run/input/2", "expected-2"),
    ("adam-run/input/2/state", "expected-2"),
    ("unfinished/input", "expected"),
    ("unfinished/input-bucket", "expected-bucket"),
    ("maxtext-llama/input/1", "expected"),
]


def assert_restored(output, name, truth):
    for path in (DATA / "orbax" / name.partition("/")[0] / truth).glob("*.safetensors"):
        found, expected = load_file(output / path.name), load_file(path)
        assert not [key for key in found if key not in expected and found[key].ndim and not key.startswith("nnx_aux")]
        assert_same({key: found[key] for key in expected}, expected)


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(DATA / "orbax" / name, tmp_path / "in")


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(("name", "truth"), SAVED)
def test_the_arrays_are_those_of_orbaxs_own_restore(name, truth, ranks, tmp_path):
    source = DATA / "orbax" / name
    step = ("--step", "newest-complete") if name.startswith(("adam", "unfinished")) and name.count("/") == 1 else ()
    assert_restored(convert(source, tmp_path / "out", *step, ranks=ranks), name, truth)
    assert not notes(tmp_path / "out", "dropped")
    run("verify", source, tmp_path / "out", *step)


def test_a_step_in_a_bucket(bucket, tmp_path):
    bucket.run("copy", DATA / "orbax/adam-run/input", f"{bucket}/run")
    bucket.run("convert", f"{bucket}/run/10", tmp_path / "out")
    assert_restored(tmp_path / "out", "adam-run", "expected")


def test_the_rest_of_a_step_goes_along(tmp_path):
    source = DATA / "orbax/adam-run/input/10"
    output = convert(source, tmp_path / "out")
    assert report("inspect", source)["step"] == 10
    assert {
        int(value) for key, value in load_file(output / "optimizer.safetensors").items() if key.endswith(".step")
    } == {10}
    assert (output / "data/metadata").read_bytes() == (source / "data/metadata").read_bytes()
    assert "no checksum" in notes(convert(DATA / "orbax/plain-zarr2/input", tmp_path / "plain"), "unchecked")
    assert len(torch.load(convert(source, tmp_path / "torch", "--to", "torch") / "optimizer.pt")["state"]) > 0
    assert not (convert(source, tmp_path / "model", "--only", "model") / "optimizer.safetensors").exists()


@pytest.mark.parametrize("name", ["input/2.orbax-checkpoint-tmp", "input-bucket/2"])
def test_an_unfinished_save_is_refused(name, tmp_path):
    assert "has not finished" in refusal(DATA / "orbax/unfinished" / name, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("plain-zarr2/input", "params.dense.kernel/1.0"),
        ("plain-zarr2/input", "params.dense.kernel/.zarray"),
        ("two-processes/input", "ocdbt.process_1"),
        ("default-mesh/input", "manifest.ocdbt"),
        ("adam-run/input/2", "data"),
        ("adam-run/input/2", "state/_METADATA"),
    ],
)
def test_what_is_lost_is_named(name, lost, copy, tmp_path):
    source = copy(name)
    (shutil.rmtree if (source / lost).is_dir() else lambda path: path.unlink())(source / lost)
    message = refusal(source, tmp_path / "out")
    assert all(part in message for part in lost.split("/"))


@pytest.mark.parametrize("pattern", ["manifest.ocdbt", "d/*"])
def test_a_flipped_bit_in_the_database_is_refused(pattern, copy, tmp_path):
    source = copy("default-mesh/input")
    for path in source.glob(pattern):
        flip_bit(path)
    assert "CRC-32C" in refusal(source, tmp_path / "out")


def test_a_chunk_that_is_cut_short_is_refused(copy, tmp_path):
    chunk = copy("plain-zarr2/input") / "params.dense.kernel/1.0"
    chunk.write_bytes(chunk.read_bytes()[:-3])
    assert "params.dense.kernel" in refusal(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"compressor": {"id": "blosc"}}, "blosc"),
        ({"order": "F"}, "order"),
        ({"dtype": "int4"}, "int4"),
        ({"dtype": "|u1"}, "more than"),
        ({"shape": [2**20, 2**20], "chunks": [1, 1]}, "chunks"),
    ],
)
def test_metadata_that_is_unknown_or_wrong_is_refused(change, cause, copy, tmp_path):
    path = copy("plain-zarr2/input") / "params.dense.kernel/.zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    message = refusal(tmp_path / "in", tmp_path / "out")
    assert cause in message and "params.dense.kernel" in message


def test_steps_that_differ_only_inside_the_database_are_not_taken_for_each_other(tmp_path):
    convert(DATA / "orbax/adam-run/input/2/state", tmp_path / "out", "--only", "model")
    run("convert", DATA / "orbax/adam-run/input/10/state", tmp_path / "out", "--only", "model", status=2)


def tree_of(folder):
    leaves = json.loads((folder / "_METADATA").read_text())["tree_metadata"]
    return {key: (leaf["key_metadata"], leaf["value_metadata"]["skip_deserialize"]) for key, leaf in leaves.items()}


@pytest.mark.parametrize("through", ["orbax", "safetensors", "hdf5"])
def test_a_rewritten_step_has_the_jobs_tree_and_items(through, tmp_path):
    source = DATA / "orbax/adam-run/input/10"
    out = convert(convert(source, tmp_path / "between", "--to", through), tmp_path / "out", "--to", "orbax")
    assert tree_of(out / "state") == tree_of(source / "state") and not (out / "state.pt").exists()
    handlers = [json.loads((one / "_CHECKPOINT_METADATA").read_text())["item_handlers"] for one in (source, out)]
    assert handlers[0] == handlers[1]
    run("verify", source, out)


def test_a_template_gets_the_values_of_another_step(tmp_path):
    run_folder = DATA / "orbax/adam-run/input"
    out = convert(run_folder / "10", tmp_path / "out", "--like", run_folder / "2")
    assert tree_of(out / "state") == tree_of(run_folder / "2/state")
    assert (out / "data/metadata").read_bytes() == (run_folder / "10/data/metadata").read_bytes()
    run("verify", run_folder / "10", out)


def test_names_that_cannot_be_nested_are_kept(tmp_path):
    tensors = {name: torch.rand(2) for name in ("a", "a.b", "c..d", "e/f.g", "it's")} | {"none": torch.rand(0, 3)}
    torch.save(tensors, tmp_path / "in.pt")
    out = convert(tmp_path / "in.pt", tmp_path / "out", "--to", "orbax")
    assert_same(load_file(convert(out, tmp_path / "back") / "model.safetensors"), tensors)


def test_a_dtype_that_orbax_lacks_is_refused(tmp_path):
    torch.save({"w": torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, tmp_path / "in.pt")
    assert "float4_e2m1fn_x2" in refusal(tmp_path / "in.pt", tmp_path / "out", "--to", "orbax")


def test_a_renamed_tree_stays_in_its_item_and_a_run_gets_no_pointer(tmp_path):
    words = "--to", "orbax", "--rename", "params.=weights.", "--latest"
    out = convert(DATA / "orbax/adam-run/input/10", tmp_path / "run/10", *words)
    assert set(json.loads((out / "_CHECKPOINT_METADATA").read_text())["item_handlers"]) == {"state", "data"}
    assert [path.name for path in out.parent.iterdir()] == ["10"]


@pytest.mark.parametrize(("inside", "cause"), [(".", "found a run of Orbax"), ("10/state", "found one item")])
def test_a_step_goes_neither_above_nor_below_the_folder_of_a_step(inside, cause, tmp_path):
    root = shutil.copytree(DATA / "orbax/adam-run/input", tmp_path / "run")
    assert cause in refusal(DATA / "orbax/adam-run/input/2", root / inside, "--to", "orbax", "--overwrite", status=2)


def test_the_keys_of_the_model_and_the_optimizer_can_be_named(tmp_path):
    values = {"params.w": 1, "ema.w": 2, "solver.0.mu.w": 3, "optimizer.0.nu.w": 4}
    arrays = {name: torch.full((2,), float(value)).numpy() for name, value in values.items()}
    source = save_tree(tmp_path / "in", arrays, lambda shape: shape)
    ema = convert(source, tmp_path / "ema", "--model-key", "ema", "--only", "model")
    assert_same(load_file(ema / "model.safetensors"), {"w": torch.full((2,), 2.0)})
    slots = load_file(convert(source, tmp_path / "all", "--optimizer-key", "solver") / "optimizer.safetensors")
    assert {key: value[0] for key, value in slots.items()} == {"params.w.exp_avg": 3, "params.w.exp_avg_sq": 4}
    run("verify", source, convert(source, tmp_path / "again", "--model-key", "params", "--to", "orbax"))
    for option in "--model-key", "--optimizer-key":
        assert option in refusal(source, tmp_path / "out", option, "nonsense")
