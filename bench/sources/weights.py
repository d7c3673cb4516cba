"""Model folders to compute with: weights.py FOLDER BYTES plain|fp8|mxfp4|steps|lora [RANK]

The layers are as wide as Llama 3 8B's, or for MXFP4 as gpt-oss's. BYTES is the size in bfloat16.
"""

import json
import math
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GptOssConfig, LlamaConfig, PreTrainedConfig

Tensors = dict[str, torch.Tensor]
WIDTH, LAYER_BYTES, BLOCK = 4096, 416 << 20, 128


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16, deviation: float = 0.02) -> torch.Tensor:
    """A short run of random values is repeated, since making them all would take longer than the benchmark."""
    run, count = (torch.randn(100_003) * deviation).to(dtype), math.prod(shape)
    return run.repeat(count // len(run) + 1)[:count].view(shape)


def tensors_of(config: PreTrainedConfig) -> Tensors:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    config.architectures, config.dtype = [type(model).__name__], torch.bfloat16
    return {name: normal(*tensor.shape) for name, tensor in model.state_dict().items()}


def llama(size: int) -> LlamaConfig:
    """The vocabulary takes what the layers leave."""
    layers = max(round(size / LAYER_BYTES), 1)
    tokens = max((size - layers * LAYER_BYTES) // (4 * WIDTH), 256)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 14336, "num_key_value_heads": 8}
    return LlamaConfig(**sizes, num_hidden_layers=layers, vocab_size=tokens)


def save(folder: Path, config: PreTrainedConfig, tensors: Tensors) -> None:
    config.save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def linear(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if name.endswith("_proj.weight")}


def fp8(folder: Path, size: int) -> None:
    config = llama(size)
    tensors = tensors_of(config)
    for name, weight in linear(tensors).items():
        tensors[name] = normal(*weight.shape, dtype=torch.float8_e4m3fn, deviation=80)
        tensors[f"{name}_scale_inv"] = torch.rand(weight.shape[0] // BLOCK, weight.shape[1] // BLOCK) / 1000
    config.quantization_config = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    save(folder, config, tensors)


def mxfp4(folder: Path, size: int) -> None:
    experts = max(round(size / (2 * 3 * 2880 * 2880 * 2)) - 1, 1)
    config = GptOssConfig(num_hidden_layers=2, num_local_experts=experts, vocab_size=256)
    tensors = tensors_of(config)
    for name in [name for name in tensors if name.endswith("_proj")]:
        _, rows, columns = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, columns, rows // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(118, 124, (experts, columns, rows // 32), dtype=torch.uint8)
    config.quantization_config = {"quant_method": "mxfp4"}
    save(folder, config, tensors)


def plain(folder: Path, size: int) -> Tensors:
    config = llama(size)
    save(folder, config, tensors := tensors_of(config))
    return tensors


def lora(folder: Path, size: int, rank: int) -> None:
    adapter, targets = {}, set()
    for name, weight in linear(plain(folder / "base", size)).items():
        module = "base_model.model." + name.removesuffix(".weight")
        adapter[f"{module}.lora_A.weight"] = normal(rank, weight.shape[1], dtype=torch.float32)
        adapter[f"{module}.lora_B.weight"] = normal(weight.shape[0], rank, dtype=torch.float32)
        targets.add(module.split(".")[-1])
    (folder / "adapter").mkdir()
    save_file(adapter, folder / "adapter/adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": sorted(targets)}
    (folder / "adapter/adapter_config.json").write_text(json.dumps(config))


def steps(folder: Path, size: int) -> None:
    models = [{"model": str(folder / f"step{step}"), "parameters": {"weight": 1}} for step in range(1, 5)]
    for model in models:
        plain(Path(str(model["model"])), size // 4)
    (folder / "linear.yaml").write_text(json.dumps({"merge_method": "linear", "dtype": "bfloat16", "models": models}))


if __name__ == "__main__":
    make = globals()[sys.argv[3]]
    make(Path(sys.argv[1]), *(int(word) for word in (sys.argv[2], *sys.argv[4:])))
