"""Stores an actor's folder as verl saves it."""

from jobs import run_job
from safetensors.torch import save_file
from storing import new_case
from training import MODEL_FILES, STEPS, save

with new_case(
    "per-rank/verl-fsdp2-w2",
    ["verl", "transformers", "torch"],
    world_size=2,
    truth="the weights, gathered in the job at the save",
    step=STEPS,
    load_path=f"input/{MODEL_FILES}",
    about="An actor from FSDPCheckpointManager. The model's files hold DTensors, and are the only ones that are read",
) as (saved, expected):
    save_file(run_job(2, save, saved)["model"], expected / "model.safetensors")
