"""torchtitan's Trainer saves, and loads what reshard makes of it."""

import pytest
from jobs import run_job
from program import convert
from training import STEPS, Run, save
from trees import assert_same

STEP = f"step-{STEPS}"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "checkpoint"
    return folder / STEP, run_job(2, save, folder)


def test_three_ranks_load_the_same_state_without_the_data_loader(saved, tmp_path):
    source, truth = saved
    out = convert(source, tmp_path / "checkpoint" / STEP, "--shards", 3)
    state = run_job(3, lambda: Run(out.parent, seed=1, exclude_from_loading=["dataloader"]).snapshot())
    assert_same(state, truth["state"])


def test_a_job_of_the_same_size_goes_on_with_the_same_data_and_losses(saved, tmp_path):
    source, truth = saved
    out = convert(source, tmp_path / "checkpoint" / STEP, "--shards", 1)
    assert run_job(2, lambda: Run(out.parent, seed=1).train()) == truth["losses"]
