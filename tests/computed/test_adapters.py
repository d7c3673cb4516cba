"""LoRA, on constructed adapters and against the formula. The peft judge holds the same to peft itself."""

import json
import shutil

import pytest
import torch
from computed import PREFIX, adapter_folder, config_of, folder_with, in_fp8, lora_for, new_model, saved, units_apart
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file
from tiny_models import save_dcp, stored
from transformers import AutoModelForCausalLM
from trees import assert_same

Q, DOWN, EMBEDDING = "model.layers.0.self_attn.q_proj", "model.layers.1.mlp.down_proj", "model.embed_tokens"


@pytest.fixture
def base(tmp_path):
    return saved(new_model(), tmp_path / "base")


@pytest.fixture
def lora(base):
    return lora_for({module: stored(base)[f"{module}.weight"].shape for module in (Q, DOWN)})


def merged(tmp_path, tensors, *words, **settings):
    adapter = adapter_folder(tmp_path / "adapter", tensors, **settings)
    out = convert(adapter, tmp_path / "out", "--base", tmp_path / "base", *words)
    model, problems = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(problems.values()) and not (out / "adapter_config.json").exists()
    return model.state_dict()


def delta(lora, module, scale=5 / 3):
    return lora[f"{module}.lora_B.weight"] @ lora[f"{module}.lora_A.weight"] * scale


def assert_merged(found, base, changed):
    for name, before in base.items():
        expected = changed.get(name, before).to(before.dtype)
        assert units_apart(found[name], expected) <= (name in changed), name


@pytest.mark.parametrize(
    ("settings", "scales"),
    [
        ({}, (5 / 3, 5 / 3)),
        ({"use_rslora": True}, (5 / 3**0.5, 5 / 3**0.5)),
        ({"alpha_pattern": {"proj": 1, "down_proj": 9, r"layers\.[01]\..*": 6}}, (2, 3)),
        ({"r": 8, "rank_pattern": {"^model.layers.0.self_attn.q_proj": 3, "(up|down)_proj": 3}}, (5 / 3, 5 / 3)),
        ({"fan_in_fan_out": True, "a_later_option": None}, (5 / 3, 5 / 3)),
    ],
)
def test_the_scale_of_each_module(base, lora, tmp_path, settings, scales):
    before = stored(base)
    changed = {f"{m}.weight": before[f"{m}.weight"] + delta(lora, m, s) for m, s in zip((Q, DOWN), scales, strict=True)}
    assert_merged(merged(tmp_path, lora, **settings), before, changed)
    run("verify", tmp_path / "adapter", tmp_path / "out", "--base", base)


def test_a_wider_output_is_not_rounded_on_its_way(base, lora, tmp_path):
    found = merged(tmp_path, lora, "--dtype", "fp32")[f"{Q}.weight"]
    torch.testing.assert_close(found, stored(base)[f"{Q}.weight"] + delta(lora, Q), rtol=0, atol=1e-7)


@pytest.mark.parametrize("has_dora", [False, True])
def test_gpt2_stores_its_layers_transposed_and_may_lack_their_prefix(tmp_path, has_dora):
    before = new_model("gpt2").state_dict()
    plain = {name.removeprefix("transformer."): tensor for name, tensor in before.items() if "lm_head" not in name}
    folder_with(tmp_path / "base", plain, config_of(saved(new_model("gpt2"), tmp_path / "whole")))
    shapes = {"transformer.h.0.attn.c_proj": (48, 48), "transformer.h.0.attn.c_attn": (144, 48)}
    lora, changed = lora_for(shapes), {}
    for module, (outputs, _) in shapes.items():
        changed[f"{module}.weight"] = total = before[f"{module}.weight"] + delta(lora, module).T
        if has_dora:
            lora[f"{module}.lora_magnitude_vector"] = lengths = torch.rand(outputs)
            total *= lengths / total.norm(dim=0)
    assert_merged(merged(tmp_path, lora, use_dora=has_dora), before, changed)


def test_dora_and_the_bias_of_lora(tmp_path):
    before = stored(saved(new_model(attention_bias=True), tmp_path / "base"))
    lengths, bias = torch.rand(48), torch.rand(48)
    lora = lora_for({Q: (48, 48)}) | {f"{Q}.lora_magnitude_vector": lengths, f"{Q}.lora_B.bias": bias}
    total = before[f"{Q}.weight"] + delta(lora, Q)
    changed = {f"{Q}.weight": total * (lengths / total.norm(dim=1))[:, None]}
    changed[f"{Q}.bias"] = before[f"{Q}.bias"] + bias * 5 / 3
    assert_merged(merged(tmp_path, lora, use_dora=True, lora_bias=True), before, changed)


