"""peft trains and saves LoRA adapters, and loads what reshard makes of them."""

import pytest
import torch
from jobs import run_job
from peft import PeftModel, set_peft_model_state_dict
from program import convert
from safetensors.torch import load_file
from tiny_llama import logits, new_model
from training import resume, save, with_adapter
from transformers import AutoModelForCausalLM
from trees import assert_same


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, run_job(2, save, folder)


def test_lora_training_goes_on_with_the_same_losses_on_three_ranks(saved, tmp_path):
    folder, truth = saved
    out = convert(folder, tmp_path / "out", "--shards", 3)
    assert run_job(3, resume, out) == pytest.approx(truth["losses"], rel=1e-5)


def test_the_adapter_picked_from_a_sharded_checkpoint_gives_the_logits_of_the_job(saved, tmp_path):
    folder, truth = saved
    words = "--only", "model", "--include", "*.lora_*", "--rename", "*.default.weight=*.weight"
    adapter = load_file(convert(folder, tmp_path / "out", *words) / "model.safetensors")
    model = with_adapter(new_model())
    assert not set_peft_model_state_dict(model, adapter).unexpected_keys
    torch.testing.assert_close(logits(model), truth["logits"])


def test_a_saved_adapter_fits_a_base_that_was_exported(tmp_path):
    base = new_model()
    base.config.save_pretrained(tmp_path / "config")
    torch.save(base.state_dict(), tmp_path / "base.pt")
    model = with_adapter(base)
    model.save_pretrained(tmp_path / "adapter")
    out = convert(tmp_path / "base.pt", tmp_path / "out", "--to", "hf", "--config", tmp_path / "config")
    loaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(out), tmp_path / "adapter")
    assert_same(loaded.state_dict(), model.state_dict())
    torch.testing.assert_close(logits(loaded), logits(model))
