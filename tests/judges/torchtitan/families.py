"""Small models of each family: torchtitan's config, and the one of transformers that describes the same model.

The sizes are those of the judge megatron, so that a run can move between the two.
"""

from training import CONTEXT  # isort: skip

import functools
from unittest import mock

from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import ComplexRoPE, CosSinRoPE
from torchtitan.models.common.activation import Sigmoid
from torchtitan.models.deepseek_v3 import flavors as deepseek_v3
from torchtitan.models.gpt_oss import flavors as gpt_oss
from torchtitan.models.llama3 import flavors as llama3
from torchtitan.models.qwen3 import flavors as qwen3
from transformers import AutoConfig

VOCABULARY, WIDTH, LAYERS, HEADS, KEY_HEADS, HEAD, MLP, EXPERTS, INNER = 32, 8, 2, 4, 2, 4, 12, 4, 6
COMMON = {
    "n_layers": LAYERS,
    "dim": WIDTH,
    "attn_backend": "flex",
    "enable_sp": ParallelismConfig().enable_sequence_parallel,
}
GROUPS = COMMON | {"n_heads": HEADS, "n_kv_heads": KEY_HEADS}
SIZES = {
    "vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": MLP, "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS, "num_experts_per_tok": 2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}, "tie_word_embeddings": False,
}  # fmt: skip


def rope(kind, size=HEAD):
    return kind.Config(dim=size, max_context_length=CONTEXT, theta=500)


def with_layers(flavors, layers):
    config = flavors.build_model_config(
        "debugmodel", seq_len=CONTEXT, attn_backend="flex", parallelism=ParallelismConfig()
    )
    config.dim = config.tok_embeddings.embedding_dim = config.norm.normalized_shape = WIDTH
    config.vocab_size = config.tok_embeddings.num_embeddings = VOCABULARY
    config.lm_head.in_features, config.lm_head.out_features = WIDTH, VOCABULARY
    config.tok_embeddings.param_init = flavors._EMBEDDING_INIT
    config.local_compile_regions, config.layers, config.enable_weight_tying = [], layers, False
    return config


def llama():
    wide = functools.partial(llama3.make_gqa_config, head_dim=HEAD)
    with mock.patch.object(llama3, "make_gqa_config", wide):
        layers = llama3._build_llama3_layers(**GROUPS, hidden_dim=MLP, rope=rope(ComplexRoPE))
    return with_layers(llama3, layers), AutoConfig.for_model("llama", **SIZES, head_dim=HEAD, rms_norm_eps=1e-5)


def dense_qwen3(is_tied=False):
    config = with_layers(
        qwen3, qwen3._build_qwen3_layers(**GROUPS, head_dim=HEAD, hidden_dim=MLP, rope=rope(CosSinRoPE))
    )
    config.enable_weight_tying = is_tied
    return config, AutoConfig.for_model("qwen3", **SIZES | {"tie_word_embeddings": is_tied}, head_dim=HEAD)


def qwen3_moe():
    layers = qwen3._build_qwen3_moe_layers(
        **GROUPS,
        head_dim=HEAD,
        moe_hidden_dim=INNER,
        num_experts=EXPERTS,
        top_k=2,
        rope=rope(CosSinRoPE),
        enable_ep=False,
    )
    own = {"head_dim": HEAD, "num_experts": EXPERTS, "moe_intermediate_size": INNER, "norm_topk_prob": True}
    return with_layers(qwen3, layers), AutoConfig.for_model("qwen3_moe", **SIZES, **own)


def deepseek(mtp_layers=0):
    latent = {"q_lora_rank": 4, "kv_lora_rank": 6, "qk_nope_head_dim": 2, "qk_rope_head_dim": 8, "v_head_dim": 4}
    layers = deepseek_v3._build_dsv3_layers(
        **COMMON, **latent, n_dense_layers=1, n_heads=HEADS, mscale=1.0, dense_hidden_dim=MLP, moe_hidden_dim=INNER,
        num_experts=EXPERTS, num_shared_experts=2, router_top_k=2, router_score_func=Sigmoid.Config(),
        router_route_norm=True, router_route_scale=2.5, rope=rope(ComplexRoPE, 8), enable_ep=False,
    )  # fmt: skip
    config = with_layers(deepseek_v3, layers)
    config.mtp_layers = deepseek_v3._build_mtp_layers(
        layers[-1], dim=WIDTH, num_mtp_layers=mtp_layers, enable_sp=COMMON["enable_sp"]
    )
    own = {"n_routed_experts": EXPERTS, "n_shared_experts": 2, "moe_intermediate_size": INNER, "n_group": 1}
    own |= {
        "topk_group": 1,
        "first_k_dense_replace": 1,
        "num_key_value_heads": HEADS,
        "num_nextn_predict_layers": mtp_layers,
    }
    return config, AutoConfig.for_model("deepseek_v3", **SIZES | latent | own)


def oss():
    small = functools.partial(gpt_oss._make_gptoss_attn_config, n_heads=HEADS, n_kv_heads=KEY_HEADS, head_dim=HEAD)
    with mock.patch.object(gpt_oss, "_make_gptoss_attn_config", small):
        layers = gpt_oss._build_gptoss_layers(
            **COMMON,
            hidden_dim=WIDTH,
            num_experts=EXPERTS,
            top_k=2,
            load_balance_coeff=None,
            rope=rope(CosSinRoPE),
            enable_ep=False,
        )
    own = {"head_dim": HEAD, "num_local_experts": EXPERTS, "intermediate_size": WIDTH}
    return with_layers(gpt_oss, layers), AutoConfig.for_model("gpt_oss", **SIZES | own)


FAMILIES = {
    "llama": llama,
    "qwen3": dense_qwen3,
    "qwen3 tied": lambda: dense_qwen3(is_tied=True),
    "qwen3_moe": qwen3_moe,
    "deepseek_v3": deepseek,
    "gpt_oss": oss,
}
