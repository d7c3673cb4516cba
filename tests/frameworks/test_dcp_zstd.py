"""DCP's compressed chunks are unpacked as they are needed, and never stored."""

import subprocess

import pytest
import torch
import torch.distributed.checkpoint as dcp
from jobs import run_job
from program import command_for, contents, convert, refusal
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from trees import assert_same

SHAPES = {"rows": (4000, 3000), "columns": (3000, 4000), "small": (5, 3)}


def weights():
    torch.manual_seed(0)
    return {name: torch.randint(100, shape).float() for name, shape in SHAPES.items()}


def save(folder):
    mesh = init_device_mesh("cpu", (2,))
    model = {name: distribute_tensor(t, mesh, [Shard(int(name == "columns"))]) for name, t in weights().items()}
    dcp.save({"model": model, "step": 3}, storage_writer=dcp.FileSystemWriter(folder, _extensions=[ZStandard()]))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zstd") / "in"
    run_job(2, save, folder)
    return folder


def test_it_needs_no_scratch_and_gives_the_same_bytes_on_any_ranks(source, tmp_path):
    (tmp_path / "file").touch()
    words = "--to", "torch", "--scratch", tmp_path / "file/scratch"
    alone = convert(source, tmp_path / "alone", *words)
    assert_same(dict(torch.load(alone / "model.pt")), weights())
    for transport in "direct", "mpi":
        out = convert(source, tmp_path / transport, *words, "--transport", transport, ranks=3)
        assert contents(out) == contents(alone)


def test_no_chunk_is_held_whole(source, tmp_path):
    command = command_for(("convert", source, tmp_path / "out", "--no-sync", "--quiet", "--shards", 3, "--threads", 2))
    peak = subprocess.run(["/usr/bin/time", "--format=%M", *command], capture_output=True, text=True, check=True).stderr
    assert int(peak) <= 64 * 1024, "KiB"
    loaded = {"model": {name: torch.empty(shape) for name, shape in SHAPES.items()}}
    dcp.load(loaded, checkpoint_id=tmp_path / "out", no_dist=True)
    assert_same(loaded["model"], weights())


def test_a_flipped_bit_in_a_stream_is_refused(source, tmp_path):
    (tmp_path / "in").mkdir()
    for path in source.iterdir():
        data = bytearray(path.read_bytes())
        data[len(data) // 3] ^= path.name == "__1_0.distcp"
        (tmp_path / "in" / path.name).write_bytes(data)
    assert "__1_0.distcp" in refusal(tmp_path / "in", tmp_path / "out", "--to", "torch")
