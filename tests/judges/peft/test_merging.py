"""peft's merge_and_unload and transformers' dequantising loader are the judges of computed weights."""

import pytest
import torch
from computed import config_of, folder_with, in_fp8, in_mxfp4, new_model, saved, units_apart
from peft import LoraConfig, PeftModel, get_peft_model
from program import convert
from safetensors.torch import load_file
from tiny_models import save_dcp, stored
from transformers import AutoModelForCausalLM, FineGrainedFP8Config, Mxfp4Config
from trees import assert_same

TOKENS = torch.arange(12).view(2, 6)
LINEAR = {"target_modules": "all-linear"}
EMBEDDING = {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}
VARIANTS = {
    "plain": ("llama", {}, LINEAR),
    "rslora": ("llama", {}, LINEAR | {"use_rslora": True}),
    "patterns": ("llama", {}, LINEAR | {"rank_pattern": {"[qk]_proj": 2}, "alpha_pattern": {"^model.layers.1.*": 1}}),
    "dora": ("llama", {}, LINEAR | {"use_dora": True}),
    "embedding": ("llama", {}, EMBEDDING),
    "dora on the embedding": ("llama", {}, EMBEDDING | {"use_dora": True}),
    "tied head": ("llama", {"tie_word_embeddings": True}, {"target_modules": ["lm_head"]}),
    "saved modules": ("llama", {"tie_word_embeddings": True}, LINEAR | {"modules_to_save": ["lm_head", "model.norm"]}),
    "biases": ("qwen2", {}, {"target_modules": ["q_proj"], "bias": "all", "lora_bias": True}),
    "adapted biases": ("qwen2", {}, {"target_modules": ["q_proj"], "bias": "lora_only"}),
    "gpt2": ("gpt2", {}, LINEAR),
    "gpt2 with dora": ("gpt2", {}, LINEAR | {"use_dora": True}),
    "mica": ("llama", {}, LINEAR | {"init_lora_weights": "mica"}),
    "nora": ("llama", {}, LINEAR | {"init_lora_weights": "nora"}),
    "attention of mixtral": ("mixtral", EXPERTS, {"target_modules": ["q_proj", "o_proj"]}),
    "experts of mixtral": ("mixtral", EXPERTS, {"target_modules": ["q_proj", "w1", "w2", "w3"]}),
    "router and square experts": (
        "mixtral",
        EXPERTS | {"intermediate_size": 24},
        {"target_modules": [], "target_parameters": ["gate.weight", "gate_up_proj", "down_proj"]},
    ),
    "experts of gpt-oss": (
        "gpt_oss",
        EXPERTS | {"intermediate_size": 48},
        {"target_modules": [], "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]},
    ),
}


def trained(base, settings):
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(r=4, lora_alpha=7, **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.1
    return model.eval()


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_the_merged_model_gives_the_logits_of_the_adapted_one(variant, tmp_path):
    family, sizes, settings = VARIANTS[variant]
    base = saved(new_model(family, torch.float32, **sizes), tmp_path / "base")
    model = trained(base, settings)
    adapter, logits = saved(model, tmp_path / "adapter"), model(TOKENS).logits
    job = save_dcp(model.state_dict(), tmp_path / "job")

    exported = convert(job, tmp_path / "exported", "--to", "peft", "--config", adapter)
    assert_same(*(load_file(folder / "adapter_model.safetensors") for folder in (exported, adapter)))
    reloaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), exported)
    torch.testing.assert_close(reloaded(TOKENS).logits, logits)

    merged = convert(adapter, tmp_path / "merged", "--base", base)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(merged)(TOKENS).logits, logits)
    (job / "config.json").write_bytes((base / "config.json").read_bytes())
    assert_same(stored(convert(job, tmp_path / "alone", "--merge", "--config", adapter)), stored(merged))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("variant", ["plain", "rslora", "dora", "gpt2"])
def test_the_weights_are_within_one_unit_in_the_last_place(variant, dtype, tmp_path):
    family, sizes, settings = VARIANTS[variant]
    base = saved(new_model(family, dtype, **sizes), tmp_path / "base")
    adapter = saved(trained(base, settings), tmp_path / "adapter")
    theirs = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter).merge_and_unload()
    for name, tensor in stored(convert(adapter, tmp_path / "out", "--base", base)).items():
        assert units_apart(tensor, theirs.state_dict()[name]) <= 1, name


@pytest.mark.parametrize("use_dora", [False, True])
def test_convolutions_of_a_model_that_is_not_of_transformers(use_dora, tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.Conv1d(5, 4, 2))
    torch.save(model.state_dict(), tmp_path / "base.pt")
    adapted = get_peft_model(
        model, LoraConfig(r=2, target_modules=["0", "1"], init_lora_weights=False, use_dora=use_dora)
    )
    out = convert(saved(adapted, tmp_path / "adapter"), tmp_path / "out", "--base", tmp_path / "base.pt")
    torch.testing.assert_close(stored(out), dict(adapted.merge_and_unload().state_dict()))


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("modules", [["embed_tokens", "lm_head"], ["lm_head"], None], ids=str)
@torch.no_grad()
def test_new_tokens(modules, is_tied, tmp_path):
    model = new_model(dtype=torch.float32, tie_word_embeddings=is_tied)
    base = saved(model, tmp_path / "base")
    model.resize_token_embeddings(55)
    model = get_peft_model(model, LoraConfig(target_modules=["q_proj"], modules_to_save=modules))
    for parameter in (one for one in model.parameters() if one.requires_grad):
        parameter += torch.randn_like(parameter) * 0.1
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    merged = AutoModelForCausalLM.from_pretrained(convert(tmp_path / "adapter", tmp_path / "out", "--base", base))
    torch.testing.assert_close(merged(TOKENS + 43).logits, model(TOKENS + 43).logits)


def assert_loads_alike(source, tmp_path, quantisation):
    theirs = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16, quantization_config=quantisation)
    ours = AutoModelForCausalLM.from_pretrained(convert(source, tmp_path / "out", "--dequantize"))
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()))


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_fp8_is_what_transformers_loads(family, tmp_path):
    plain = saved(new_model(family, intermediate_size=64), tmp_path / "plain")
    tensors, settings = in_fp8(stored(plain), (4, 8))
    source = folder_with(tmp_path / "in", tensors, config_of(plain) | settings)
    assert_loads_alike(source, tmp_path, FineGrainedFP8Config(dequantize=True, weight_block_size=(4, 8)))


def test_mxfp4_is_what_transformers_loads(tmp_path):
    plain = saved(new_model("gpt_oss", hidden_size=64, **EXPERTS), tmp_path / "plain")
    tensors = stored(plain)
    for name in [name for name in tensors if name.endswith("_proj")]:
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = in_mxfp4(*tensors.pop(name).shape)
    source = folder_with(
        tmp_path / "in", tensors, config_of(plain) | {"quantization_config": {"quant_method": "mxfp4"}}
    )
    assert_loads_alike(source, tmp_path, Mxfp4Config(dequantize=True))
