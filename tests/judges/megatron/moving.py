"""Megatron's side of the moves that the judge torchtitan makes: moving.py save|resume FOLDER

Each job saves after its steps, and again after one more. The schedule and Adam's options are those of the other side.
"""

import sys
from pathlib import Path

from families import DEEPSEEK_V3
from jobs import run_job
from training import FLAT, LLAMA, Run

MODELS = {"llama": LLAMA, "deepseek_v3": DEEPSEEK_V3}
WORDS = *FLAT, "--lr-warmup-iters", 0, "--lr-decay-style", "linear", "--min-lr", 0, "--weight-decay", 0
WORDS += "--adam-beta2", 0.95, "--no-save-rng"


def save(folder, model):
    run = Run(*WORDS, "--save", folder / "megatron", model=model, pp=2).fill()
    run.train(2).save()
    run.train(1).save()


def resume(folder, model):
    run = Run(*WORDS, "--load", folder / "to-megatron", "--save", folder / "in-megatron", model=model, pp=2)
    run.train(1).save()
    print(f"At {run.snapshot()['counts']}")


if __name__ == "__main__":
    for family, words in MODELS.items():
        run_job(2, {"save": save, "resume": resume}[sys.argv[1]], Path(sys.argv[2], family), words)