def test_new_tokens_replace_first_and_add_then_and_bring_their_tokenizer(base, tmp_path):
    a, b, embedding, head = torch.randn(3, 53), torch.randn(48, 3), torch.randn(53, 48).bfloat16(), torch.randn(53, 48)
    lora = {f"{EMBEDDING}.lora_embedding_A": a, f"{EMBEDDING}.lora_embedding_B": b, "lm_head.weight": head}
    lora[f"{EMBEDDING}.base_layer.weight"] = embedding
    (tmp_path / "adapter").mkdir()
    for folder, names in (base, ["added_tokens.json"]), (tmp_path / "adapter", []):
        for name in "tokenizer.json", "tokenizer_config.json", *names:
            (folder / name).write_text(json.dumps({"of": folder.name}))
    changed = {f"{EMBEDDING}.weight": embedding + (b @ a).T * (5 / 3), "lm_head.weight": head}
    assert_merged(merged(tmp_path, lora, "--config", base), stored(base), changed)
    assert config_of(tmp_path / "out")["vocab_size"] == 53
    assert config_of(tmp_path / "out", "tokenizer.json") == {"of": "adapter"}
    assert not (tmp_path / "out/added_tokens.json").exists()


@pytest.mark.parametrize("how", ["saved module", "adapted", "resized"])
def test_a_tie_holds_only_if_it_held_in_the_job(tmp_path, how):
    before = stored(saved(new_model(tie_word_embeddings=True), tmp_path / "base"))[f"{EMBEDDING}.weight"]
    head = torch.randn(50, 48).bfloat16()
    lora = lora_for({"lm_head": (50, 48)}) if how == "adapted" else lora_for({Q: (48, 48)}) | {"lm_head.weight": head}
    found = merged(tmp_path, lora, modules_to_save=["lm_head"] if how == "saved module" else None)
    assert config_of(tmp_path / "out")["tie_word_embeddings"] == (how == "resized")
    assert_same(found[f"{EMBEDDING}.weight"], head if how == "resized" else before)
    expected = (before + delta(lora, "lm_head")).bfloat16() if how == "adapted" else head
    assert units_apart(found["lm_head.weight"], expected) <= 1


def test_the_base_keeps_the_names_of_its_files(tmp_path):
    model = new_model("mixtral", num_local_experts=2)
    before = stored(saved(model, tmp_path / "base"))
    router = "model.layers.0.mlp.gate"
    lora = lora_for({router: (2, 48)})
    changed = {f"{router}.weight": model.state_dict()[f"{router}.weight"] + delta(lora, router)}
    assert_merged(merged(tmp_path, lora), model.state_dict(), changed)
    assert stored(tmp_path / "out").keys() == before.keys() and f"{router}.weight" not in before


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_stacked_experts_are_told_apart_and_turned_by_their_shapes(tmp_path, family):
    model = new_model(family, num_local_experts=4, num_experts_per_tok=2, intermediate_size=48)
    saved(model, tmp_path / "base")
    experts, lora, changed = "model.layers.1.mlp.experts", {}, {}
    for wrapper, parameter, outputs in (".base_layer", "gate_up_proj", 96), ("", "down_proj", 48):
        a, b = lora_for({"m": (outputs, 48)}, rank=12).values()
        lora |= {f"{experts}{wrapper}.lora_A.weight": a, f"{experts}{wrapper}.lora_B.weight": b}
        products = torch.stack([b[:, expert::4] @ a[3 * expert : 3 * expert + 3] * (5 / 3) for expert in range(4)])
        name = f"{experts}.{parameter}"
        changed[name] = model.state_dict()[name] + (products.mT if family == "gpt_oss" else products)
    settings = {"target_modules": [], "target_parameters": ["gate_up_proj", "experts.down_proj"]}
    assert_merged(merged(tmp_path, lora, **settings), model.state_dict(), changed)
    assert stored(tmp_path / "out").keys() == stored(tmp_path / "base").keys()
    square = adapter_folder(tmp_path / "square", {key: lora[key] for key in list(lora)[2:]}, **settings)
    assert "inputs from its outputs" in refusal(square, tmp_path / "refused", "--base", tmp_path / "base")


def test_an_fp8_base_is_refused_unless_it_is_to_be_dequantised(base, lora, tmp_path):
    tensors, settings = in_fp8(stored(base))
    fp8, adapter = (
        folder_with(tmp_path / "fp8", tensors, config_of(base) | settings),
        adapter_folder(tmp_path / "a", lora),
    )
    assert "16-bit original" in refusal(adapter, tmp_path / "out", "--base", fp8)
    plain = convert(fp8, tmp_path / "plain", "--dequantize")
    direct = convert(adapter, tmp_path / "direct", "--base", fp8, "--dequantize")
    assert_same(stored(direct), stored(convert(adapter, tmp_path / "out", "--base", plain)))


