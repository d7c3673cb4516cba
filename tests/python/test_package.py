"""The Python package, from the build folder."""

import pickle
import signal
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
import torch
from cases import case, cases
from computed import adapter_folder, folder_with, lora_for
from program import contents, convert, flip_bit, sample, wait_until
from trees import assert_same

import reshard

ZERO = case("deepspeed/z3-fp32-w4-subgroups")


@pytest.mark.parametrize("stored", [c for c in cases() if c.folder.parent.name != "torch"], ids=str)
def test_every_format_opens_with_its_expected_tensors(stored, tmp_path):
    checkpoint = reshard.open(stored.copy_to(tmp_path / "in"), "torch")
    stored.assert_model({key: tensor[...] for key, tensor in checkpoint.items() if not tensor.slot})
    if stored.expected("optimizer"):
        stored.assert_moments({key: tensor[...] for key, tensor in checkpoint.items() if tensor.slot})


@pytest.mark.parametrize(
    "index",
    [
        0,
        -1,
        np.s_[1:4],
        np.s_[:, 2],
        np.s_[..., 1:],
        np.s_[4:0:-2, ::3, -1],
        np.s_[3:1],
        (1, 2, 3),
        (),
        np.s_[np.int64(1), ..., :99],
    ],
)
def test_a_slice_is_what_numpy_gives(index, tmp_path):
    whole = torch.arange(5 * 7 * 4).reshape(5, 7, 4).bfloat16()
    torch.save({"w": whole}, tmp_path / "in.pt")
    out = convert(tmp_path / "in.pt", tmp_path / "out", "--to", "dcp", "--shards", 3)
    expected = whole.float().numpy()[index]
    found = reshard.open(out)["w"][index]
    assert found.dtype == ml_dtypes.bfloat16 and found.shape == expected.shape and (found == expected).all()
    assert_same(reshard.open(out, "torch")["w"][index], torch.tensor(expected.copy()).bfloat16())


def test_it_is_a_lazy_mapping(tmp_path):
    checkpoint = reshard.open(sample(tmp_path / "in", "60M", "deepspeed", 4))
    assert (checkpoint.format, checkpoint.step, checkpoint.param_groups[0]["betas"]) == (
        "deepspeed",
        1000,
        (0.9, 0.999),
    )
    assert "embed.weight.exp_avg" in checkpoint and "other" not in checkpoint
    before = checkpoint.bytes_read
    rows = checkpoint["embed.weight"][10:20]
    assert before < 10**6 and checkpoint.bytes_read - before == rows.nbytes
    assert (np.asarray(checkpoint["embed.weight"])[10:20] == rows).all()
    for index, error in [(10**6, IndexError), ((0, 0, 0), IndexError), ([1, 2], TypeError), (None, TypeError)]:
        with pytest.raises(error):
            checkpoint["embed.weight"][index]


def test_a_whole_tensor_is_checked_against_its_checksum(tmp_path):
    torch.save({"w": torch.ones(10**6)}, tmp_path / "in.pt")
    flip_bit(tmp_path / "in.pt")
    with pytest.raises(reshard.Error, match="CRC-32") as caught:
        reshard.open(tmp_path / "in.pt")["w"][:]
    again = pickle.loads(pickle.dumps(caught.value))
    assert (again.kind, again.path) == ("checksum", str(tmp_path / "in.pt"))


def test_the_state_has_no_objects():
    state = reshard.open(ZERO.input).state
    assert state["global_steps"] == ZERO.facts["step"]
    assert b"deepspeed" not in pickle.dumps(state)


def test_convert_and_verify_mirror_the_commands(tmp_path, capfd):
    options = {"only": "model", "exclude": ["*.bias", "*norm*"], "dtype": "bf16"}
    done = reshard.convert(
        ZERO.input, tmp_path / "a", to="torch", no_sync=True, overwrite=False, from_="deepspeed", **options
    )
    words = "--to", "torch", "--only", "model", "--exclude", "*.bias", "--exclude", "*norm*", "--dtype", "bf16"
    assert contents(tmp_path / "a") == contents(convert(ZERO.input, tmp_path / "b", *words))
    assert done["format"] == reshard.inspect(tmp_path / "a")["format"] == "torch"
    assert reshard.verify(ZERO.input, tmp_path / "a", **options)["ok"] and reshard.verify(tmp_path / "a")["ok"]
    assert reshard.verify(ZERO.input, tmp_path / "a")["findings"]
    assert capfd.readouterr() == ("", "")


