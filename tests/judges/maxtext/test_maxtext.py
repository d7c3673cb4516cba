"""MaxText's models go to transformers and back. MaxText's own exporter and forward pass are the truth."""

import numpy as np
import pytest
import torch
import transformers
from job import TOKENS, export, logits_of, model_with, save_random_model, train
from program import convert, refusal
from safetensors.torch import load_file

SIZES = {
    "hidden_size": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 6,
    "intermediate_size": 12,
    "num_hidden_layers": 3,
    "vocab_size": 16,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "base_moe_mlp_dim": 12, "sparse_matmul": False}
LLAMA = {"model_name": "llama3.1-8b"}
SCALING = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
# MaxText 0.2.7 has no file of settings for Mixtral or for Llama 3.0, so those are set by hand.
BY_HAND = {"mlp_activations": "[silu,linear]", "normalization_layer_epsilon": 1e-5, "rope_max_timescale": 500_000}


def config(kind, theta, rope=None, **more):
    rope = {"rope_type": "default", "rope_theta": float(theta)} | (rope or {})
    return transformers.AutoConfig.for_model(kind, **SIZES, rope_parameters=rope, max_position_embeddings=2**17, **more)


# MaxText's settings, the config, and our options.
MODELS = {
    "llama3.1": (LLAMA, config("llama", 500_000, SCALING | {"rope_type": "llama3"}, rms_norm_eps=1e-5), ()),
    "llama3": (
        BY_HAND | {"decoder_block": "llama2"},
        config("llama", 500_000, rms_norm_eps=1e-5),
        ("--rotary", "halves"),
    ),
    "llama3-in-pairs": (
        LLAMA | {"rope_use_scale": False},
        config("llama", 500_000, rms_norm_eps=1e-5),
        ("--rotary", "pairs"),
    ),
    "qwen3-tied": ({"model_name": "qwen3-0.6b"}, config("qwen3", 10**6, tie_word_embeddings=True), ()),
    "qwen3": ({"model_name": "qwen3-8b"}, config("qwen3", 10**6), ()),
    "qwen3-moe": (
        EXPERTS | {"model_name": "qwen3-30b-a3b"},
        config("qwen3_moe", 10**7, num_experts=5, num_experts_per_tok=2, moe_intermediate_size=12, norm_topk_prob=True),
        (),
    ),
    "mixtral": (
        BY_HAND | EXPERTS | {"decoder_block": "mixtral"},
        config("mixtral", 500_000, num_local_experts=5, num_experts_per_tok=2),
        (),
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
scanned_or_not = pytest.mark.parametrize("scans", [True, False], ids=["scanned", "separate"])


def logits_in_transformers(folder):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return model(torch.tensor(TOKENS)).logits.detach().numpy()


def our_export(name, scans, folder):
    settings, model_config, options = MODELS[name]
    logits = save_random_model(folder / "saved", settings | {"scan_layers": scans})
    model_config.save_pretrained(folder / "config")
    return convert(folder / "saved", folder / "hf", "--to", "hf", "--config", folder / "config", *options), logits


@scanned_or_not
@pytest.mark.parametrize("name", MODELS)
def test_an_export_and_an_import_give_maxtexts_logits(name, scans, tmp_path):
    exported, logits = our_export(name, scans, tmp_path)
    # MaxText rounds a tied embedding to bfloat16 for the logits, whatever the job's dtype.
    np.testing.assert_allclose(logits_in_transformers(exported), logits, atol=0.03 if "tied" in name else 2e-5)
    settings, _, options = MODELS[name]
    imported = convert(exported, tmp_path / "back", "--to", "maxtext", *options, *["--separate-layers"] * (not scans))
    model = model_with(settings | {"scan_layers": scans, "load_parameters_path": imported / "items"})
    np.testing.assert_allclose(logits_of(model), logits, atol=2e-5)


@scanned_or_not
@pytest.mark.parametrize("name", ["llama3.1", "qwen3-tied", "qwen3-moe"])
def test_an_export_has_the_bytes_of_maxtexts_own(name, scans, tmp_path):
    ours = load_file(our_export(name, scans, tmp_path)[0] / "model.safetensors")
    folder = export(tmp_path / "saved", tmp_path / "theirs", MODELS[name][0] | {"scan_layers": scans})
    theirs = load_file(folder / "model.safetensors")
    assert ours.keys() == theirs.keys()
    assert [key for key in ours if not torch.equal(ours[key].view(torch.int32), theirs[key].view(torch.int32))] == []


def test_the_other_rotary_order_gives_other_logits_so_reshard_asks(tmp_path):
    _, logits = our_export("llama3", True, tmp_path)
    words = "--to", "hf", "--config", tmp_path / "config"
    assert "--rotary" in refusal(tmp_path / "saved", tmp_path / "out", *words, status=2)
    wrong = convert(tmp_path / "saved", tmp_path / "out", *words, "--rotary", "pairs")
    assert np.abs(logits_in_transformers(wrong) - logits).max() > 0.01


def test_a_run_goes_on_with_the_same_losses_on_another_mesh_and_with_separate_layers(tmp_path):
    losses = train(tmp_path / "first", 4, LLAMA, devices=4)
    step, later = tmp_path / "first/checkpoints/1", {number: losses[number] for number in (2, 3)}
    convert(step, tmp_path / "second/checkpoints/1", "--to", "orbax")
    assert train(tmp_path / "second", 4, LLAMA | {"ici_tensor_parallelism": 2}, devices=2) == later

    separate = LLAMA | {"scan_layers": False}
    train(tmp_path / "template", 1, separate, devices=1)
    convert(step, tmp_path / "third/checkpoints/1", "--like", tmp_path / "template/checkpoints/0")
    assert train(tmp_path / "third", 4, separate, devices=1) == later
