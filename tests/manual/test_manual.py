"""Runs the commands that the manual shows, page by page, on small real checkpoints, a real Slurm and a real MinIO."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import fsdp2
import pytest
import torch
import zero
from cases import case
from computed import adapter_folder, config_of, folder_with, in_fp8, lora_for, new_model, saved
from jobs import run_job
from pretraining import unpack
from program import PROGRAM, ROOT, convert, report, sample
from tiny_models import save_dcp, stored

from slurm import Slurm

PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
# Their other commands build, install, test and time reshard itself; tests/packages runs those that package it.
ABOUT_BUILDING = {"README.md", "CONTRIBUTING.md", "docs/install.md", "docs/development.md", "docs/performance.md"}
ABOUT_BUILDING |= {"docs/adding-a-family.md", "docs/architectures.md"}


def blocks_of(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands_of(page):
    lines = [line.strip() for block in blocks_of(page, "sh") for line in block.splitlines()]
    lines += [line[2:] for block in blocks_of(page, "console") for line in block.splitlines() if line.startswith("$ ")]
    lines += [line for block in blocks_of(page, "yaml") for line in re.findall(r"reshard .*", block)]
    return [line for line in lines if page not in ABOUT_BUILDING or re.match("reshard|mpirun", line)]


def put(name, folder):
    case(name).copy_to(folder)


def a_llama(folder):
    run_job(2, fsdp2.save_midway, folder / "step1000")
    shutil.copytree(folder / "step1000", folder / "run/step1000")
    (folder / "run/latest").symlink_to("step1000")
    fsdp2.llama(0).config.save_pretrained(folder / "my-model")


def two_frameworks(folder):
    run_job(2, zero.save_midway, zero.config(3), folder / "zero-run")
    run_job(2, fsdp2.save_midway, folder / "fsdp-run/step1", 1)


def slices(folder):
    (folder / "rules.json").write_text(blocks_of("docs/guides/rules.md", "json")[0])
    (folder / "tp2").mkdir()
    for rank in range(2):
        shapes = {"blocks.0.qkv.weight": (16, 8), "blocks.0.out.weight": (8, 8), "norm.weight": (8,)}
        torch.save({name: torch.ones(shape) for name, shape in shapes.items()}, folder / f"tp2/rank{rank}.pt")


def dtensors(folder):
    def save():
        torch.save(fsdp2.Run(0).tree()["model"], folder / f"step1000/rank{torch.distributed.get_rank()}.pt")

    (folder / "step1000").mkdir()
    (folder / "rules.json").write_text('{"version": 1, "rules": [{"match": "*", "split": 0}]}')
    run_job(2, save)


def composer_runs(folder):
    source = case("composer/tar_zero2_ws2").copy_to(folder / "in")
    (folder / "zero-run").mkdir()
    for rank, path in enumerate(sorted(source.parent.parent.rglob("ep*.tar"))):
        shutil.copy(path, folder / f"zero-run/ep0-ba5000-rank{rank}.pt.tar")
    (file,) = case("composer/mono_hf_gpt2").input.rglob("ep*.pt")
    (folder / "run").mkdir()
    (folder / "run/latest-rank0.pt").symlink_to(shutil.copy(file, folder / "run").rsplit("/", 1)[1])


def runs_of_trainer(folder):
    plain = unpack("trainer-plain-to-zero3", folder, "trainers").rename(folder / "plain")
    convert(plain, folder / "run/checkpoint-3", "--like", folder / "trainer-plain-to-zero3/template")


def runs_of_lightning(folder):
    source = unpack("lightning-deepspeed-to-fsdp", folder, "trainers")
    source.rename(folder / "zero.ckpt")
    (source.parent / "template").rename(folder / "fsdp.ckpt")


def models_and_adapters(folder):
    for step in 1, 2, 3:
        saved(new_model("deepseek_v3", seed=step), folder / f"run/checkpoint-{step}")
    base = saved(new_model("deepseek_v3"), folder / "base-model")
    tensors, settings = in_fp8(stored(base))
    folder_with(folder / "fp8-model", tensors, config_of(base) | settings)
    lora = lora_for({"model.layers.0.mlp.up_proj": (70, 48)})
    adapter_folder(folder / "adapter", lora)
    save_dcp({name.replace(".weight", ".default.weight"): tensor for name, tensor in lora.items()}, folder / "lora-run")


def runs_of_jax(folder):
    shutil.copytree(ROOT / "tests/data/orbax/adam-run/input", folder / "run")
    shutil.copytree(ROOT / "tests/data/orbax/maxtext-llama/input", folder / "maxtext-run")
    shutil.copy(ROOT / "tests/data/orbax/maxtext-llama/expected-hf/config.json", folder)


def steps(folder):
    for step in (500, 1000):
        sample(folder / f"run/step{step}", "100K", "dcp", 2, "--latest")
    put("xla-fsdp/torchacc-flat-adamw-w4", folder / "step1000")


SETTINGS = {
    "README.md": a_llama,
    "docs/formats/composer.md": composer_runs,
    "docs/formats/dcp.md": a_llama,
    "docs/formats/deepspeed.md": lambda folder: put("deepspeed/z2-bf16-w4", folder / "run"),
    "docs/formats/hf.md": a_llama,
    "docs/formats/megatron.md": lambda folder: put("megatron/legacy-tp2-pp2", folder / "run"),
    "docs/formats/meta.md": lambda folder: put("meta/tp2", folder / "llama"),
    "docs/formats/olmo.md": lambda folder: put("olmo-legacy/w2-untied-torch21", folder / "step1000"),
    "docs/formats/orbax.md": runs_of_jax,
    "docs/formats/peft.md": models_and_adapters,
    "docs/guides/compute.md": models_and_adapters,
    "docs/formats/per-rank.md": dtensors,
    "docs/formats/smp.md": lambda folder: put("smp/gpt2-pp1-tp4-fp16-partial", folder / "checkpoints"),
    "docs/formats/verl.md": lambda folder: put("verl/fsdp1-run-w2", folder / "run"),
    "docs/guides/change-framework.md": two_frameworks,
    "docs/guides/export.md": a_llama,
    "docs/guides/lightning.md": runs_of_lightning,
    "docs/guides/rules.md": slices,
    "docs/guides/trainer.md": runs_of_trainer,
}


def run_under_slurm(lines, folder, environment):
    """`local` is each node's own disk. A job that a line submits must have succeeded before the next line runs."""
    with Slurm(folder) as slurm:
        (folder / "slurm").symlink_to(ROOT / "slurm")
        slurm.call("srun", "-N2", "--mpi=pmix", PROGRAM, "copy", "step1000", "local/step1000")
        for line in lines:
            said = slurm.call("bash", "-ec", line, PATH=environment["PATH"]).stdout
            for job in re.findall(r"\d+", said) if re.match("sbatch|slurm/", line) else []:
                assert slurm.finish(job) == {"COMPLETED"}, slurm.output(job)


