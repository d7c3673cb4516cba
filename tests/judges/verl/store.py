"""Stores an actor's model files, and a run for each version of FSDP, as verl saves them."""

from jobs import run_job
from safetensors.torch import save_file
from storing import new_case
from training import MODEL_FILES, STEPS, Setup, save, save_run

PACKAGES = ["verl", "transformers", "torch"]

with new_case(
    "per-rank/verl-fsdp2-w2",
    PACKAGES,
    world_size=2,
    truth="the weights, gathered in the job at the save",
    step=STEPS,
    load_path=f"input/{MODEL_FILES}",
    about="An actor from FSDPCheckpointManager. The model's files hold DTensors, and are the only ones that are read",
) as (saved, expected):
    save_file(run_job(2, save, saved, Setup())["model"], expected / "model.safetensors")

for name, save_it, version, part in (("fsdp1-run-w2", save_run, 1, "actor"), ("fsdp2-actor-w2", save, 2, None)):
    with new_case(
        f"verl/{name}",
        PACKAGES,
        world_size=2,
        truth="the actor's weights and moments, gathered in the job at the save",
        about="Each role is from FSDPCheckpointManager. The other files of a run are constructed",
    ) as (saved, expected):
        truth = run_job(2, save_it, saved, Setup(version))
        for kind in ("model", "optimizer"):
            save_file((truth[part] if part else truth)[kind], expected / f"{kind}.safetensors")
