"""Saves the cases of tests/data/megatron and tests/data/meta, with the frameworks themselves.

    python tests/support/save_cases.py [NAME ...]

A case whose name ends in a version needs that megatron-core first on PYTHONPATH, and is saved only if it is named.
"""

import json
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import meta_job
import numpy as np
import torch
from cases import DATA
from jobs import run_job
from megatron_job import Job, Run, save
from safetensors.torch import save_file

np.product = np.prod  # For megatron-core 0.13.

TIED = {"untie_embeddings_and_output_weights": False}
EXPERTS = {"num_layers": 2, "num_experts": 4, "moe_ffn_hidden_size": 8}
MEGATRON = {
    "legacy-tp2-pp2": (Job(2, 2, changes=TIED), "legacy"),
    "flat-ep2-dp2": (Job(ep=2, dp=2, changes=EXPERTS), "dp_reshardable"),
    "blocks-tp2-dp3-0.13.1": (Job(2, dp=3, changes={"num_layers": 2}), "fully_sharded_model_space"),
}


def held_by_one_rank(job):
    run = Run(job.at(use_distributed_optimizer=False).args()).with_optimizer().train(2)
    (part,) = run.optimizer.chained_optimizers
    masters = {name: value.main_param for (_, name), value in run.parameters().items()}
    slots = ["exp_avg", "exp_avg_sq"]
    moments = {f"{name}.{slot}": part.optimizer.state[value][slot] for name, value in masters.items() for slot in slots}
    masters.setdefault("output_layer.weight", masters["embedding.word_embeddings.weight"].clone())
    return {"model": masters, "optimizer": moments}


def write_case(folder, saved, expected, **facts):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(saved, folder / "input")
    (folder / "expected").mkdir()
    for part, tensors in expected.items():
        save_file({name: value.detach() for name, value in tensors.items()}, folder / f"expected/{part}.safetensors")
    facts = {"format": folder.parent.name, "origin": "producer"} | facts
    (folder / "case.json").write_text(json.dumps(facts, indent=1) + "\n")


def save_megatron(name, scratch):
    job, form = MEGATRON[name]
    write_case(
        DATA / "megatron" / name,
        *save(job, scratch / name, form),
        run_job(1, held_by_one_rank, job),
        producer=f"megatron-core {version('megatron-core')}, torch {version('torch')}, on CPU",
        world_size=job.world,
        truth="the masters and moments in memory, of a job that took the same steps on one rank",
        step=2,
        about=f"bf16, the distributed optimizer as {form}",
    )


def save_meta(scratch):
    run_job(2, meta_job.save, scratch / "meta", torch.zeros(1, 2, dtype=torch.long))
    write_case(
        DATA / "meta/tp2",
        scratch / "meta",
        {"model": run_job(1, lambda: meta_job.load(scratch / "meta").state_dict())},
        producer=f"llama-models {version('llama-models')}, fairscale {version('fairscale')}, on CPU",
        world_size=2,
        truth="what Meta's own resharding loads on one rank",
        step=None,
        about="Llama 3's model class, with random weights",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for wanted in sys.argv[1:] or ["meta", *(name for name in MEGATRON if "." not in name)]:
            save_meta(Path(folder)) if wanted == "meta" else save_megatron(wanted, Path(folder))