def test_other_threads_run_meanwhile_and_an_exception_in_progress_stops_the_work(tmp_path):
    source, stop = sample(tmp_path / "in", "20M", "dcp", 2), threading.Event()
    staging = tmp_path / ".out.reshard-partial"
    watcher = threading.Thread(target=lambda: (wait_until(staging.exists), stop.set()))
    watcher.start()
    reshard.convert(source, tmp_path / "out", bwlimit="40M")
    watcher.join()
    assert stop.is_set()
    with pytest.raises(ZeroDivisionError):
        reshard.convert(source, tmp_path / "other", bwlimit="1M", progress=lambda done, total: 1 / 0)
    assert not (tmp_path / "other").exists()


def test_ctrl_c_stops_it_and_the_same_call_resumes(tmp_path):
    source = sample(tmp_path / "in", "60M", "dcp", 2)
    script = "import sys, reshard; reshard.convert(*sys.argv[1:], bwlimit='2M')"
    with subprocess.Popen([sys.executable, "-c", script, source, tmp_path / "out"], stderr=subprocess.PIPE) as child:
        wait_until(lambda: len(list(tmp_path.glob(".out*/run-*/journal/*"))) > 1)
        child.send_signal(signal.SIGINT)
        assert child.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert reshard.convert(source, tmp_path / "out")["bytes"]["resumed"] > 0


ON_TWO_COMMUNICATORS = """
import sys, reshard
from mpi4py import MPI
source, out = sys.argv[1:]
half = MPI.COMM_WORLD.Split(side := MPI.COMM_WORLD.rank // 2)
assert reshard.convert(source, f"{out}{side}", shards=3, comm=half)["ranks"] == half.size
assert reshard.inspect(source)["shards"] == 4
kept_until_mpi_has_ended = reshard.open(source, comm=half)
next(iter(kept_until_mpi_has_ended.values()))[...]
try:
    reshard.convert(source, f"{out}{side}", shards=2, comm=half)
    sys.exit("it was overwritten")
except reshard.Error as error:
    assert error.kind == "usage"
MPI.Finalize()
"""


def test_it_uses_the_communicator_that_it_is_given_and_otherwise_none(tmp_path):
    command = ["mpirun", "-n", "3", sys.executable, "-c", ON_TWO_COMMUNICATORS, ZERO.input, tmp_path / "out"]
    subprocess.run(command, check=True, timeout=120)
    alone = contents(convert(ZERO.input, tmp_path / "alone", "--shards", 3))
    assert contents(tmp_path / "out0") == contents(tmp_path / "out1") == alone


def test_computed_weights_are_read_averaged_and_verified(tmp_path):
    torch.manual_seed(0)
    weight, lora = torch.randn(40, 3001), lora_for({"m": (40, 3001)})
    base, adapter = folder_with(tmp_path / "base", {"m.weight": weight}, {}), adapter_folder(tmp_path / "adapter", lora)
    reshard.convert(adapter, tmp_path / "merged", base=base, to="safetensors")
    merged = reshard.open(tmp_path / "merged", "torch")["m.weight"][...]
    torch.testing.assert_close(merged, weight + lora["m.lora_B.weight"] @ lora["m.lora_A.weight"] * (5 / 3))
    assert_same(reshard.open(adapter, "torch", base=base)["m.weight"][3:9, 45:110], merged[3:9, 45:110])

    sources, seen = [base, tmp_path / "merged"], []
    reshard.average(sources, tmp_path / "mean", weights=[1, 3], to="torch", progress=lambda *sizes: seen.append(sizes))
    assert_same(torch.load(tmp_path / "mean/model.pt")["m.weight"], ((weight + 3 * merged.double()) / 4).float())
    assert seen and reshard.verify(sources, tmp_path / "mean", average=True, weights=[1, 3])["ok"]
    assert not reshard.verify(sources, tmp_path / "mean", average=True)["ok"]
    assert reshard.inspect(base, stats=True)["stats"]["model"]["max"] == weight.max().item()
