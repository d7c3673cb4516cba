"""Megatron-Bridge's modules for Gemma and OLMoE need a GPU. So a plain forward pass of our own judges those families.

It knows only Megatron's names and `args`, and what Bridge's source says that its modules do with them.
"""

import pytest
import torch
import torch.nn.functional as F
from pretraining import weights
from program import convert
from transformers import AutoConfig, AutoModelForCausalLM

TOKENS = torch.randint(60, (12,), generator=torch.Generator().manual_seed(0))
WINDOWS = {"head_dim": 8, "query_pre_attn_scalar": 5, "sliding_window": 4, "num_key_value_heads": 2}
LINEAR = {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0}
ROPES = {"full_attention": LINEAR, "sliding_attention": {"rope_type": "default", "rope_theta": 50.0}}
CONFIGS = {
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "gemma2": WINDOWS | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": WINDOWS | {"layer_types": ["full_attention", "sliding_attention"], "rope_parameters": ROPES},
}


class Reference:
    def __init__(self, tensors, args):
        self.tensors, self.args = tensors, args
        self.is_gemma = args.get("layernorm_zero_centered_gamma", False)

    def norm(self, values, name):
        if (weight := self.tensors.get(f"{name}.weight")) is None:
            return values
        return F.rms_norm(values, weight.shape, weight + self.is_gemma, self.args["norm_epsilon"])

    def linear(self, values, name):
        return self.norm(values @ self.tensors[f"{name}.weight"].T, f"{name}.post_layernorm")

    def capped(self, values, key):
        return cap * (values / cap).tanh() if (cap := self.args.get(key)) else values

    def turned(self, values, is_local):
        base, size, factor = self.args["rotary_base"], values.shape[-1], 1
        if isinstance(base, tuple):
            base, factor = (base[0], 1) if is_local else (base[1], self.args["rope_scaling_factor"])
        angles = (torch.arange(len(values))[:, None] / base ** (torch.arange(0, size, 2) / size) / factor).repeat(1, 2)
        first, second = values.chunk(2, -1)
        return values * angles.cos()[:, None] + torch.cat([-second, first], -1) * angles.sin()[:, None]

    def attention(self, values, name, layer):
        args, size = self.args, self.args["kv_channels"]
        each = args["num_attention_heads"] // args["num_query_groups"]
        rows = self.linear(values, f"{name}.linear_qkv").unflatten(1, (-1, each + 2, size))
        query, key, value = (part.flatten(1, 2) for part in rows.split([each, 1, 1], 2))
        kinds = args.get("interleaved_attn_pattern")
        is_local = self.is_gemma and (kinds[layer] == "sliding_attention" if kinds else layer % 2 == 0)
        query, key = (
            self.turned(
                self.norm(it if self.is_gemma else it.flatten(1), f"{name}.{letter}_layernorm").view_as(it), is_local
            )
            for letter, it in zip("qk", (query, key), strict=True)
        )
        scale = args.get("softmax_scale") or args.get("query_pre_attn_scalar", size) ** -0.5
        scores = torch.einsum("qhd,khd->hqk", query, key.repeat_interleave(each, 1)) * scale
        back = torch.arange(len(values))[:, None] - torch.arange(len(values))
        window = args["window_size"] if is_local else len(values)
        is_hidden = (back < 0) | (back >= (window[0] + 1 if isinstance(window, tuple) else window))
        shares = self.capped(scores, "attn_logit_softcapping").masked_fill(is_hidden, -torch.inf).softmax(-1)
        mixed = torch.einsum("hqk,khd->qhd", shares, value.repeat_interleave(each, 1))
        return self.linear(mixed.flatten(1), f"{name}.linear_proj")

    def mlp(self, values, name):
        if f"{name}.router.weight" in self.tensors:
            assert self.args["moe_router_pre_softmax"]
            shares = self.linear(values, f"{name}.router").softmax(-1)
            shares = shares * (shares >= shares.topk(self.args["moe_router_topk"]).values[:, -1:])
            return sum(
                it[:, None] * self.mlp(values, f"{name}.experts.local_experts.{e}") for e, it in enumerate(shares.T)
            )
        gate, up = self.linear(values, f"{name}.linear_fc1").chunk(2, -1)
        return self.linear(
            up * (F.silu(gate) if self.args["swiglu"] else F.gelu(gate, approximate="tanh")), f"{name}.linear_fc2"
        )

    def logits(self):
        table = self.tensors["embedding.word_embeddings.weight"]
        values = table[TOKENS] * (self.args["hidden_size"] ** 0.5 if self.is_gemma else 1)
        for layer in range(self.args["num_layers"]):
            name = f"decoder.layers.{layer}"
            values = values + self.attention(
                self.norm(values, f"{name}.input_layernorm"), f"{name}.self_attention", layer
            )
            values = values + self.mlp(self.norm(values, f"{name}.pre_mlp_layernorm"), f"{name}.mlp")
        head = self.tensors["output_layer.weight"] if self.args["untie_embeddings_and_output_weights"] else table
        logits = self.norm(values, "decoder.final_layernorm") @ head.T
        return self.capped(logits, "final_logit_softcapping")[:, : self.args["vocab_size"]]


@pytest.mark.parametrize("model_type", CONFIGS)
def test_an_import_and_its_export_give_the_logits_of_the_reference(model_type, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 12, "num_attention_heads": 4, "num_hidden_layers": 2}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(model_type, vocab_size=60, eos_token_id=1, **sizes, **CONFIGS[model_type])
    )
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(tmp_path / "in")
    start = convert(tmp_path / "in", tmp_path / "start", "--to", "megatron", "--pp", 2)
    args = vars(torch.load(start / "release/common.pt", weights_only=False)["args"])
    expected = Reference(weights(convert(start, tmp_path / "whole")), args).logits()
    assert expected.std() > 0.05
    (start / "config.json").unlink()
    for folder in tmp_path / "in", convert(start, tmp_path / "back", "--to", "hf"):
        found = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")(TOKENS[None]).logits[0]
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-5)
