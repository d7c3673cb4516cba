"""Cuts a Hugging Face GPT-2 into SageMaker's partial files. It is written from their description, without our rules."""

import numpy as np
import torch


def shares(count, ranks, unit=1):
    return [len(part) * unit for part in np.array_split(range(count), ranks)]


def cut_layer(weights, config, ranks, optimize):
    """For each rank, one block's tensors under SMP's names."""
    hidden, inner = config.n_embd, weights["mlp.c_fc.bias"].numel()
    by_head = shares(config.n_head, ranks, hidden // config.n_head)
    cut = {}

    def linear(name, weight, bias, sizes, by_output):
        cut[f"{name}.weight"] = weight.t().split(sizes, 0 if by_output else 1)
        cut[f"{name}.bias"] = bias.split(sizes) if by_output else [bias]

    def norm(name, old):
        for kind in ["weight", "bias"]:
            value = weights[f"{old}.{kind}"]
            cut[f"{name}.{kind}"] = [value] * ranks if optimize == "speed" else value.split(shares(hidden, ranks))

    speed = optimize == "speed"
    fused = zip(weights["attn.c_attn.weight"].chunk(3, 1), weights["attn.c_attn.bias"].chunk(3), strict=True)
    for name, (weight, bias) in zip(["query", "key", "value"], fused, strict=True):
        linear(f"attention.{name}", weight, bias, by_head if speed else shares(hidden, ranks), speed)
    linear("attention.dense", weights["attn.c_proj.weight"], weights["attn.c_proj.bias"], by_head, False)
    norm("attention.pre_layernorm", "ln_1")
    linear(
        "output.dense1",
        weights["mlp.c_fc.weight"],
        weights["mlp.c_fc.bias"],
        shares(inner if speed else hidden, ranks),
        speed,
    )
    linear("output.dense2", weights["mlp.c_proj.weight"], weights["mlp.c_proj.bias"], shares(inner, ranks), False)
    norm("output.pre_layernorm", "ln_2")
    if "ln_f.weight" in weights:
        norm("output.layernorm", "ln_f")
    return cut


def save_partials(model, folder, stages, ranks, optimize="speed", nested=False):
    config, weights = model.config, model.state_dict()
    outer = {
        "word_embedding": "transformer.wte",
        "position_embedding": "transformer.wpe",
        "lm_head": "lm_head",
    }
    by_stage = [{} for _ in range(stages)]
    by_stage[0] |= {f"{new}.weight": [weights[f"{old}.weight"]] * ranks for new, old in outer.items()}
    for layer, block in enumerate(model.transformer.h):
        own = block.state_dict() | (
            model.transformer.ln_f.state_dict(prefix="ln_f.") if layer == config.n_layer - 1 else {}
        )
        for name, parts in cut_layer(own, config, ranks, optimize).items():
            by_stage[layer * stages // config.n_layer][f"transformer.seq_layers.{layer}.{name}"] = parts
    config.save_pretrained(folder)
    info = {
        "_smp_is_partial": True,
        "_smp_load_info": {"tensor_parallel_degree": ranks, "pipeline_parallel_degree": stages},
    }
    for stage, tensors in enumerate(by_stage):
        for rank in range(ranks):
            tree = {
                name: parts[rank].contiguous().clone() for name, parts in tensors.items() if rank < len(parts)
            } | info
            torch.save({"model": tree, "total_steps": 9} if nested else tree, folder / f"gpt_9_{stage}_{rank}.pt")
