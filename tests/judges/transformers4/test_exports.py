"""transformers 4 fills what it does not find at random, and so shows whether an export has the layout of the Hub."""

import subprocess

import pytest
import torch
import transformers
from program import ROOT, convert

EXPERTS = ["MixtralForCausalLM", "Qwen3MoeForCausalLM", "DeepseekV3ForCausalLM"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    command = [ROOT / "scripts/judge", "transformers", "-q", "-k", "for_version_4", "--basetemp", folder]
    subprocess.run([*command, "-o", "tmp_path_retention_policy=all"], check=True)
    # Version 5 saves this key under a name that version 4 does not read. The releases on the Hub have the old one.
    config = folder / "models0/Qwen3MoeForCausalLM/stock/config.json"
    config.write_text(config.read_text().replace("num_local_experts", "num_experts"))
    return folder / "models0"


def logits(name, folder):
    inputs = {"input_ids": torch.tensor([[2, 1, 1, 1, 1, *range(3, 40)]])}
    if name not in EXPERTS:
        inputs["pixel_values"] = torch.linspace(-1, 1, 3 * 28 * 28).view(1, 3, 28, 28)
    torch.manual_seed(0)
    return getattr(transformers, name).from_pretrained(folder).eval()(**inputs).logits


@pytest.mark.parametrize("name", [*EXPERTS, "Gemma3ForConditionalGeneration"])
def test_an_export_gives_the_logits_of_the_stock_folder(name, saved, tmp_path):
    stock = saved / name / "stock"
    out = convert(saved / name / "job", tmp_path / "out", "--to", "hf", "--config", stock / "config.json")
    assert torch.equal(logits(name, out), logits(name, stock))


@pytest.mark.parametrize("name", EXPERTS)
def test_the_layout_in_memory_would_not(name, saved, tmp_path):
    stock = saved / name / "stock"
    out = convert(saved / name / "job", tmp_path / "out", "--to", "hf", "--config", stock, "--keep-names")
    assert not torch.equal(logits(name, out), logits(name, stock))
