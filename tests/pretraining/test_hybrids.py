"""Models with Mamba, gated delta nets or a vision tower, against what Megatron-Bridge has made of them."""

import json

import pytest
import torch
import yaml
from pretraining import config_of, expected, items_by_torch, tensors_by_torch, unpack, weights
from program import convert, notes, refusal
from safetensors.torch import save_file
from tiny_releases import MODELS, logits_of, save_model
from torch.distributed.checkpoint.metadata import TensorProperties
from trees import assert_same

STORED = ["bridge-0.8-nemotron_h", "bridge-0.8-qwen3_next", "bridge-0.8-qwen3_5_moe", "bridge-0.8-qwen3_vl"]
STEP = "iter_0000000"


@pytest.fixture(autouse=True)
def newer_metadata(monkeypatch):
    """The torch that saved these files knows more properties of a tensor than ours."""
    restore = TensorProperties.__setstate__
    monkeypatch.setattr(TensorProperties, "__setstate__", lambda self, state: restore(self, state[:5]))


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(config_of(folder) | changes))
    return folder


@pytest.mark.parametrize("name", STORED)
def test_an_export_is_the_model_that_bridge_imported(name, tmp_path):
    source = unpack(name, tmp_path)
    out = convert(source, tmp_path / "out", "--to", "hf")
    assert_same(weights(out), expected(source))
    assert_same(logits_of(out), logits_of(source.parent / "expected"))


@pytest.mark.parametrize("name", STORED)
def test_an_import_has_the_items_that_bridge_saved(name, tmp_path):
    source = unpack(name, tmp_path)
    out = convert(source.parent / "expected", tmp_path / "out", "--to", "megatron", "--tp", 2)
    assert_same(tensors_by_torch(out / "release"), tensors_by_torch(source / STEP))
    assert {key for key in items_by_torch(source / STEP) if "_extra_state" in key} <= set(
        items_by_torch(out / "release")
    )


@pytest.mark.parametrize("name", STORED)
def test_a_template_gives_the_same_tensors(name, tmp_path):
    source = unpack(name, tmp_path)
    resets = [f"--reset={key}" for key in ("iteration", "consumed_train_samples", "consumed_valid_samples")]
    out = convert(source.parent / "expected", tmp_path / "out", "--like", source, *resets)
    (folder,) = out.glob("*/metadata.json")
    assert_same(tensors_by_torch(folder.parent), tensors_by_torch(source / STEP))


@pytest.mark.parametrize("family", MODELS)
def test_a_config_that_is_made_from_the_args_gives_the_same_logits(family, tmp_path):
    original = save_model(family, tmp_path / "original")
    start = convert(original, tmp_path / "start", "--to", "megatron", "--tp", 2, "--pp", 2)
    (start / "config.json").unlink()
    assert_same(logits_of(convert(start / "release", tmp_path / "out", "--to", "hf")), logits_of(original))


@pytest.mark.parametrize(
    ("words", "pattern"), [([], "ME|*-"), (["--first-stage-layers", 1], "M|E*-"), (["--vpp", 2], "M|E|*|-")]
)
def test_the_pattern_marks_the_new_stages(words, pattern, tmp_path):
    out = convert(unpack(STORED[0], tmp_path), tmp_path / "out", "--pp", 2, *words)
    model = yaml.safe_load((out / STEP / "run_config.yaml").read_text())["model"]
    assert model["hybrid_layer_pattern"] == pattern
    assert model["transformer"]["num_layers_in_first_pipeline_stage"] is None


