"""Writes a Llama of 16 scanned layers as MaxText names it, in compressed chunks: maxtext.py FOLDER BYTES."""

import json
import sys
from pathlib import Path

import numpy as np
from orbax_files import save_tree

folder, size = Path(sys.argv[1]), int(sys.argv[2])
layers, hidden, heads, key_heads, head, words = 16, 1024, 16, 4, 64, 8192
width = (size // 4 // layers - 2 * hidden * (heads + key_heads) * head) // 3 // hidden // 8 * 8
shapes: dict[str, tuple[int, ...]] = {
    "token_embedder.embedding": (words, hidden),
    "decoder.decoder_norm.scale": (hidden,),
    "decoder.logits_dense.kernel": (hidden, words),
    "decoder.layers.pre_self_attention_layer_norm.scale": (hidden, layers),
    "decoder.layers.post_self_attention_layer_norm.scale": (hidden, layers),
    "decoder.layers.self_attention.query.kernel": (hidden, layers, heads, head),
    "decoder.layers.self_attention.key.kernel": (hidden, layers, key_heads, head),
    "decoder.layers.self_attention.value.kernel": (hidden, layers, key_heads, head),
    "decoder.layers.self_attention.out.kernel": (heads, layers, head, hidden),
    "decoder.layers.mlp.wi_0.kernel": (hidden, layers, width),
    "decoder.layers.mlp.wi_1.kernel": (hidden, layers, width),
    "decoder.layers.mlp.wo.kernel": (width, layers, hidden),
}
chance = np.random.default_rng(0)
arrays = {f"params.params.{name}": chance.standard_normal(shape, np.float32) for name, shape in shapes.items()}
save_tree(folder, arrays, lambda shape: [length // 8 if length == hidden else length for length in shape])
config = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": layers,
    "hidden_size": hidden,
    "num_attention_heads": heads,
    "num_key_value_heads": key_heads,
    "head_dim": head,
    "intermediate_size": width,
    "vocab_size": words,
}
(folder / "config.json").write_text(json.dumps(config))
