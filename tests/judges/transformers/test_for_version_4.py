"""Four models, as a job has them and as `save_pretrained` writes them. The judge `transformers4` loads them too."""

import torch
import transformers
from tiny_models import hold_against

TEXT = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 12}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8}
VISION = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {
    "MixtralForCausalLM": TEXT | {"num_local_experts": 12},
    "Qwen3MoeForCausalLM": TEXT | EXPERTS | {"num_experts": 12},
    "DeepseekV3ForCausalLM": TEXT
    | EXPERTS
    | LATENT
    | {"n_routed_experts": 12, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1},
    "Gemma3ForConditionalGeneration": {
        "text_config": TEXT | {"head_dim": 8},
        "vision_config": VISION | {"image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
        "image_token_index": 1,
    },
}


def test_they_go_both_ways(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for name, settings in MODELS.items():
        folder, model_class = models / name, getattr(transformers, name)
        torch.manual_seed(0)
        model = model_class(model_class.config_class(**settings))
        for tensor in model.state_dict().values():
            tensor.normal_(std=0.2)
        model.save_pretrained(folder / "stock")
        hold_against(model, folder / "stock", folder, 0)
