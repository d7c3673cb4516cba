"""The training code's own forward pass judges what the built-in rules make of a model."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
import yaml
from olmo.config import ModelConfig
from olmo.model import OLMo
from program import convert, refusal
from transformers import AutoModelForCausalLM, LlamaConfig

TOKENS = torch.tensor([[5, 17, 3, 40, 22, 9]])
OLMO = {
    "d_model": 24,
    "n_heads": 6,
    "n_layers": 2,
    "mlp_hidden_size": 38,
    "vocab_size": 67,
    "embedding_size": 72,
    "rope": True,
    "include_bias": False,
    "layer_norm_with_affine": False,
    "eos_token_id": 1,
    "pad_token_id": 0,
    "init_std": 0.3,
}
OLMO_2 = {
    "layer_norm_type": "rms",
    "layer_norm_with_affine": True,
    "norm_after": True,
    "attention_layer_norm": True,
    "layer_norm_eps": 1e-6,
}


def save_olmo(folder, settings):
    config = ModelConfig(**settings, init_device="cpu")
    model = OLMo(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    folder.mkdir()
    torch.save(model.state_dict(), folder / "model.pt")
    saved = {key: str(value) if isinstance(value, str) else value for key, value in dataclasses.asdict(config).items()}
    (folder / "config.yaml").write_text(yaml.safe_dump({"model": saved}))
    return model


@pytest.mark.parametrize(
    "settings", [{}, {"n_kv_heads": 2, "clip_qkv": 0.5, "weight_tying": False, "rope_theta": 500}, OLMO_2]
)
def test_an_olmo_checkpoint_gives_the_logits_of_olmos_own_model(settings, tmp_path):
    model = save_olmo(tmp_path / "unsharded", OLMO | settings)
    sharded = convert(tmp_path / "unsharded", tmp_path / "step", "--to", "olmo-legacy", "--shards", 3)
    exported = AutoModelForCausalLM.from_pretrained(convert(sharded, tmp_path / "out", "--to", "hf"))
    torch.testing.assert_close(exported(TOKENS).logits, model(TOKENS).logits, rtol=1e-5, atol=1e-5)


def test_an_olmo_that_transformers_cannot_run_is_refused(tmp_path):
    save_olmo(tmp_path / "in", OLMO | {"rope": False, "alibi": True})
    assert "rope: False" in refusal(tmp_path / "in", tmp_path / "out", "--to", "hf")


def titan_forward(weights, heads, shared_heads):
    """A stand-in for torchtitan's Llama, whose rotary embedding turns neighbouring pairs as complex numbers."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].t()

    def norm(x, name):
        return F.rms_norm(x, x.shape[-1:], weights[f"{name}.weight"], 1e-6)

    def turned(x):
        angles = torch.outer(torch.arange(x.shape[1]), 10000 ** -(torch.arange(0, x.shape[2], 2) / x.shape[2]))
        pairs = torch.view_as_complex(x.contiguous().unflatten(2, (-1, 2)))
        return torch.view_as_real(pairs * torch.polar(torch.ones(()), angles)).flatten(2)

    x = weights["tok_embeddings.weight"][TOKENS[0]]
    h = norm(x, "layers.0.attention_norm")
    counts = {"q": heads, "k": shared_heads, "v": shared_heads}
    q, k, v = (
        linear(h, f"layers.0.attention.w{n}").unflatten(1, (count, -1)).transpose(0, 1) for n, count in counts.items()
    )
    attended = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True, enable_gqa=True)
    x = x + linear(attended.transpose(0, 1).flatten(1), "layers.0.attention.wo")
    h = norm(x, "layers.0.ffn_norm")
    x = x + linear(
        F.silu(linear(h, "layers.0.feed_forward.w1")) * linear(h, "layers.0.feed_forward.w3"),
        "layers.0.feed_forward.w2",
    )
    return linear(norm(x, "norm"), "output")


def test_torchtitans_llama_gives_the_same_logits(tmp_path):
    block = {
        "attention.wq": (32, 32),
        "attention.wk": (16, 32),
        "attention.wv": (16, 32),
        "attention.wo": (32, 32),
        "attention_norm": (32,),
        "feed_forward.w1": (40, 32),
        "feed_forward.w2": (32, 40),
        "feed_forward.w3": (40, 32),
        "ffn_norm": (32,),
    }
    shapes = {"tok_embeddings": (41, 32), "norm": (32,), "output": (41, 32)} | {
        f"layers.0.{name}": shape for name, shape in block.items()
    }
    weights = {f"{name}.weight": torch.randn(shape) / 2 for name, shape in shapes.items()}
    torch.save(weights, tmp_path / "model.pt")
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 40,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    LlamaConfig(vocab_size=41, **sizes).save_pretrained(tmp_path / "config")
    sharded = convert(tmp_path / "model.pt", tmp_path / "step", "--to", "dcp", "--shards", 3)
    exported = AutoModelForCausalLM.from_pretrained(
        convert(sharded, tmp_path / "out", "--to", "hf", "--config", tmp_path / "config")
    )
    torch.testing.assert_close(exported(TOKENS).logits[0], titan_forward(weights, 4, 2), rtol=1e-4, atol=1e-4)
