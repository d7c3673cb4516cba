"""Today's models under the names of Megatron, torchtitan and OLMo-core, against values that those frameworks gave."""

import json
import re

import pytest
import torch
from pretraining import config_of, expected, export_words, tensors_by_torch, unpack, weights
from program import convert, notes, refusal
from safetensors.torch import save_file
from trees import assert_same

AFRESH = "--reset", "lr", "--reset", "optimizer", "--reset", "scheduler"


@pytest.mark.parametrize(
    "name",
    [
        "megatron-deepseek-v3-mtp",
        "megatron-glm4-moe",
        "megatron-gpt-oss",
        "nemo2",
        "olmo-core",
        "torchtitan-0.2-qwen3-moe",
        "torchtitan-0.3-deepseek-v3",
        "torchtitan-0.3-gpt-oss",
        "torchtitan-0.3-llama3",
        "torchtitan-0.3-qwen3",
        "torchtitan-0.3-qwen3-moe",
    ],
)
def test_an_export_has_the_expected_tensors(name, tmp_path):
    source = unpack(name, tmp_path)
    assert_same(weights(convert(source, tmp_path / "out", *export_words(source))), expected(source))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("megatron-deepseek-v3-mtp", "kv_lora_rank q_lora_rank n_routed_experts first_k_dense_replace"),
        ("megatron-glm4-moe", "n_shared_experts routed_scaling_factor use_qk_norm attention_bias"),
        ("megatron-gpt-oss", "sliding_window layer_types num_local_experts"),
        ("nemo2", "num_key_value_heads rms_norm_eps"),
        ("olmo-core", "intermediate_size rms_norm_eps vocab_size"),
    ],
)
def test_a_config_is_made_from_the_settings_of_the_job(name, keys, tmp_path):
    source = unpack(name, tmp_path)
    out = convert(source, tmp_path / "out", "--to", "hf")
    made, given = config_of(out), config_of(source.parent / "config")
    for key in ["model_type", "num_attention_heads", *keys.split()]:
        assert made[key] == given[key], key
    # A job that does not record the size of its vocabulary keeps the padding.
    rows = given["vocab_size"]
    found = {key: it[:rows] if re.search("embed_tokens|lm_head", key) else it for key, it in weights(out).items()}
    assert_same(found, expected(source))


@pytest.mark.parametrize("name", ["hf-deepseek-v3", "hf-gpt-oss"])
def test_an_import_has_megatrons_own_tensors(name, tmp_path):
    source = unpack(name, tmp_path)
    out = convert(source, tmp_path / "out", "--to", "megatron", "--ep", 2)
    assert_same(weights(convert(out, tmp_path / "whole", "--include", "decoder.*")), expected(source))


def test_multi_token_prediction_is_imported_as_megatron_numbers_it(tmp_path):
    source = unpack("megatron-deepseek-v3-mtp", tmp_path)
    export = convert(source, tmp_path / "export", *export_words(source))
    start = convert(export, tmp_path / "start", "--to", "megatron", "--pp", 2)
    words = "--only", "model", "--include", "mtp.*", "--dtype", "bfloat16"
    found, saved = (weights(convert(run, run.with_suffix(".mtp"), *words)) for run in (start, source))
    assert "mtp.layers.0.eh_proj.weight" in saved
    assert_same(found, saved)


GEMMA = {
    "self_attention.linear_proj.post_layernorm": "post_attention_layernorm",
    "pre_mlp_layernorm": "pre_feedforward_layernorm",
    "mlp.linear_fc2.post_layernorm": "post_feedforward_layernorm",
    "mlp.linear_fc2": "mlp.down_proj",
}
QK_NORMS = {"self_attention.q_layernorm": "self_attn.q_norm", "self_attention.k_layernorm": "self_attn.k_norm"}
EXPERTS = {"mlp.router": "mlp.gate", "mlp.experts.local_experts.3.linear_fc2": "mlp.experts.3.down_proj"}
LATENT = {
    "self_attention.kv_layernorm": "self_attn.kv_a_layernorm",
    "self_attention.linear_kv_up_proj": "self_attn.kv_b_proj",
}
WINDOWS = {"head_dim": 8, "query_pre_attn_scalar": 16, "sliding_window": 4}
# For each type: its own config values, and some modules of layer 1 under Megatron's names and those of transformers.
CONSTRUCTED = {
    "olmoe": ({"num_experts": 4, "num_experts_per_tok": 2}, QK_NORMS | EXPERTS),
    "gemma2": (WINDOWS | {"attn_logit_softcapping": 20.0}, GEMMA),
    "gemma3_text": (WINDOWS | {"layer_types": ["sliding_attention", "full_attention"]}, GEMMA | QK_NORMS),
}


def assert_there_and_back(source, modules, tmp_path):
    start = convert(source, tmp_path / "start", "--to", "megatron", "--tp", 2, "--pp", 2)
    whole, original = weights(convert(start, tmp_path / "whole")), weights(source)
    for theirs, ours in modules.items():
        assert_same(whole[f"decoder.layers.1.{theirs}.weight"], original[f"model.layers.1.{ours}.weight"], theirs)
    back = convert(start, tmp_path / "back", "--to", "hf")
    assert_same(weights(back), original)
    return start


