"""Tiny models of the families with linear attention, Mamba or a vision tower, with random weights."""

import copy

import torch
import transformers

TEXT = {
    "vocab_size": 256,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 64,
    "tie_word_embeddings": False,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 6}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 10}
DELTA_NET = TEXT | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 6,
}
VISION = {
    "depth": 3,
    "hidden_size": 16,
    "intermediate_size": 10,
    "num_heads": 2,
    "patch_size": 2,
    "out_hidden_size": 16,
}
IMAGE, START = 250, 251


def with_tower(text, sections, rope=None, **vision):
    rope = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": sections} | (rope or {})
    return {
        "text_config": text | {"rope_parameters": rope},
        "vision_config": VISION | vision,
        "image_token_id": IMAGE,
        "vision_start_token_id": START,
        "video_token_id": 252,
        "vision_end_token_id": 253,
    }


QWEN3_TOWER = {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
QWEN3_5_TOWER = {"rope": {"partial_rotary_factor": 0.5}, "num_position_embeddings": 16}
MODELS = {
    "qwen3_next": DELTA_NET | SHARED,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | SHARED,
    "qwen3_5": with_tower(DELTA_NET, [2, 1, 1], **QWEN3_5_TOWER) | {"tie_word_embeddings": True},
    "qwen3_5_moe": with_tower(DELTA_NET | SHARED, [2, 1, 1], **QWEN3_5_TOWER),
    "qwen3_vl": with_tower(TEXT, [4, 2, 2], **QWEN3_TOWER),
    "qwen3_vl_moe": with_tower(TEXT | EXPERTS, [4, 2, 2], **QWEN3_TOWER),
    "qwen2_5_vl": with_tower(
        TEXT | {"hidden_size": 32, "head_dim": 8},
        [2, 1, 1],
        out_hidden_size=32,
        window_size=8,
        fullatt_block_indexes=[1],
    ),
    "nemotron_h": TEXT
    | {
        "num_hidden_layers": 4,
        "hybrid_override_pattern": "ME*-",
        "mamba_num_heads": 4,
        "mamba_head_dim": 6,
        "n_groups": 2,
        "ssm_state_size": 3,
        "n_routed_experts": 4,
        "moe_intermediate_size": 6,
        "moe_shared_expert_intermediate_size": 10,
        "routed_scaling_factor": 2.5,
    },
}


def class_of(config):
    return (
        transformers.AutoModelForImageTextToText
        if hasattr(config, "vision_config")
        else transformers.AutoModelForCausalLM
    )


def save_model(family, folder, settings=None):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(settings or MODELS[family]))
    model = class_of(config).from_config(config)
    for name, value in model.state_dict().items():
        # With few bits, so that adding 1 to a norm loses none.
        value.copy_((torch.randn_like(value) * 0.3 * 64).round() / 64 + ("norm" in name))
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def logits_of(folder):
    """For a text, with an image in it if the model takes one."""
    config = transformers.AutoConfig.from_pretrained(folder)
    model, problems = class_of(config).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
    )
    assert not problems["missing_keys"] and not problems["unexpected_keys"]
    tokens = torch.tensor([[1, 2, START, *[IMAGE] * 6, 253, 4, 5]])
    image = {
        "pixel_values": torch.randn(24, 24, generator=torch.Generator().manual_seed(0)),
        "image_grid_thw": torch.tensor([[1, 4, 6]]),
        "mm_token_type_ids": (tokens == IMAGE).int(),
    }
    logits = model(tokens, **image if hasattr(config, "vision_config") else {}).logits
    assert logits.std() > 0.05
    return logits
