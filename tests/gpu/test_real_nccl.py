"""The NCCL transport on a real GPU. scripts/test-gpu runs it, and one GPU is enough."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from program import command_for, contents, convert, refusal, report, sample, wait_until

GPUS = len(subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True).stdout.splitlines())
NCCL = "--transport", "nccl", "--no-sync"


def launcher(ranks):
    """With too few GPUs, each rank poses as a node of its own, and NCCL connects them through its sockets."""
    posing = "sh", "-c", 'NCCL_HOSTID=node$OMPI_COMM_WORLD_RANK exec "$@"', "sh"
    return "mpirun", "-q", "-n", ranks, *(posing if ranks > GPUS else ())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return sample(tmp_path_factory.mktemp("source") / "in", "256M", "xla-fsdp", 4)


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("words", [("--shards", 3), ("--to", "dcp", "--shards", 5), ("--dtype", "bfloat16")])
def test_the_bytes_are_those_of_a_direct_conversion(source, tmp_path, ranks, words):
    answer = report("convert", source, tmp_path / "out", *words, *NCCL, launcher=launcher(ranks))
    assert answer["transport"] == "nccl"
    assert answer["bytes"]["sent"] > answer["bytes"]["written"] / 4
    assert contents(tmp_path / "out") == contents(convert(source, tmp_path / "direct", *words))


def test_a_process_without_a_launcher_sends_all_its_slices_to_itself(source, tmp_path):
    moved = report("convert", source, tmp_path / "out", *NCCL, "--memory", "8M")["bytes"]
    assert moved["sent"] == pytest.approx(moved["written"], rel=0.01)
    assert report("verify", source, tmp_path / "out", "--transport", "nccl")["ok"]


def test_two_ranks_are_not_put_on_one_gpu(source, tmp_path):
    assert "would share one" in refusal(source, tmp_path / "out", *NCCL, status=4, ranks=GPUS + 1)


def test_an_error_has_the_cause_that_nccl_gives(source, tmp_path):
    variables = os.environ | {"NCCL_SOCKET_IFNAME": "nothing0"}
    assert "no socket interface" in refusal(source, tmp_path / "out", *NCCL, status=4, env=variables).lower()


def test_a_run_whose_rank_is_killed_ends_and_can_be_resumed(source, tmp_path):
    words = "convert", source, tmp_path / "out", "--shards", 3, *NCCL
    with subprocess.Popen(command_for((*words, "--bwlimit", "16M"), launcher=launcher(2))) as job:
        wait_until(lambda: sum(path.stat().st_blocks for path in tmp_path.rglob("*")) * 512 > 32 << 20)
        rank = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[-1]
        os.kill(int(rank), signal.SIGKILL)
        assert job.wait(60) != 0
    assert not (tmp_path / "out").exists()
    report(*words, launcher=launcher(2))
    assert contents(tmp_path / "out") == contents(convert(source, tmp_path / "direct", "--shards", 3))
