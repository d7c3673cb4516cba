"""`from_pretrained` is the judge."""

import json

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from cases import case
from jobs import run_job
from program import convert, notes, refusal
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from trees import assert_same

PRETRAINED = "distilbert/distilgpt2"
TIED = case("dcp/fsdp2-llama-tied-w3")


def load(folder):
    model, problems = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    return model.eval()


def save_sharded(model, folder):
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    dcp.save({"model": model.state_dict()}, checkpoint_id=folder)


def test_a_pretrained_model_saved_as_dcp_gives_identical_logits(tmp_path):
    original = AutoModelForCausalLM.from_pretrained(PRETRAINED).eval()
    original.config.save_pretrained(tmp_path / "config")
    AutoTokenizer.from_pretrained(PRETRAINED).save_pretrained(tmp_path / "config")
    run_job(3, save_sharded, original, tmp_path / "in")

    out = convert(
        tmp_path / "in", tmp_path / "out", "--to", "hf", "--config", tmp_path / "config", "--max-shard-size", "100MB"
    )
    index = json.loads((out / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(index.values())) > 2 and "lm_head.weight" not in index
    tokens = AutoTokenizer.from_pretrained(out)("A checkpoint is worth", return_tensors="pt")
    assert_same(load(out)(**tokens).logits, original(**tokens).logits)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3", "gemma", "olmo", "olmo2", "gpt2", "gpt_neox"])
def test_a_known_family_is_checked_in_full_and_accepted(family, bias, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 4}
    options = {
        "num_key_value_heads": 2,
        "head_dim": 4,
        "attention_bias": bias,
        "mlp_bias": bias,
        "tie_word_embeddings": bias,
    }
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, vocab_size=31, pad_token_id=0, **sizes, **options)
    )
    model.save_pretrained(tmp_path / "stock")
    torch.save(model.state_dict(), tmp_path / "in.pt")
    out = convert(tmp_path / "in.pt", tmp_path / "out", "--to", "hf", "--config", tmp_path / "stock")
    assert not notes(out, "unchecked")
    assert_same(load(out).state_dict(), model.state_dict())
    assert set(load_file(out / "model.safetensors")) == set(load_file(tmp_path / "stock/model.safetensors"))


def test_a_cast_is_what_from_pretrained_then_loads(tmp_path):
    out = convert(
        TIED.input, tmp_path / "out", "--to", "hf", "--config", TIED.folder / "config.json", "--dtype", "bfloat16"
    )
    assert_same(
        dict(load(out).state_dict()), {name: value.bfloat16() for name, value in TIED.expected("model").items()}
    )


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        ({"num_hidden_layers": 9}, [], "lacks"),
        ({"num_hidden_layers": 1}, [], "model.layers.1"),
        ({"vocab_size": 1000}, [], "model.embed_tokens.weight"),
        ({}, ["--rename", "*=module.*"], "module.model"),
        ({"tie_word_embeddings": False}, ["--exclude", "lm_head.*"], "lm_head.weight"),
        ({"model_type": "of_next_year", "num_hidden_layers": 9}, [], "2 layers"),
    ],
)
def test_tensors_that_contradict_the_config_are_refused(change, options, expected, tmp_path):
    config = json.loads((TIED.folder / "config.json").read_text()) | {"architectures": ["LlamaForCausalLM"]} | change
    (tmp_path / "other.json").write_text(json.dumps(config))
    options = ["--to", "hf", "--config", tmp_path / "other.json", *options]
    assert expected in refusal(TIED.input, tmp_path / "out", *options)
    assert expected in notes(convert(TIED.input, tmp_path / "out", *options, "--allow-mismatch"), "unchecked")


def test_a_head_that_the_config_would_tie_away_is_refused(tmp_path):
    untied = case("dcp/titan-layout-w2")
    config = json.loads((untied.folder / "config.json").read_text()) | {"tie_word_embeddings": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "tie_word_embeddings" in refusal(
        untied.input, tmp_path / "out", "--to", "hf", "--config", tmp_path / "config.json"
    )


def test_without_a_config_the_option_is_named(tmp_path):
    assert "--config" in refusal(TIED.input, tmp_path / "out", "--to", "hf", status=2)


def test_the_training_dtype_is_the_default(tmp_path):
    source = case("olmo-legacy/w2-untied-torch21").copy_to(tmp_path / "in")
    (source / "config.yaml").write_text("precision: amp_bf16\n")
    for options, dtype in [([], torch.bfloat16), (["--keep-dtype"], torch.float32)]:
        out = convert(source, tmp_path / str(dtype), "--to", "hf", "--allow-mismatch", *options)
        assert {tensor.dtype for tensor in load_file(out / "model.safetensors").values()} == {dtype}


def test_ids_are_not_matched_with_the_sorted_names_of_safetensors(tmp_path):
    model = transformers.LlamaForCausalLM(AutoConfig.from_pretrained(TIED.folder))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.tensor([[1, 2]]), labels=torch.tensor([[1, 2]])).loss.backward()
    optimizer.step()
    model.save_pretrained(tmp_path / "in")
    torch.save(optimizer.state_dict(), tmp_path / "in/optimizer.pt")
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "torch")
    assert_same(torch.load(out / "optimizer.pt"), optimizer.state_dict())
