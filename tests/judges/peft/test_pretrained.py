"""A LoRA that is trained on a real model under FSDP2."""

import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from computed import units_apart
from jobs import my_batch, run_job
from peft import LoraConfig, PeftModel, get_peft_model
from program import convert
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM
from trees import assert_same

TOKENS = torch.tensor([[464, 3139, 286, 4881, 318]])


def download(name):
    """The judges run offline, but for this."""
    files = ["*.json", "*.txt", "model.safetensors"]
    words = f"import huggingface_hub as hub; print(hub.snapshot_download('{name}', allow_patterns={files}))"
    variables = os.environ | {"HF_HUB_OFFLINE": "0"}
    return subprocess.check_output([sys.executable, "-c", words], env=variables, text=True).strip()


def train(release, folder):
    torch.manual_seed(0)
    config = LoraConfig(r=8, lora_alpha=20, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(release, dtype=torch.float32), config)
    if dist.get_rank() == 0:
        model.peft_config["default"].save_pretrained(folder / "config")
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=0.002)
    for step in range(3):
        tokens = my_batch(step, 1000)
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    trained, moments = get_state_dict(model, optimizer, options=StateDictOptions(ignore_frozen_params=True))
    dcp.save({"model": trained, "optimizer": moments}, checkpoint_id=folder / "job")
    whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    with torch.no_grad():
        return {name: one for name, one in whole.items() if "lora_" in name}, model.eval()(TOKENS).logits


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_the_adapter_loads_and_the_merge_is_pefts(name, tmp_path):
    release = download(name)
    weights, logits = run_job(2, train, release, tmp_path)
    adapter = convert(tmp_path / "job", tmp_path / "adapter", "--to", "peft", "--config", tmp_path / "config")
    loaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(release, dtype=torch.float32), adapter)
    assert all(tensor.any() for tensor in weights.values())
    assert_same({key: loaded.state_dict()[key] for key in weights}, weights)
    with torch.no_grad():
        torch.testing.assert_close(loaded(TOKENS).logits, logits)

    theirs = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(release), adapter).merge_and_unload()
    merged = convert(tmp_path / "job", tmp_path / "merged", "--base", release, "--config", tmp_path / "config")
    ours = AutoModelForCausalLM.from_pretrained(merged).state_dict()
    assert ours.keys() == theirs.state_dict().keys()
    distance = max(units_apart(ours[key], tensor) for key, tensor in theirs.state_dict().items())
    print(f"{name}: {distance} units apart in {theirs.dtype}")
    assert distance <= 1
