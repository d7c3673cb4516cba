"""Quantised models and adapters, constructed in the layouts that their libraries save."""

import json

import torch
import transformers
from safetensors.torch import save_file

PREFIX = "base_model.model."
SMALL = {"vocab_size": 50, "hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
DEEPSEEK = SMALL | {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "first_k_dense_replace": 1,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "moe_intermediate_size": 16,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}


def new_model(family="llama", dtype=torch.bfloat16, seed=0, **settings):
    torch.manual_seed(seed)
    usual = {"deepseek_v3": DEEPSEEK, "gpt2": {"vocab_size": 50, "n_embd": 48, "n_layer": 1, "n_head": 4}}
    config = transformers.AutoConfig.for_model(family, **usual.get(family, SMALL | HEADS) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for tensor in model.state_dict().values():
        tensor.copy_(torch.randn_like(tensor) * 0.2)
    return model


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def config_of(folder, name="config.json"):
    return json.loads((folder / name).read_text())


def folder_with(folder, tensors, config, weights="model.safetensors", name="config.json"):
    folder.mkdir(parents=True, exist_ok=True)
    save_file({key: value.contiguous() for key, value in tensors.items()}, folder / weights)
    (folder / name).write_text(json.dumps(config))
    return folder


def all_codes(*shape, dtype=torch.uint8):
    """Every byte occurs, if there is room."""
    return (torch.randperm(torch.Size(shape).numel()) % 256).to(torch.uint8).view(shape).view(dtype)


def in_fp8(tensors, block=(8, 8)):
    """Finite codes and random scales in the place of the projections."""
    result = dict(tensors)
    for name, weight in tensors.items():
        if name.endswith(("_proj.weight", "_mqa.weight")):
            result[name] = (torch.randn(weight.shape) * 50).to(torch.float8_e4m3fn)
            grid = [-(-length // size) for length, size in zip(weight.shape, block, strict=True)]
            result[f"{name}_scale_inv"] = torch.rand(grid) / 200
    return result, {"quantization_config": {"quant_method": "fp8", "weight_block_size": block}}


def in_mxfp4(experts, rows, columns, exponents=range(256)):
    """The tensors for experts of the shape [experts, rows, columns]."""
    choice = torch.tensor(exponents, dtype=torch.uint8)
    scales = choice[torch.randperm(experts * columns * rows // 32) % len(choice)].view(experts, columns, rows // 32)
    return all_codes(experts, columns, rows // 32, 16), scales


def lora_for(shapes, rank=3):
    """`shapes` has each module's [out, in]."""
    tensors = {}
    for module, (rows, columns) in shapes.items():
        tensors[f"{module}.lora_A.weight"] = torch.randn(rank, columns) * 0.2
        tensors[f"{module}.lora_B.weight"] = torch.randn(rows, rank) * 0.2
    return tensors


def adapter_folder(folder, tensors, **settings):
    modules = sorted({name.split(".lora_")[0] for name in tensors if ".lora_" in name})
    config = {"peft_type": "LORA", "r": 3, "lora_alpha": 5, "target_modules": modules} | settings
    named = {PREFIX + name: tensor for name, tensor in tensors.items()}
    return folder_with(folder, named, config, "adapter_model.safetensors", "adapter_config.json")


def assert_same_or_nan(found, expected, where=""):
    """Bit for bit, but all NaNs are alike."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
    assert torch.equal(found.isnan(), expected.isnan()), where
    known = ~expected.isnan()
    assert torch.equal(found[known].view(torch.uint8), expected[known].view(torch.uint8)), where


def units_apart(found, expected):
    """The largest distance, in units in the last place."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    words = torch.int32 if found.dtype == torch.float32 else torch.int16
    a, b = (tensor.abs().contiguous().view(words).long() * tensor.sign().long() for tensor in (found, expected))
    return (a - b).abs().max().item()
