"""Lightning's Trainer saves a sharded checkpoint, and resumes from what reshard makes of it."""

import itertools

import pytest
import torch
from jobs import run_job
from lightning.pytorch.callbacks import WeightAveraging
from program import convert, notes
from tiny_llama import logits, new_model
from training import Module, WithTwoOptimizers, resume, save
from transformers import AutoModelForCausalLM


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "step=3.ckpt"
    return folder, run_job(2, save, folder)


@pytest.mark.parametrize("kind", ["fsdp2", "zero2", "zero3"])
def test_the_trainer_goes_on_with_the_same_losses_at_other_sizes(kind, tmp_path):
    truth = run_job(3, save, tmp_path / "in.ckpt", kind)
    for world in 4, 2:
        out = convert(tmp_path / "in.ckpt", tmp_path / f"on{world}.ckpt", "--shards", world)
        assert run_job(world, resume, out, kind) == pytest.approx(truth["losses"], rel=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "make"),
    [(*pair, Module) for pair in itertools.permutations(["fsdp2", "zero2", "ddp"], 2)]
    + [(*pair, WithTwoOptimizers) for pair in itertools.permutations(["fsdp2", "ddp"])],
)
def test_a_template_changes_the_strategy(old, new, make, tmp_path):
    truth = run_job(2, save, tmp_path / "in.ckpt", old, 0, (), make)
    run_job(3, save, tmp_path / "new.ckpt", new, 5, (), make)
    out = convert(tmp_path / "in.ckpt", tmp_path / "out", "--like", tmp_path / "new.ckpt")
    found = run_job(3, resume, out / "new.ckpt" if new == "ddp" else out, new, make)
    assert found == pytest.approx(truth["losses"], rel=1e-5)


@pytest.mark.parametrize("kind", ["fsdp2", "zero3"])
def test_a_sharded_run_becomes_one_file(kind, saved, tmp_path):
    truth = run_job(2, save, tmp_path / "in.ckpt", kind)
    file = convert(tmp_path / "in.ckpt", tmp_path / "out", "--to", "torch", "--one-file", "one.ckpt") / "one.ckpt"
    torch.testing.assert_close(logits(Module.load_from_checkpoint(file).model), saved[1]["logits"], atol=1e-4, rtol=0)
    assert run_job(1, resume, file, "ddp") == pytest.approx(truth["losses"], rel=1e-5)


def test_an_export_says_that_it_took_the_average(saved, tmp_path):
    run_job(2, save, tmp_path / "in.ckpt", "ddp", 0, [WeightAveraging()])
    new_model().config.save_pretrained(tmp_path / "config")
    words = "--to", "hf", "--config", tmp_path / "config", "--rename", "model.*=*"
    assert "--model-key current_model_state" in notes(convert(tmp_path / "in.ckpt", tmp_path / "average", *words))
    out = convert(tmp_path / "in.ckpt", tmp_path / "trained", *words, "--model-key", "current_model_state")
    torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(out)), saved[1]["logits"], atol=1e-4, rtol=0)


def test_the_export_gives_the_logits_of_the_job(saved, tmp_path):
    folder, truth = saved
    new_model().config.save_pretrained(tmp_path / "config")
    out = convert(folder, tmp_path / "out", "--to", "hf", "--config", tmp_path / "config", "--rename", "model.*=*")
    torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(out)), truth["logits"])
