"""Lightning's Trainer saves a sharded checkpoint, and resumes from what reshard makes of it."""

import pytest
import torch
from jobs import run_job
from program import convert
from tiny_llama import logits, new_model
from training import resume, save
from transformers import AutoModelForCausalLM


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "step=3.ckpt"
    return folder, run_job(2, save, folder)


def test_the_trainer_goes_on_with_the_same_losses_on_three_ranks(saved, tmp_path):
    folder, truth = saved
    out = convert(folder, tmp_path / folder.name, "--shards", 3)
    assert run_job(3, resume, out) == pytest.approx(truth["losses"], rel=1e-5)


def test_the_export_gives_the_logits_of_the_job(saved, tmp_path):
    folder, truth = saved
    new_model().config.save_pretrained(tmp_path / "config")
    out = convert(folder, tmp_path / "out", "--to", "hf", "--config", tmp_path / "config", "--rename", "model.*=*")
    torch.testing.assert_close(logits(AutoModelForCausalLM.from_pretrained(out)), truth["logits"])
