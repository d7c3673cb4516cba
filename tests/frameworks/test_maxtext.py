"""MaxText's names, against a folder that MaxText's own exporter wrote. The judge maxtext runs MaxText itself."""

import json

import pytest
import torch
from cases import DATA
from computed import new_model, saved
from program import convert, notes, refusal, run
from safetensors.torch import load_file
from trees import assert_same

STEP = DATA / "orbax/maxtext-llama/input/1"
EXPORT = DATA / "orbax/maxtext-llama/expected-hf"
QUERY = "params.params.decoder.layers.self_attention.query.kernel"


def weights(folder):
    return load_file(folder / "model.safetensors")


def config_with(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((EXPORT / "config.json").read_text()) | changes))
    return "--to", "hf", "--config", folder / "config.json"


@pytest.mark.parametrize("ranks", [None, 3])
def test_an_export_is_that_of_maxtexts_exporter(ranks, tmp_path):
    assert_same(weights(convert(STEP, tmp_path / "hf", *config_with(tmp_path), ranks=ranks)), weights(EXPORT))


def test_an_import_has_the_arrays_that_maxtext_saved(tmp_path):
    found = weights(convert(convert(EXPORT, tmp_path / "in", "--to", "maxtext"), tmp_path / "plain"))
    expected = weights(DATA / "orbax/maxtext-llama/expected")
    torch.testing.assert_close(found.pop(QUERY), expected.pop(QUERY), rtol=3e-7, atol=0)
    assert_same(found, expected)


def test_layers_are_separated_and_stacked_again_without_a_change(tmp_path):
    separate = convert(STEP, tmp_path / "separate", "--to", "maxtext", "--separate-layers")
    assert json.loads((separate / "_CHECKPOINT_METADATA").read_text())["custom_metadata"] == {"scan_layers": False}
    assert_same(weights(convert(separate, tmp_path / "hf", *config_with(tmp_path))), weights(EXPORT))
    run("verify", STEP, convert(separate, tmp_path / "back", "--like", STEP, "--reset", "optimizer"), "--only", "model")


def test_the_rotary_order_is_asked_for_where_the_config_does_not_tell(tmp_path):
    words = config_with(tmp_path, rope_parameters={"rope_type": "default", "rope_theta": 1e4})
    assert "--rotary pairs" in refusal(STEP, tmp_path / "out", *words, status=2)
    assert_same(weights(convert(STEP, tmp_path / "pairs", *words, "--rotary", "pairs")), weights(EXPORT))
    key = "model.layers.1.self_attn.k_proj.weight"
    halves = weights(convert(STEP, tmp_path / "halves", *words, "--rotary", "halves"))[key]
    assert torch.equal(halves.view(2, 3, 2, 8).transpose(1, 2).reshape(12, 8), weights(EXPORT)[key])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma2"}, "gemma2"),
        ({"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}, "q_norm"),
        ({"num_hidden_layers": 4}, "layers.3"),
        ({"num_attention_heads": 6, "head_dim": 4, "num_key_value_heads": 3}, "shape"),
    ],
)
def test_the_config_of_another_model_is_refused(changes, cause, tmp_path):
    assert cause in refusal(STEP, tmp_path / "out", *config_with(tmp_path, **changes))


def test_moments_follow_the_scale_of_the_query(tmp_path):
    """The template is MaxText's own state under transformers' names, which only its names and shapes matter for."""
    model = weights(EXPORT)
    slots = {name: {"exp_avg": w, "exp_avg_sq": w, "step": torch.tensor(0.0)} for name, w in model.items()}
    (tmp_path / "template").mkdir()
    torch.save(model, tmp_path / "template/model.pt")
    torch.save({"state": slots, "param_groups": [{"params": list(model)}]}, tmp_path / "template/optimizer.pt")
    out = convert(STEP, tmp_path / "out", "--like", tmp_path / "template", "--config", EXPORT)
    found = torch.load(out / "optimizer.pt")["state"]["model.layers.2.self_attn.q_proj.weight"]
    own = load_file(DATA / "orbax/maxtext-llama/expected/optimizer.safetensors")
    for slot, factor in ("exp_avg", 6**0.5), ("exp_avg_sq", 6):
        moved = own[f"{QUERY}.{slot}"][:, 2].view(8, 4, 3, 2).permute(1, 3, 2, 0).reshape(24, 8)
        torch.testing.assert_close(found[slot] * factor, moved, rtol=1e-6, atol=0)
    assert found["step"] == 2 and "another rate" in notes(out)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen3", {"tie_word_embeddings": True}),
        ("qwen3_moe", {"num_experts": 11, "num_experts_per_tok": 2, "moe_intermediate_size": 8}),
        ("mixtral", {"head_dim": 16}),
    ],
)
def test_a_model_whose_scale_is_exact_comes_back_bit_for_bit(kind, settings, tmp_path):
    source = saved(new_model(kind, **settings), tmp_path / "in")
    back = convert(convert(source, tmp_path / "maxtext", "--to", "maxtext"), tmp_path / "back", "--to", "hf")
    assert_same(weights(back), weights(source))


def test_an_import_remembers_its_rotary_order(tmp_path):
    imported = convert(EXPORT, tmp_path / "maxtext", "--to", "maxtext", "--rotary", "halves")
    assert "logits will differ" in notes(imported, "unchecked")
    run("verify", EXPORT, convert(imported, tmp_path / "back", "--to", "hf"), "--rtol", 1e-6)
    run("verify", EXPORT, imported, "--rtol", 1e-6)
    assert "contradicts" in refusal(imported, tmp_path / "out", "--to", "hf", "--rotary", "pairs", status=2)


@pytest.mark.parametrize("factor", [8.0, 32.0])
def test_a_rotary_scaling_that_maxtext_lacks_is_reported(factor, tmp_path):
    rope = json.loads((EXPORT / "config.json").read_text())["rope_parameters"] | {"factor": factor}
    out = convert(STEP, tmp_path / "out", *config_with(tmp_path, rope_parameters=rope))
    assert ("logits will differ" in notes(out, "unchecked")) == (factor != 8)