@pytest.mark.parametrize(
    ("settings", "more", "words"),
    [
        ({"peft_type": "LOHA"}, {}, "LOHA"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "pissa_niter_4"),
        *(({key: [1]}, {}, key) for key in ("layer_replication", "alora_invocation_tokens", "arrow_config", "novel")),
        ({"r": 4}, {}, "rank 4"),
        ({"lora_alpha": "5"}, {}, "lora_alpha"),
        ({"use_dora": True}, {}, "lora_magnitude_vector"),
        ({"target_modules": ["q_proj"]}, {}, DOWN),
        ({"target_modules": ".*down_proj"}, {}, Q),
        ({"rank_pattern": {"(?<=x)y": 3}}, {}, "syntax"),
        ({}, {"model.layers.1.mlp.up_proj.lora_A.weight": torch.zeros(3, 48)}, "no lora_B"),
        ({}, lora_for({"model.layers.2.mlp.up_proj": (70, 48)}), "model.layers.2"),
        ({}, lora_for({"model.layers.1.mlp.up_proj": (48, 70)}), "[70, 48]"),
        ({}, {"score.weight": torch.zeros(2, 48)}, "same class"),
        ({}, {"lm_head.weight": torch.zeros(53, 48)}, "embed_tokens"),
    ],
)
def test_a_merge_that_would_be_wrong_is_refused_by_name(base, lora, tmp_path, settings, more, words):
    adapter = adapter_folder(tmp_path / "adapter", lora | more, **settings)
    assert words in refusal(adapter, tmp_path / "out", "--base", base)


def in_a_job(base, lora, has_base, name="default"):
    """With the head in modules_to_save."""
    state = {key.replace(".weight", f".{name}.weight"): tensor for key, tensor in lora.items()}
    state[f"lm_head.modules_to_save.{name}.weight"] = stored(base)["lm_head.weight"] + 1
    for key, tensor in stored(base).items() if has_base else ():
        wrapper = {Q: "base_layer.", DOWN: "base_layer.", "lm_head": "original_module."}.get(key[:-7], "")
        state[f"{key[:-6]}{wrapper}weight"] = tensor
    return {PREFIX + key: tensor for key, tensor in state.items()}


@pytest.fixture
def adapter(base, lora, tmp_path):
    head = {"lm_head.weight": stored(base)["lm_head.weight"] + 1}
    return adapter_folder(tmp_path / "adapter", lora | head, modules_to_save=["lm_head"])


@pytest.mark.parametrize("has_base", [False, True])
def test_a_training_checkpoint_gives_the_adapter_that_peft_saves(base, lora, adapter, tmp_path, has_base):
    job = save_dcp(in_a_job(base, lora, has_base), tmp_path / "job")
    shutil.copy(base / "config.json", job)
    assert "--config" in refusal(job, tmp_path / "out", "--to", "peft", status=2)
    config = tmp_path / "typed.json"
    config.write_bytes(b"\xef\xbb\xbf" + (adapter / "adapter_config.json").read_bytes())
    out = convert(job, tmp_path / "out", "--to", "peft", "--config", config)
    assert_same(*(load_file(folder / "adapter_model.safetensors") for folder in (out, adapter)))
    assert config_of(out, "adapter_config.json") == config_of(adapter, "adapter_config.json")
    assert not (out / "config.json").exists()
    assert ("base model" in notes(out, "dropped")) == has_base
    assert report("verify", job, out)["ok"]


def test_a_checkpoint_with_both_merges_alone_and_one_without_asks_for_the_base(base, lora, adapter, tmp_path):
    expected = stored(convert(adapter, tmp_path / "expected", "--base", base))
    both, alone = (save_dcp(in_a_job(base, lora, has), tmp_path / f"job{has}") for has in (True, False))
    shutil.copy(base / "config.json", both)
    assert_same(stored(convert(both, tmp_path / "a", "--merge", "--config", adapter)), expected)
    assert_same(stored(convert(alone, tmp_path / "b", "--base", base, "--config", adapter)), expected)
    assert "--base" in refusal(alone, tmp_path / "c", "--merge", "--config", adapter, status=2)
    assert "--merge" in refusal(both, tmp_path / "c", "--to", "hf")
    assert "lora_A" in refusal(base, tmp_path / "c", "--merge")


def test_one_of_two_adapters_must_be_chosen(base, lora, adapter, tmp_path):
    other = {name: tensor * 2 for name, tensor in in_a_job(base, lora, False).items()}
    job = save_dcp(other | in_a_job(base, lora, False, "policy"), tmp_path / "job")
    words = "--to", "peft", "--config", adapter
    assert "'default', 'policy'" in refusal(job, tmp_path / "out", *words, status=2)
    out = convert(job, tmp_path / "out", *words, "--adapter", "policy")
    assert_same(*(load_file(folder / "adapter_model.safetensors") for folder in (out, adapter)))


