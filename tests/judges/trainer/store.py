"""Stores a mixture of experts as DeepSpeed saves it."""

import zero
from experts import with_experts
from jobs import run_job
from safetensors.torch import save_file
from storing import new_case

with new_case(
    "deepspeed/z1-experts-w2",
    ["deepspeed", "torch"],
    world_size=2,
    truth="the weights, gathered in the job at the save",
    step=3,
    about="Two layers of four experts under stage 1, at an expert-parallel size of 2",
) as (saved, expected):
    save_file(run_job(2, with_experts, zero.config(1), 2, saved, False)["weights"], expected / "model.safetensors")
    (saved / "zero_to_fp32.py").unlink()
