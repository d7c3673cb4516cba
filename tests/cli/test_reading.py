"""What is not needed is not read. strace counts the bytes, so the program's own accounting plays no part."""

import os
import re
import subprocess

import pytest
from program import PROGRAM, report, run

MIB = 2**20
MODEL_BYTES = 16 * MIB


def bytes_read_from(folder, *words):
    log = folder.parent / "calls"
    calls = "trace=read,pread64,readv,preadv,preadv2,mmap,sendfile,copy_file_range"
    command = ["strace", "--follow-forks", "--output-separately", "-y", "-s0", "-e", calls, "-o", log, PROGRAM]
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run([*command, *words], check=True, env=environment, stdout=subprocess.DEVNULL)
    lines = [line for path in folder.parent.glob("calls.*") for line in path.read_text().splitlines()]
    lines = [line for line in lines if "PROT_NONE" not in line]  # Such a mapping can only ask what is cached.
    return sum(int(re.search(r"= (\d+)$", line)[1]) for line in lines if f"<{folder}/" in line)


@pytest.fixture(params=["dcp", "deepspeed", "olmo-legacy", "xla-fsdp", "olmo", "torch", "safetensors"])
def source(request, tmp_path):
    run(
        "sample",
        tmp_path / "in",
        "--to",
        request.param,
        "--shards",
        3,
        "--size",
        3 * MODEL_BYTES,
        "--layers",
        2,
        "--no-sync",
    )
    return tmp_path / "in"


def test_only_model_reads_no_optimizer_data(source, tmp_path):
    model_bytes = report("inspect", source)["model"]["bytes"]
    read = bytes_read_from(source, "convert", source, tmp_path / "out", "--only", "model", "--no-sync")
    assert model_bytes <= read < model_bytes + MIB // 8


def test_inspect_reads_no_tensor_data(source):
    assert 0 < bytes_read_from(source, "inspect", source) < MIB // 8
