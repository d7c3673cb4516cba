"""Megatron-Bridge imports a model with its own mappings and saves it. reshard must agree with it in both directions."""

import pytest
import torch
import torch.distributed as dist
from bridge import Run, model_of, start, weights_of
from jobs import run_job
from program import convert
from tiny_releases import EXPERTS, MODELS, TEXT, logits_of, save_model
from trees import assert_same

LATENT = {"num_key_value_heads": 4, "q_lora_rank": 4, "kv_lora_rank": 6, "qk_nope_head_dim": 2, "qk_rope_head_dim": 16,
          "v_head_dim": 4}  # fmt: skip
SIGMOID = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 6, "n_group": 2, "topk_group": 1,
           "first_k_dense_replace": 1, "num_nextn_predict_layers": 0}  # fmt: skip
ALL = MODELS | {
    "llama": TEXT,
    "mistral": TEXT | {"sliding_window": 4},
    "qwen2": TEXT,
    "qwen3": TEXT,
    "qwen3_moe": TEXT | EXPERTS | {"norm_topk_prob": True},
    "olmoe": TEXT
    | {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 4, "head_dim": 4, "eos_token_id": 2},
    "gemma3_text": TEXT
    | {"tie_word_embeddings": True, "sliding_window": 4, "query_pre_attn_scalar": 9, "num_hidden_layers": 6},
    "deepseek_v3": TEXT | LATENT | SIGMOID,
    "glm4_moe": TEXT | SIGMOID,
    "gpt_oss": TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 4},
}

SETTINGS = {
    "qwen2_5_vl": {"mrope_section": [2, 1, 1]},  # Bridge has those of the released models in its code.
    "gpt_oss": {"expert_tensor_parallel_size": 1},  # Megatron does not cut experts that have a bias.
}


def save(model, folder):
    from megatron.bridge.training.model_load_save import save_megatron_model

    save_megatron_model(model, folder)


@pytest.mark.parametrize("family", ALL)
def test_reshard_and_bridge_agree(family, tmp_path):
    def own_file():
        return tmp_path / f"truth{dist.get_rank()}.pt"

    def import_and_save():
        model, _ = model_of(original, tp=2, **settings)
        torch.save(weights_of(model), own_file())
        save(model, tmp_path / "saved")

    def load_import():
        model, _ = model_of(original, has_weights=False, tp=2, **settings)
        from megatron.bridge.training.checkpointing import _load_model_weights_from_checkpoint

        _load_model_weights_from_checkpoint(str(imported / "release"), model, dist_ckpt_strictness="raise_unexpected")
        assert_same(weights_of(model), torch.load(own_file()))

    def load_by_run_config(folder):
        start()
        from megatron.bridge.training.model_load_save import load_megatron_model

        return weights_of(load_megatron_model(str(folder / "iter_0000000"), use_cpu_init=True))

    settings = SETTINGS.get(family, {})
    original = save_model(family, tmp_path / "original", ALL[family])
    run_job(2, import_and_save)
    export = convert(tmp_path / "saved", tmp_path / "export", "--to", "hf")
    assert_same(logits_of(export), logits_of(original))

    imported = convert(original, tmp_path / "imported", "--to", "megatron", "--tp", 2)
    run_job(2, load_import)

    moved = convert(tmp_path / "saved", tmp_path / "moved", "--tp", 1, "--pp", 2)
    assert_same(run_job(1, load_by_run_config, moved), run_job(1, load_by_run_config, tmp_path / "saved"))


@pytest.mark.parametrize(
    ("family", "old", "new", "settings"),
    [
        ("qwen3_moe", {"ep": 2}, {"pp": 2}, {}),
        ("nemotron_h", {"pp": 2}, {"tp": 2}, {}),
        ("qwen3_5_moe", {"tp": 2}, {"pp": 2}, {}),
        ("qwen3_vl", {"pp": 2}, {"tp": 2}, {}),
        ("qwen3_vl", {"tp": 2}, {"pp": 2}, {"freeze_vision_model": True}),
        ("qwen2_5_vl", {"tp": 2}, {"pp": 2}, {}),
    ],
    ids=str,
)
def test_a_run_of_bridge_takes_the_same_next_step_on_another_grid(family, old, new, settings, tmp_path):
    def own_file():
        return tmp_path / f"truth{dist.get_rank()}.pt"

    def resume():
        assert_same(Run(original, load=out, **new, **settings).train(1).snapshot(), torch.load(own_file()))

    original = save_model(family, tmp_path / "original", ALL[family])
    run_job(2, lambda: torch.save(Run(original, **new, **settings).train(3).snapshot(), own_file()))
    run_job(2, lambda: Run(original, save=tmp_path / "in", **old, **settings).train(2).save())
    sizes = [word for key in ("tp", "pp", "ep") for word in (f"--{key}", new.get(key, 1))]
    out = convert(tmp_path / "in", tmp_path / "out", "--layout", "dist-flat", *sizes)
    run_job(2, resume)
