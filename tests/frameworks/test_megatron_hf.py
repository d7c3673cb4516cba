"""Megatron's own forward pass and that of transformers judge each other, in both directions."""

import json

import pytest
import torch
from jobs import run_job
from megatron_job import Job, Run, save
from program import convert, notes, refusal
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM
from trees import assert_same

TOKENS = torch.randint(60, (2, 12), generator=torch.Generator().manual_seed(0))
EXPERTS = {"num_experts": 4, "moe_ffn_hidden_size": 8}
QWEN2_MOE = EXPERTS | {"add_qkv_bias": True, "moe_shared_expert_intermediate_size": 12, "moe_shared_expert_gate": True}
QWEN3_MOE = EXPERTS | {"qk_layernorm": True}
FAMILIES = [
    ("llama", {}),
    ("llama", {"add_bias_linear": True, "untie_embeddings_and_output_weights": False, "use_rope_scaling": True}),
    ("mistral", {"window_size": (4, 0)}),
    ("qwen2", {"add_qkv_bias": True}),
    ("qwen3", {"qk_layernorm": True}),
    ("mixtral", EXPERTS),
    ("qwen2_moe", QWEN2_MOE | {"moe_router_pre_softmax": True}),
    ("qwen2_moe", QWEN2_MOE | {"add_qkv_bias": False, "moe_layer_freq": [0, 1, 1, 1]}),
    ("qwen3_moe", QWEN3_MOE),
    ("qwen3_moe", QWEN3_MOE | {"moe_router_pre_softmax": True, "moe_layer_freq": [0, 1, 1, 1]}),
]


def logits_of_transformers(folder):
    model, problems = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    return model.eval()(TOKENS).logits.detach()


def logits_of_megatron(world, args, folder):
    return run_job(world, lambda: Run(args, seed=1).load(folder, has_optimizer=False).logits(TOKENS))


def assert_close(found, expected):
    assert expected.std() > 0.05
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("family", "changes"), FAMILIES, ids=str)
def test_an_export_gives_the_logits_of_megatron(family, changes, tmp_path):
    has_experts = "num_experts" in changes
    job = Job(tp=2, pp=2 - has_experts, ep=1 + has_experts, changes=changes | {"bf16": False})
    sources = save(job, tmp_path, "legacy", "dp_reshardable")
    expected = logits_of_megatron(1, job.at().args(), sources[1])
    for source in sources:
        out = convert(source, source.with_suffix(".hf"), "--to", "hf")
        assert json.loads((out / "config.json").read_text())["model_type"] == family
        assert_close(logits_of_transformers(out), expected)


@pytest.mark.parametrize("family", dict(FAMILIES))
def test_an_import_gives_the_logits_of_transformers_and_comes_back(family, tmp_path):
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "head_dim": 6,
    }
    sizes |= {"num_key_value_heads": 2, "vocab_size": 60, "tie_word_embeddings": family == "qwen3", "rope_theta": 300}
    own = {
        "mistral": {"sliding_window": 5},
        "mixtral": {"num_local_experts": 4},
        "qwen2_moe": {"num_experts": 6, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 12},
        "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 3, "moe_intermediate_size": 8, "mlp_only_layers": [0]},
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | own.get(family, {})))
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, "norm" in name, 0.3)
    model.save_pretrained(tmp_path / "in")
    degree = "--ep" if family in ("mixtral", "qwen2_moe", "qwen3_moe") else "--tp"
    for layout in "legacy", "dist":
        words = ["--to", "megatron", degree, 2, "--layout", layout, "--transformer-impl", "local"]
        out = convert(tmp_path / "in", tmp_path / layout, *words)
        # The job is built from the args that reshard has made.
        common = next(out.glob("release/**/[cm]o[md]*.pt"))
        args = Job().args()
        vars(args).update(vars(torch.load(common, weights_only=False)["args"]), expert_tensor_parallel_size=None)
        assert_close(logits_of_megatron(2, args, out), logits_of_transformers(tmp_path / "in"))
    (out / "config.json").unlink()
    back = convert(out, tmp_path / "back", "--to", "hf")
    assert_same(load_file(back / "model.safetensors"), load_file(tmp_path / "in/model.safetensors"))
    assert_same(logits_of_transformers(back), logits_of_transformers(tmp_path / "in"))


def test_what_transformers_would_compute_otherwise_is_refused(tmp_path):
    (source,) = save(Job(changes={"swiglu": False}), tmp_path / "gelu", "legacy")
    assert "'swiglu: False'" in refusal(source, tmp_path / "out", "--to", "hf")

    (source,) = save(Job(), tmp_path, "legacy")
    made = convert(source, tmp_path / "made", "--to", "hf")
    assert "bfloat16" in notes(made) and "rows 60 to 63" in notes(made, "dropped")
    config = json.loads((made / "config.json").read_text())
    halved = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    for change in {"rope_theta": 10000}, {"vocab_size": 50}, halved:
        (source / "config.json").write_text(json.dumps(config | change))
        assert f"{next(iter(change))} is" in refusal(source, tmp_path / "out", "--to", "hf")


@pytest.mark.parametrize(
    ("change", "setting"),
    [
        ({"moe_shared_expert_gate": False}, "moe_shared_expert_gate"),
        ({"moe_shared_expert_glu_interleave_size": 2}, "moe_shared_expert_glu_interleave_size"),
        ({"qk_layernorm": True, "add_qkv_bias": False}, "moe_shared_expert_intermediate_size"),
    ],
    ids=str,
)
def test_a_shared_expert_unlike_that_of_qwen2_moe_is_refused(change, setting, tmp_path):
    (source,) = save(Job(changes=QWEN2_MOE | change), tmp_path, "legacy")
    assert setting in refusal(source, tmp_path / "out", "--to", "hf")
