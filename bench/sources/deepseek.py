"""A model folder with the layers and experts of DeepSeek-V3: deepseek.py FOLDER BYTES [EXPERTS]

With `real` for BYTES it has the real widths too, in sparse files.
"""

import json
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS, DENSE_LAYERS = 61, 3
EXPERTS = int(sys.argv[3]) if len(sys.argv) > 3 else 256
REAL = {
    "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048, "vocab_size": 129280,
    "num_attention_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
}  # fmt: skip
FIXED = {
    "model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"], "num_hidden_layers": LAYERS,
    "first_k_dense_replace": DENSE_LAYERS, "n_routed_experts": EXPERTS, "num_nextn_predict_layers": 1,
    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "max_position_embeddings": 4096,
}  # fmt: skip
Shapes = Iterator[tuple[str, list[int]]]


def narrow(size: int) -> dict[str, int]:
    inner = 128
    width = max(round(size / ((LAYERS + 1 - DENSE_LAYERS) * EXPERTS * 3 * inner * 2) / 8), 1) * 8
    sizes = {"hidden_size": width, "intermediate_size": 1024, "moe_intermediate_size": inner, "vocab_size": 8192}
    return sizes | {"num_attention_heads": 4, "q_lora_rank": 96, "kv_lora_rank": 32}


def mlp(name: str, inner: int, width: int) -> Shapes:
    yield from ((f"{name}.{part}_proj.weight", [inner, width]) for part in ("gate", "up"))
    yield f"{name}.down_proj.weight", [width, inner]


def layer(number: int, sizes: dict[str, int]) -> Shapes:
    width, heads, queries, keys = (
        sizes[key] for key in ("hidden_size", "num_attention_heads", "q_lora_rank", "kv_lora_rank")
    )
    attention = {"q_a_proj": [queries, width], "q_a_layernorm": [queries], "q_b_proj": [heads * 192, queries]}
    attention |= {"kv_a_proj_with_mqa": [keys + 64, width], "kv_a_layernorm": [keys], "kv_b_proj": [heads * 256, keys]}
    attention |= {"o_proj": [width, heads * 128]}
    yield from ((f"self_attn.{name}.weight", shape) for name, shape in attention.items())
    yield from ((f"{name}_layernorm.weight", [width]) for name in ("input", "post_attention"))
    if number < DENSE_LAYERS:
        yield from mlp("mlp", sizes["intermediate_size"], width)
        return
    yield from {"mlp.gate.weight": [EXPERTS, width], "mlp.gate.e_score_correction_bias": [EXPERTS]}.items()
    for name in "shared_experts", *(f"experts.{expert}" for expert in range(EXPERTS)):
        yield from mlp(f"mlp.{name}", sizes["moe_intermediate_size"], width)
    if number == LAYERS:
        yield from ((f"{name}.weight", [width]) for name in ("enorm", "hnorm", "shared_head.norm"))
        yield "eh_proj.weight", [width, 2 * width]


def save(path: Path, shapes: dict[str, list[int]], is_hollow: bool) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        dtype, item = ("F32", 4) if name.endswith("bias") else ("BF16", 2)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + math.prod(shape) * item]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text + (b"" if is_hollow else os.urandom(end)))
        file.truncate(8 + len(text) + end)


def main(folder: Path, size: str) -> None:
    sizes = REAL if size == "real" else narrow(int(size))
    table = [sizes["vocab_size"], sizes["hidden_size"]]
    files = [{"model.embed_tokens.weight": table, "model.norm.weight": table[1:], "lm_head.weight": table}]
    files += [{f"model.layers.{n}.{name}": shape for name, shape in layer(n, sizes)} for n in range(LAYERS + 1)]
    folder.mkdir()
    index: dict[str, str] = {}
    for number, shapes in enumerate(files, 1):
        name = f"model-{number:05}-of-{len(files):05}.safetensors"
        save(folder / name, shapes, size == "real")
        index |= dict.fromkeys(shapes, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))
    config = FIXED | sizes | {"num_key_value_heads": sizes["num_attention_heads"], "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
