"""Trainer and accelerate save in each of their layouts, and resume from what reshard makes of that."""

import shutil

import pytest
import torch
from jobs import run_job
from program import convert
from tiny_llama import logits
from training import SAVED, STEPS, accelerated, new_mixture, train
from transformers import AutoModelForCausalLM


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    """A job's folder, and its losses after the save."""
    runs = {}

    def get(job, world=3, seed=0):
        if (job, world, seed) not in runs:
            run = tmp_path_factory.mktemp(job)
            runs[job, world, seed] = run, run_job(world, train, job, run, None, seed)
            shutil.rmtree(run / f"checkpoint-{2 * STEPS}")
        return runs[job, world, seed]

    return get


def assert_resumes(world, job, checkpoint, losses):
    assert len(losses) == STEPS
    assert run_job(world, train, job, checkpoint.parent / "new", checkpoint) == pytest.approx(losses, abs=2e-4)


@pytest.mark.parametrize("job", ["fsdp-sharded", "zero2", "zero3"])
@pytest.mark.parametrize("world", [4, 2])
def test_a_run_goes_on_at_another_size(job, world, run_of, tmp_path):
    run, losses = run_of(job)
    assert_resumes(world, job, convert(run, tmp_path / SAVED, "--shards", world), losses)


def test_one_process_finds_its_rng_file(run_of, tmp_path):
    run, losses = run_of("zero2")
    out = convert(run, tmp_path / SAVED, "--shards", 1)
    assert (out / "rng_state.pth").read_bytes() == (run / SAVED / "rng_state_0.pth").read_bytes()
    assert_resumes(1, "zero2", out, losses)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ddp", "zero3"),
        ("ddp", "fsdp-sharded"),
        ("ddp", "fsdp-full"),
        ("fsdp-full", "zero2"),
        ("fsdp-full", "ddp"),
        ("zero3", "ddp"),
        ("zero2", "fsdp-full"),
        ("fsdp-sharded", "ddp"),
    ],
)
def test_a_template_changes_the_layout(old, new, run_of, tmp_path):
    (run, losses), (template, _) = run_of(old), run_of(new, world=2, seed=5)
    assert_resumes(2, new, convert(run, tmp_path / SAVED, "--like", template / SAVED), losses)


def test_the_experts_of_an_unsharded_run_are_stacked_for_their_optimizer_state(tmp_path):
    losses = run_job(2, train, "ddp", tmp_path / "in", None, 0, new_mixture)
    run_job(2, train, "zero2", tmp_path / "new", None, 5, new_mixture)
    out = convert(tmp_path / "in" / SAVED, tmp_path / SAVED, "--like", tmp_path / "new" / SAVED)
    assert run_job(2, train, "zero2", tmp_path / "on", out, 0, new_mixture) == pytest.approx(losses, abs=2e-4)


def test_every_layout_exports_the_same_model(run_of, tmp_path):
    config = run_of("ddp")[0] / SAVED
    expected = logits(AutoModelForCausalLM.from_pretrained(config))
    for job in "ddp", "fsdp-full", "fsdp-sharded", "zero2", "zero3":
        out = convert(run_of(job)[0], tmp_path / job, "--to", "hf", "--config", config)
        torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(out)), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("models", "use_dcp"), [(1, False), (2, False), (2, True)])
def test_a_loop_of_accelerates_goes_on_at_other_sizes(models, use_dcp, tmp_path):
    losses = run_job(3, accelerated, tmp_path / "in", models, use_dcp, False)
    for world in 4, 2:
        out = convert(tmp_path / "in", tmp_path / f"on{world}", "--shards", world)
        assert run_job(world, accelerated, out, models, use_dcp, True) == pytest.approx(losses, abs=1e-5)
