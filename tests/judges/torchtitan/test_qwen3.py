"""torchtitan's own state dict adapter judges the export of a Qwen3 that its Trainer saved."""

from training import CONTEXT, STEPS, VOCABULARY, WIDTH, Run  # isort: skip

import pytest
from jobs import run_job
from program import convert
from safetensors.torch import load_file
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import CosSinRoPE
from torchtitan.models.qwen3 import flavors
from torchtitan.models.qwen3.state_dict_adapter import Qwen3StateDictAdapter
from transformers import Qwen3Config
from trees import assert_same

LAYERS, HEADS, KEY_HEADS, HEAD, MLP = 2, 4, 2, 6, 10


def model_config(is_tied):
    parallelism = ParallelismConfig()
    config = flavors.build_model_config("debugmodel", seq_len=CONTEXT, attn_backend="flex", parallelism=parallelism)
    config.dim = config.tok_embeddings.embedding_dim = config.norm.normalized_shape = WIDTH
    config.vocab_size = config.tok_embeddings.num_embeddings = VOCABULARY
    config.lm_head.in_features, config.lm_head.out_features = WIDTH, VOCABULARY
    config.enable_weight_tying = is_tied
    config.tok_embeddings.param_init = flavors._EMBEDDING_INIT
    config.local_compile_regions = []
    config.layers = flavors._build_qwen3_layers(
        n_layers=LAYERS,
        dim=WIDTH,
        n_heads=HEADS,
        n_kv_heads=KEY_HEADS,
        head_dim=HEAD,
        hidden_dim=MLP,
        rope=CosSinRoPE.Config(dim=HEAD, max_context_length=CONTEXT, theta=500),
        attn_backend="flex",
        enable_sp=parallelism.enable_sequence_parallel,
    )
    return config


def save(folder, is_tied):
    """Returns the saved weights, as torchtitan would export them."""
    run = Run(folder, model=model_config(is_tied))
    run.train()
    run.engine.save_checkpoint()
    return Qwen3StateDictAdapter(model_config(is_tied), None).to_hf(run.snapshot()["model"])


@pytest.mark.parametrize("is_tied", [False, True])
def test_an_export_of_qwen3_is_that_of_torchtitans_adapter(is_tied, tmp_path):
    expected = run_job(2, save, tmp_path / "checkpoint", is_tied)
    Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=MLP,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        head_dim=HEAD,
        tie_word_embeddings=is_tied,
    ).save_pretrained(tmp_path / "config")
    source = tmp_path / "checkpoint" / f"step-{STEPS}"
    out = convert(source, tmp_path / "out", "--to", "hf", "--config", tmp_path / "config")
    assert_same(load_file(out / "model.safetensors"), dict(sorted(expected.items())))