def test_a_base_is_never_replaced_and_another_alpha_is_another_conversion(base, adapter, tmp_path):
    refusal(adapter, base, "--base", base, "--overwrite", status=2)
    convert(adapter, tmp_path / "out", "--base", base)
    assert report("convert", adapter, tmp_path / "out", "--base", base)["already_done"]
    (adapter / "adapter_config.json").write_text(
        json.dumps(config_of(adapter, "adapter_config.json") | {"lora_alpha": 6})
    )
    assert "--overwrite" in refusal(adapter, tmp_path / "out", "--base", base, status=2)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_base_supplies_what_a_source_lacks_but_never_half_of_a_tie(tmp_path, family):
    frozen, trained = (new_model(family, seed=seed, tie_word_embeddings=True) for seed in (0, 1))
    own = {name: tensor for name, tensor in trained.state_dict().items() if ".0." not in name and "lm_head" not in name}
    out = convert(save_dcp(own, tmp_path / "job"), tmp_path / "out", "--base", saved(frozen, tmp_path / "base"))
    expected = frozen.state_dict() | own | {"lm_head.weight": own[f"{EMBEDDING}.weight"]}
    assert_same(dict(AutoModelForCausalLM.from_pretrained(out).state_dict()), dict(expected))
    assert "the base supplies 'model.layers.0.*'" in notes(out)
    run("verify", tmp_path / "job", out, "--base", tmp_path / "base")


def test_a_base_of_another_model_supplies_nothing(base, tmp_path):
    wider = saved(new_model(hidden_size=64), tmp_path / "wider")
    assert "right base" in refusal(wider, tmp_path / "out", "--base", base)
    assert "which the base lacks" in refusal(
        saved(new_model("gpt2"), tmp_path / "gpt2"), tmp_path / "out", "--base", base
    )


def test_a_quantised_base_never_gives_its_scales_to_plain_weights(base, tmp_path):
    tensors, settings = in_fp8(stored(base))
    fp8 = folder_with(tmp_path / "fp8", tensors, config_of(base) | settings)
    job = save_dcp({name: tensor for name, tensor in stored(base).items() if ".1." not in name}, tmp_path / "job")
    assert "--dequantize" in refusal(job, tmp_path / "out", "--base", fp8)
    expected = stored(convert(fp8, tmp_path / "plain", "--dequantize"))[f"{DOWN}.weight"]
    found = stored(convert(job, tmp_path / "out", "--base", fp8, "--dequantize"))
    assert_same([found[f"{module}.weight"] for module in (Q, DOWN)], [stored(base)[f"{Q}.weight"], expected])


def test_a_further_adapter_has_its_own_config(base, lora, adapter, tmp_path):
    job = save_dcp(in_a_job(base, lora, False) | in_a_job(base, lora, False, "second"), tmp_path / "job")
    shutil.copy(adapter / "adapter_config.json", job)
    adapter_folder(adapter / "second", lora, modules_to_save=["lm_head"], lora_alpha=32)
    words = "--to", "peft", "--adapter", "second"
    assert "--config" in refusal(job, tmp_path / "out", *words, status=2)
    assert (
        config_of(convert(job, tmp_path / "out", *words, "--config", adapter), "adapter_config.json")["lora_alpha"]
        == 32
    )


def test_a_saved_module_that_peft_has_written_three_times(base, lora, tmp_path):
    head = torch.randn(50, 48).bfloat16()
    lora |= {
        "lm_head.weight": head,
        "lm_head.modules_to_save.weight": head + 0,
        "lm_head.original_module.weight": -head,
    }
    assert_same(merged(tmp_path, lora, modules_to_save=["lm_head"])["lm_head.weight"], head)


def test_a_base_that_is_not_quite_the_jobs(base, lora, adapter, tmp_path):
    resized = save_dcp(in_a_job(saved(new_model(vocab_size=53), tmp_path / "wider"), lora, True), tmp_path / "job")
    assert "--merge" in refusal(resized, tmp_path / "out", "--base", base, "--config", adapter)
    bare = saved(new_model(tie_word_embeddings=True).model, tmp_path / "bare")
    factors = {f"{EMBEDDING}.lora_embedding_A": torch.randn(3, 50), f"{EMBEDDING}.lora_embedding_B": torch.randn(48, 3)}
    assert "cannot untie" in refusal(adapter_folder(tmp_path / "a", factors), tmp_path / "out", "--base", bare)
    merged(tmp_path, lora, target_modules=["q_proj", "down_proj"])
    assert "model.layers.1.self_attn.q_proj.weight" in notes(tmp_path / "out", "unchecked")
