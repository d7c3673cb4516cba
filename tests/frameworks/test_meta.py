"""Meta's own model code saves, loads and computes."""

import json
import shutil
from pathlib import Path

import meta_job
import pytest
import torch
from huggingface_hub import hf_hub_download
from jobs import run_job
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from trees import assert_same

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = torch.randint(64, (2, 12), generator=torch.Generator().manual_seed(0))


def assert_close(found, expected):
    assert expected.std() > 0.05
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3 if expected.std() > 2 else 1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meta") / "in"
    return folder, run_job(2, meta_job.save, folder, TOKENS)


@pytest.mark.parametrize("tp", [1, 2, 4])
def test_metas_code_gives_the_same_logits_at_any_size(saved, tp, tmp_path):
    source, expected = saved
    out = convert(source, tmp_path / "out", "--tp", tp)
    assert_close(run_job(tp, meta_job.logits, out, TOKENS), expected)
    run("verify", out)
    run("verify", source, out)
    assert (convert(out, tmp_path / "back", "--tp", 2) / "params.json").read_text().count("kv_heads") == 1


def test_one_file_is_what_metas_own_resharding_gives(saved, tmp_path):
    theirs = run_job(1, lambda: dict(meta_job.load(saved[0]).state_dict()))
    assert_same(torch.load(convert(saved[0], tmp_path / "out", "--tp", 1) / "consolidated.00.pth"), theirs)


@pytest.mark.parametrize("scaled", [False, True])
def test_transformers_gives_metas_logits_with_a_config_made_from_params(scaled, tmp_path):
    expected = run_job(2, lambda: meta_job.save(tmp_path / "in", TOKENS, use_scaled_rope=scaled, rope_theta=5e5))
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "hf")
    assert_close(AutoModelForCausalLM.from_pretrained(out)(TOKENS).logits.detach(), expected)
    assert not (out / "params.json").exists() and "made from params.json" in notes(out, "guessed")
    back = convert(out, tmp_path / "back", "--to", "meta", "--tp", 2)
    assert_same(run_job(2, meta_job.logits, back, TOKENS), expected)


def test_llama_2_splits_its_embedding_by_columns(saved, tmp_path):
    """Constructed: that code is not published as a package."""
    whole = torch.load(convert(saved[0], tmp_path / "whole", "--tp", 1) / "consolidated.00.pth")
    old = shutil.copytree(saved[0], tmp_path / "old")
    for path, columns in zip(sorted(old.glob("*.pth")), whole["tok_embeddings.weight"].chunk(2, 1), strict=True):
        torch.save(torch.load(path) | {"tok_embeddings.weight": columns.clone(), "rope.freqs": torch.ones(4)}, path)
    run("verify", *(convert(one, tmp_path / f"{one.name}-hf", "--to", "hf") for one in (old, saved[0])))
    last = torch.load(convert(old, tmp_path / "out", "--tp", 4) / "consolidated.03.pth")
    assert_same(last["tok_embeddings.weight"], whole["tok_embeddings.weight"][:, 24:])


def test_a_missing_or_doubled_file_and_a_wrong_degree_are_refused(saved, tmp_path):
    source = shutil.copytree(saved[0], tmp_path / "in")
    assert "these do: 1, 2, 4" in refusal(source, tmp_path / "out", "--tp", 3, status=2)
    assert "no file for shard 1" in refusal(source / "consolidated.00.pth", tmp_path / "out")
    shutil.copy(source / "consolidated.00.pth", source / "consolidated.01.pth")
    assert "same weights" in refusal(source, tmp_path / "out")
    (source / "params.json").unlink()
    assert "lacks params.json" in refusal(source, tmp_path / "out")


def test_a_pretrained_model_goes_through_megatron_and_meta_and_comes_back_bit_for_bit(tmp_path):
    names = "config.json", "tokenizer.json", "model.safetensors"
    (original,) = {Path(hf_hub_download(PRETRAINED, name)).parent for name in names}
    megatron = convert(original, tmp_path / "megatron", "--to", "megatron", "--layout", "legacy", "--tp", 3, "--pp", 2)
    assert report("inspect", megatron)["shards"] == 6
    meta = convert(megatron, tmp_path / "meta", "--to", "meta", "--tp", 3)
    back = convert(meta, tmp_path / "back", "--to", "hf")
    assert_same(load_file(back / "model.safetensors"), load_file(original / "model.safetensors"))
    for name in "config.json", "tokenizer.json":
        assert (back / name).read_bytes() == (original / name).read_bytes()
    assert json.loads((meta / "params.json").read_text())["n_kv_heads"] == 3
    expected = AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32)(TOKENS).logits.detach()
    assert_close(run_job(3, meta_job.logits, meta, TOKENS), expected)