@pytest.mark.parametrize("page", sorted(filter(commands_of, PAGES)))
def test_the_commands_of(page, request):
    with tempfile.TemporaryDirectory() as name:  # Slurm's sockets need a short path.
        folder, lines = Path(name), commands_of(page)
        SETTINGS.get(page, steps)(folder)
        environment = dict(os.environ)
        if any("s3://" in line for line in lines):
            bucket = request.getfixturevalue("bucket")
            bucket.fill("step1000", folder / "step1000")
            lines, environment = [line.replace("s3://bucket", str(bucket)) for line in lines], bucket.environment
        environment["PATH"] = f"{Path(PROGRAM).parent}:{environment['PATH']}"
        for_slurm = [line for line in lines if re.match("sbatch|srun|slurm/", line)]
        for line in (line for line in lines if line not in for_slurm):
            subprocess.run(["bash", "-ec", line], cwd=folder, env=environment, check=True, timeout=120)
        if for_slurm:
            run_under_slurm(for_slurm, folder, environment)


def test_the_python_of_the_manual(tmp_path):
    a_llama(tmp_path)
    convert(tmp_path / "step1000", tmp_path / "zero-run", "--to", "deepspeed", "--shards", 4)
    given = "import fsdp2; model = fsdp2.llama(1); optimizer = fsdp2.adamw(model)\n"
    script = given + "\n".join(blocks_of("docs/api/python.md", "python"))
    path = {"PYTHONPATH": f"{ROOT}/tests/support:{os.environ['PYTHONPATH']}"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | path, check=True, timeout=120)


def test_the_page_of_families_lists_those_of_the_program():
    rows = [
        f"| `{row['model_type']}` | {', '.join(f'`{name}`' for name in row['frameworks'])} |"
        for row in report("formats")["families"]
    ]
    table = PAGES["docs/families.md"].split("| `model_type` |")[1].split("\n\n")[0]
    assert table.splitlines()[2:] == rows


def test_every_format_has_a_page_and_every_link_leads_somewhere():
    for row in report("formats")["formats"]:
        assert re.search(rf"`{row['name']}`.*\]\(docs/formats/", PAGES["README.md"]), row["name"]
    for page, text in PAGES.items():
        for target, _, heading in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", text):
            path = ((ROOT / page).parent / target) if target else ROOT / page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (page, heading)