def test_a_run_changes_its_class_and_back(tmp_path):
    source = unpack(STORED[2], tmp_path)
    gpt = convert(source, tmp_path / "gpt", "--model-class", "gpt")
    assert "language_model.decoder.layers.0.mlp.router.weight" in items_by_torch(gpt / STEP)
    assert "run_config.yaml" in notes(gpt)
    back = convert(gpt, tmp_path / "back", "--model-class", "hybrid")
    assert_same(tensors_by_torch(back / STEP), tensors_by_torch(source / STEP))


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_layer_for_multi_token_prediction_goes_there_and_back(is_packed, tmp_path):
    original = save_model("qwen3_5_moe_text", tmp_path / "original")
    tensors = weights(original)
    further = {
        key.replace("model.layers.1.", "mtp.layers.0."): it + 1 for key, it in tensors.items() if ".layers.1." in key
    }
    further |= {
        f"mtp.{name}.weight": torch.rand(16) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    }
    further["mtp.fc.weight"] = torch.rand(16, 32)
    saved = dict(further)
    if is_packed:
        experts = "mtp.layers.0.mlp.experts"
        gate, up, down = (
            torch.stack([saved.pop(f"{experts}.{n}.{name}_proj.weight") for n in range(4)])
            for name in ("gate", "up", "down")
        )
        saved |= {f"{experts}.gate_up_proj": torch.cat([gate, up], 1), f"{experts}.down_proj": down}
    save_file(tensors | saved, original / "model.safetensors")
    start = convert(original, tmp_path / "start", "--to", "megatron", "--pp", 2, "--ep", 2)
    assert torch.load(start / "release/common.pt", weights_only=False)["args"].hybrid_layer_pattern == "GE|*E/*E"
    assert_same(weights(convert(start, tmp_path / "out", "--to", "hf")), tensors | further)

    save_file(tensors | saved | {"mtp.other.weight": torch.ones(1)}, original / "model.safetensors")
    assert "mtp.other.weight" in refusal(original, tmp_path / "refused", "--to", "megatron")


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        (STORED[0], ["--tp", 4], "groups of the other layers"),
        (STORED[0], ["--model-class", "gpt"], "ME*-"),
        (STORED[0], ["--layout", "fsdp"], "--tp 1"),
        (STORED[1], ["--tp", 4], "these do: 1, 2"),
        (STORED[3], ["--layout", "legacy"], "vision tower"),
        (STORED[3], ["--model-class", "hybrid"], "vision tower"),
        (STORED[0], ["--transformer-impl", "local"], "Transformer Engine"),
    ],
    ids=str,
)
def test_a_job_that_cannot_be_is_refused(name, words, said, tmp_path):
    assert said in refusal(unpack(name, tmp_path), tmp_path / "out", *words, status=2)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (STORED[0], "position_embedding_type: none", "position_embedding_type: rope"),
        (STORED[0], "moe_router_score_function: sigmoid", "moe_router_score_function: softmax"),
        (STORED[1], "layernorm_zero_centered_gamma: true", "layernorm_zero_centered_gamma: false"),
        (STORED[1], "experimental_attention_variant: gdn", "experimental_attention_variant: gdn2"),
    ],
)
def test_a_setting_that_transformers_lacks_is_refused(name, old, new, tmp_path):
    source = unpack(name, tmp_path)
    file = source / STEP / "run_config.yaml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    assert "lacks" in refusal(source, tmp_path / "out", "--to", "hf")


@pytest.mark.parametrize(
    "change", [{"conv_kernel": 3}, {"layer_norm_epsilon": 1e-6}, {"time_step_limit": [0.1, 2.0]}], ids=str
)
def test_a_config_that_megatrons_mamba_cannot_follow_is_refused(change, tmp_path):
    original = save_model("nemotron_h", tmp_path / "original", MODELS["nemotron_h"] | change)
    assert next(iter(change)) in refusal(original, tmp_path / "out", "--to", "megatron")


def test_a_config_whose_heads_are_not_the_jobs_is_refused(tmp_path):
    source = unpack(STORED[1], tmp_path)
    given = edit_config(source.parent / "expected", linear_num_key_heads=4, linear_key_head_dim=2)
    assert "linear_num_key_heads" in refusal(source, tmp_path / "out", "--to", "hf", "--config", given)


@pytest.mark.parametrize("spelling", [{"type": "mrope"}, {"rope_type": "default", "mrope_interleaved": True}], ids=str)
def test_a_config_as_transformers_4_wrote_it_fits_the_job(spelling, tmp_path):
    source = unpack(STORED[3], tmp_path)
    text = config_of(source.parent / "expected")["text_config"]
    rotary = text.pop("rope_parameters")
    text |= {"rope_theta": rotary["rope_theta"], "rope_scaling": spelling | {"mrope_section": rotary["mrope_section"]}}
    given = edit_config(source.parent / "expected", text_config=text)
    assert_same(weights(convert(source, tmp_path / "out", "--to", "hf", "--config", given)), expected(source))


def test_a_config_that_limits_the_time_step_contradicts_the_job(tmp_path):
    source = unpack(STORED[0], tmp_path)
    given = edit_config(source.parent / "expected", time_step_limit=[0.0, 0.1])
    assert "time_step_limit: [0.0, 0.1]" in refusal(source, tmp_path / "out", "--to", "hf", "--config", given)


def test_an_import_names_the_parameters_that_it_rounds(tmp_path):
    original = save_model("nemotron_h", tmp_path / "original")
    mixed = {name: value if name.endswith("A_log") else value.bfloat16() for name, value in weights(original).items()}
    save_file(mixed, original / "model.safetensors", {"format": "pt"})
    assert "rounded: 'decoder.layers.0.mixer.A_log'" in notes(convert(original, tmp_path / "out", "--to", "megatron"))