@pytest.mark.parametrize("model_type", CONSTRUCTED)
def test_a_model_of_bridges_own_modules_goes_there_and_back(model_type, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    own, modules = CONSTRUCTED[model_type]
    sizes = {"hidden_size": 16, "intermediate_size": 12, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(model_type, vocab_size=60, eos_token_id=1, num_hidden_layers=2, **sizes, **own)
    model = AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    model.save_pretrained(tmp_path / "in")
    start = assert_there_and_back(tmp_path / "in", modules, tmp_path)

    # Without the config, `args` and the tensors must tell the family.
    for path in start.rglob("config.json"):
        path.unlink()
    made = config_of(convert(start, tmp_path / "made", "--to", "hf"))
    assert {key: made[key] for key in ["model_type", *own]} == {"model_type": model_type, **own}


def test_kimi_k2_goes_as_deepseek_v3_does(tmp_path):
    source = unpack("hf-deepseek-v3", tmp_path)
    (source / "config.json").write_text(json.dumps(config_of(source) | {"model_type": "kimi_k2"}))
    assert_there_and_back(source, LATENT | EXPERTS, tmp_path)
    assert config_of(tmp_path / "back")["model_type"] == "kimi_k2"


def model_by_torch(folder):
    return {key: it for key, it in tensors_by_torch(folder).items() if not re.match("optimizer|train_state", key)}


@pytest.mark.parametrize(
    "name", ["0.2-llama4", "0.2-qwen3-moe", "0.3-deepseek-v3", "0.3-gpt-oss", "0.3-llama3", "0.3-qwen3"]
)
def test_a_model_goes_into_a_job_of_torchtitan(name, tmp_path):
    source = unpack(f"torchtitan-{name}", tmp_path)
    export = convert(source, tmp_path / "export", *export_words(source))
    # Negated, so that no value of the template can pass for the source's.
    other = tmp_path / "other"
    other.mkdir()
    (other / "config.json").write_text(json.dumps(config_of(export)))
    save_file({key: -it for key, it in weights(export).items()}, other / "model.safetensors")
    out = convert(other, tmp_path / "out", "--like", source, "--only", "model")
    found, saved = model_by_torch(out), model_by_torch(source)
    assert found.keys() == saved.keys()
    for key in saved:
        assert torch.equal(found[key], -saved[key]), key


def without_moments(source, tmp_path):
    export = convert(source, tmp_path / "export", *export_words(source))
    return convert(export, tmp_path / "template", "--like", source, *AFRESH)


@pytest.mark.parametrize("name", ["0.2-qwen3-moe", "0.3-llama3", "0.3-qwen3"])
def test_the_moments_come_back_from_megatron_to_torchtitan(name, tmp_path):
    source = unpack(f"torchtitan-{name}", tmp_path)
    between = convert(source, tmp_path / "between", "--to", "megatron", "--config", source.parent / "config")
    saved = tensors_by_torch(source)
    assert all(it.any() for key, it in saved.items() if key.endswith("weight.exp_avg"))
    back = convert(between, tmp_path / "back", "--like", without_moments(source, tmp_path), "--reset", "scheduler")
    # Megatron has no place for the router's bias, whose zeros come back without their signs.
    assert_same(tensors_by_torch(back), {key: it.abs() if "expert_bias" in key else it for key, it in saved.items()})


def test_a_config_that_megatron_cannot_follow_is_refused(tmp_path):
    source = unpack("torchtitan-0.3-deepseek-v3", tmp_path)
    words = "--to", "megatron", "--config", source.parent / "config"
    assert "norm_topk_prob" in refusal(source, tmp_path / "out", *words)


def test_a_run_moves_between_releases_of_torchtitan(tmp_path):
    source, older = (unpack(f"torchtitan-{release}-qwen3-moe", tmp_path) for release in ("0.3", "0.2"))
    between = convert(source, tmp_path / "between", "--like", older, "--config", source.parent / "config")
    found, saved = tensors_by_torch(between), tensors_by_torch(source)
    assert found.keys() == tensors_by_torch(older).keys()
    # The fused rows are the queries, the key and the value of each key-value head in turn.
    heads = config_of(source.parent / "config")["num_key_value_heads"]
    apart = [found[f"optimizer.state.layers.0.attention.{it}.weight.exp_avg"] for it in ("wq", "wk", "wv")]
    fused = torch.cat([it.unflatten(0, (heads, -1)) for it in apart], 1).flatten(0, 1)
    assert_same(fused, saved["optimizer.state.layers.0.attention.qkv_linear.wqkv.weight.exp_avg"])
    back = convert(between, tmp_path / "back", "--like", without_moments(source, tmp_path))
    assert_same(tensors_by_torch(back), saved)


def test_a_router_bias_without_a_place_is_never_dropped_in_silence(tmp_path):
    source = unpack("torchtitan-0.3-router-bias", tmp_path)
    message = refusal(source, tmp_path / "out", *export_words(source))
    assert "not zero" in message and "--exclude '*expert_bias*'" in message
    convert(source, tmp_path / "without", *export_words(source), "--exclude", "*expert_bias*")
    out = convert(source, tmp_path / "out", *export_words(source), "--allow-mismatch")
    assert re.search("expert_bias.*not zero", notes(out, "dropped"))


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [("name", "default", "block.name"), ("attention.rope.theta", 10000, "rope_theta"), ("new_gate", 1, "new_gate")],
)
def test_a_block_of_olmo_core_that_transformers_lacks_is_refused(path, value, said, tmp_path):
    source = unpack("olmo-core", tmp_path)
    experiment = config_of(source)
    *parents, key = path.split(".")
    place = experiment["model"]["block"]
    for parent in parents:
        place = place[parent]
    place[key] = value
    (source / "config.json").write_text(json.dumps(experiment))
    assert said in refusal(source, tmp_path / "out", *export_words(source))
