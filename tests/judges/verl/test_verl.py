"""verl saves an actor, and its own merger says what the export must hold."""

import pytest
import torch
from jobs import run_job
from program import convert
from safetensors.torch import load_file
from tiny_llama import logits
from training import MODEL_FILES, save
from transformers import AutoModelForCausalLM
from trees import assert_same
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    actor = tmp_path_factory.mktemp("run") / "global_step_3/actor"
    return actor, run_job(2, save, actor)


def export(actor, destination, *words):
    return convert(actor / MODEL_FILES, destination, "--to", "hf", "--config", actor / "huggingface", *words)


def test_the_export_gives_the_logits_of_the_job(saved, tmp_path):
    actor, truth = saved
    model = AutoModelForCausalLM.from_pretrained(export(actor, tmp_path / "out"))
    assert_same(model.state_dict(), truth["model"])
    torch.testing.assert_close(logits(model), truth["logits"])


def test_the_export_in_bf16_is_what_verls_merger_writes(saved, tmp_path):
    actor, _ = saved
    config = ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=str(actor),
        target_dir=str(tmp_path / "merged"),
        hf_model_config_path=str(actor / "huggingface"),
    )
    FSDPModelMerger(config).merge_and_save()
    out = export(actor, tmp_path / "out", "--dtype", "bf16")
    assert_same(load_file(out / "model.safetensors"), load_file(tmp_path / "merged/model.safetensors"))
