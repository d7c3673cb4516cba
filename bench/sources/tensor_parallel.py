"""Has megatron-core or Meta's code save a Llama on CPU: tensor_parallel.py FOLDER BYTES FORM

FORM is `meta`, for 2 ranks; or, for Megatron at tp 2 and pp 2, `legacy` or a sharding type of torch_dist's optimizer.
The jobs are those of the tests, so tests/support must be on PYTHONPATH.
"""

import sys
import tempfile
from pathlib import Path

import megatron_job
import meta_job
import torch
from jobs import run_job

WIDTH, MLP_WIDTH, HEADS, KEY_VALUE_HEADS, VOCABULARY = 2048, 4096, 16, 4, 4096
LAYER = WIDTH * (2 * WIDTH + 2 * WIDTH * KEY_VALUE_HEADS // HEADS + 3 * MLP_WIDTH)


def save_megatron(folder: Path, size: int, form: str) -> None:
    sizes = {
        "num_layers": 4 * max(round(size / (14 * 4 * LAYER)), 1),  # A bf16 weight, its master and two moments.
        "hidden_size": WIDTH,
        "ffn_hidden_size": MLP_WIDTH,
        "num_attention_heads": HEADS,
        "num_query_groups": KEY_VALUE_HEADS,
        "kv_channels": WIDTH // HEADS,
        "vocab_size": VOCABULARY,
    }
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (saved,) = megatron_job.save(megatron_job.Job(tp=2, pp=2, changes=sizes), Path(scratch), form)
        saved.rename(folder)


def save_meta(folder: Path, size: int) -> None:
    sizes = {"dim": WIDTH, "multiple_of": MLP_WIDTH, "n_heads": HEADS, "n_kv_heads": KEY_VALUE_HEADS}
    sizes |= {"n_layers": max(round(size / (2 * LAYER)), 1), "vocab_size": VOCABULARY}
    torch.set_default_dtype(torch.bfloat16)
    run_job(2, lambda: meta_job.save(folder, torch.zeros(1, 1, dtype=torch.long), **sizes))


if __name__ == "__main__":
    folder, size, form = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    if form == "meta":
        save_meta(folder, size)
    else:
        save_megatron(folder, size, form)
