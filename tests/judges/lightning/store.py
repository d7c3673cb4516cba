"""Stores a sharded checkpoint of Lightning's Trainer."""

from jobs import run_job
from safetensors.torch import save_file
from storing import new_case
from training import STEPS, save

with new_case(
    "dcp/lightning-fsdp2-w2",
    ["lightning", "transformers", "torch"],
    world_size=2,
    truth="the weights and moments, gathered in the job at the save",
    step=STEPS,
    about="Trainer.save_checkpoint under ModelParallelStrategy: state_dict and optimizer_0 as DCP, the rest in meta.pt",
) as (saved, expected):
    truth = run_job(2, save, saved)
    for part in "model", "optimizer":
        save_file(truth[part], expected / f"{part}.safetensors")
