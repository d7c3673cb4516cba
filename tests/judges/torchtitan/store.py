"""Stores a step of torchtitan's Trainer."""

from jobs import run_job
from safetensors.torch import save_file
from storing import new_case
from training import STEPS, save

with new_case(
    "dcp/torchtitan-llama3-w2",
    ["torchtitan", "torch"],
    world_size=2,
    truth="the weights and moments, gathered in the job at the save",
    step=STEPS,
    load_path=f"input/step-{STEPS}",
    about="A step of the Trainer under FSDP2, with the flattened optimizer, the scheduler and the data loader",
) as (saved, expected):
    state = run_job(2, save, saved)["state"]
    optimizer = state["optimizer"].items()
    moments = {key.removeprefix("state."): value for key, value in optimizer if ".exp_avg" in key}
    save_file(state["model"], expected / "model.safetensors")
    save_file(moments, expected / "optimizer.safetensors")
