"""Stores what megatron.training's save_checkpoint writes."""

from jobs import run_job
from safetensors.torch import save_file
from storing import new_case
from training import RESHARDABLE, STEPS, trained

with new_case(
    "megatron/training-tp2",
    ["megatron-core", "torch"],
    world_size=2,
    truth="the masters and moments in memory, of a job that took the same steps on one rank",
    step=STEPS,
    about="From save_checkpoint: bf16, fully_reshardable, no RNG state; a stand-in for Transformer Engine's Adam",
) as (saved, expected):
    words = "--bf16", "--num-layers", 1, *RESHARDABLE, "--no-save-rng"
    run_job(2, lambda: trained(*words, "--save", saved, tp=2).save())
    for part, tensors in run_job(1, lambda: trained(*words).masters_and_moments()).items():
        save_file(tensors, expected / f"{part}.safetensors")
