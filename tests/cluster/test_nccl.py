"""The NCCL plug-in: built against the real libraries, and run over a stand-in. tests/mpi checks its bytes."""

import os

import pytest
from program import PLUGINS, convert, refusal, sample

STAND_IN = {"RESHARD_NCCL_PLUGIN": str(PLUGINS / "libnccl_stand_in.so")}


@pytest.fixture
def refuse(tmp_path):
    source = sample(tmp_path / "in", "48M", "xla-fsdp", 4)

    def refuse(variables, *more, status=4, ranks=3):
        words = "--shards", 3, "--transport", "nccl", "--memory", "8M", "--no-sync", *more
        return refusal(source, tmp_path / "out", *words, status=status, ranks=ranks, env=os.environ | variables)

    return refuse


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_real_plugin_says_that_there_is_no_gpu(refuse, ranks):
    assert "needs a GPU" in refuse({"CUDA_VISIBLE_DEVICES": ""}, ranks=ranks)


def test_a_missing_plugin_says_how_to_get_it(refuse):
    assert "CUDA Toolkit" in refuse({"RESHARD_NCCL_PLUGIN": "/nowhere.so"}, status=2)


@pytest.mark.parametrize("gpus", [1, 2])
def test_two_ranks_are_not_put_on_one_gpu(refuse, gpus):
    assert f"ranks 0 and {gpus} would share one" in refuse(STAND_IN | {"STAND_IN_GPUS": str(gpus)})


def test_ranks_that_each_see_only_their_own_gpu_work_or_are_told_of_slurms_option(tmp_path):
    source = sample(tmp_path / "in", "8M", "xla-fsdp", 4)
    hiding = "mpirun", "-q", "-n", 2, "sh", "-c", 'STAND_IN_FIRST_GPU=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"
    variables = os.environ | STAND_IN | {"STAND_IN_GPUS": "1", "ASAN_OPTIONS": "detect_leaks=0"}
    convert(source, tmp_path / "out", "--transport", "nccl", launcher=hiding, env=variables)
    variables["STAND_IN_FAULT"] = "init 1"
    error = refusal(source, tmp_path / "other", "--transport", "nccl", launcher=hiding, env=variables, status=4)
    assert "--gpus-per-node" in error


@pytest.mark.parametrize("kind", ["init", "send", "async"])
@pytest.mark.parametrize("rank", [0, 2])
def test_an_error_on_one_rank_stops_all_at_once(refuse, kind, rank):
    error = refuse(STAND_IN | {"STAND_IN_FAULT": f"{kind} {rank}"})
    assert f"rank {rank} failed: NCCL could not" in error
    assert "an injected fault" in error


def test_an_exchange_that_never_ends_is_given_up(refuse):
    assert "for NCCL to exchange" in refuse(STAND_IN | {"STAND_IN_FAULT": "hang 1"}, "--stall-timeout", 2)
