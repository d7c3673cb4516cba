"""Stores what a release writes and answers. README.md says how to run it."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from cases import case, cases
from faults import spoil
from program import ROOT, command_for, flip_bit, report, run
from releases import Release, commands, fields_of, options_of
from rows import ROWS

XLA, ZERO, OLMO = "xla-fsdp/torchacc-flat-adamw-w4", "deepspeed/z2-bf16-w4", "olmo-legacy/w2-untied-torch21"
DCP = "dcp/fsdp2-llama-tied-w3"

# Beside the rows of every writer. These keep all values, so the case's own tensors are the judge.
WHOLE = {
    "safetensors-of-deepspeed": (ZERO, "convert in out"),
    "hdf5-of-deepspeed": (ZERO, "convert in out --to hdf5"),
    "like": (DCP, "convert in out --like in"),
}
CHANGED = {
    "selection": (DCP, "convert in out --only model --dtype bfloat16 --exclude *norm* --rename model.=m."),
    "rules": (None, "convert slices out --rules rules.json --to torch"),
    "copy": ("hf/safetensors-tied-bf16", "copy in out"),
    "sample": (None, "sample out --size 20K --to dcp --shards 2"),
    "compat-torchacc": (XLA, "compat torchacc --ckpt_dir in --save_dir out --ckpt_type model"),
    "compat-xla": ("xla-fsdp/xla-dim0-adamw-w6", "compat xla-consolidate --ckpt_prefix in/ckpt --save_path out/a.pth"),
    "compat-dcp": (DCP, "compat dcp-to-torch in out/all.pt"),
    "compat-olmo": (OLMO, "compat olmo-unshard in out --model-only"),
    "compat-zero": (ZERO, "compat zero-to-fp32 in out"),
}

RESHARD = "convert in out --shards 3 --threads 1"
STOP = f"0 bytes 40000 signal-{signal.SIGUSR1}"
# What ran before, the command, and the call at which it was struck.
INTERRUPTED = {
    "new-destination": ("", RESHARD, STOP),
    "replacement-half-written": ("convert in out --shards 2", f"{RESHARD} --overwrite", STOP),
    "replacement-old-files-half-moved": ("convert in out --shards 2", f"{RESHARD} --overwrite", "0 rename 4 kill"),
    "replacement-new-files-half-moved": ("convert in out --shards 2", f"{RESHARD} --overwrite", "0 rename 11 kill"),
}

# They run in this order in one folder, beside XLA as `in` and a copy with a flipped bit as `damaged`.
QUESTIONS = [
    "--version",
    "formats",
    "inspect in",
    "inspect slices --rules rules.json",
    "plan in --shards 3 --ranks 2",
    "convert in run/step1 --shards 3 --latest",
    "convert in export --dry-run",
    "sample run/step2 --size 20K --to hf --allow-mismatch",
    "inspect run",
    "copy in copied",
    "compat torchacc --ckpt_dir in --save_dir consolidated",
    "batch run evals/{step} --list",
    "batch run evals/{step}",
    "upload run mirror --once",
    "verify in run/step1",
    "verify in run/step2",
    "verify damaged",
    "clean stopped --dry-run",
    "convert in run/step1 --shards 2",
    "convert absent out",
    "convert damaged out",
]


def conversions():
    found = {}
    for number, row in enumerate(ROWS):
        options = [Path(word).name if isinstance(word, Path) else str(word) for word in row.options]
        source = case(row.source).facts.get("load_path", "input").replace("input", "in", 1)
        name = row.format if row.format not in found else f"{row.format}-{number}"
        found[name] = {"source": row.source, "words": ["convert", source, "out", "--to", row.format, *options]}
    found |= {name: {"source": source, "words": line.split()} for name, (source, line) in (WHOLE | CHANGED).items()}
    return {name: entry | {"keeps_values": name not in CHANGED} for name, entry in found.items()}


def store_slices(folder):
    """Of a model on two tensor-parallel ranks, for the hand-written rules.json."""
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "pinned", "heads": 4, "groups": 2}\n')
    shapes = {"qkv": (8, 4), "grouped": (8, 4), "out": (4, 3), "gate": (3, 4), "up": (3, 4), "query": (8, 4)}
    torch.manual_seed(0)
    norm = torch.rand(4)
    for rank in range(2):
        tensors = {f"blocks.0.{name}.weight": torch.rand(shape) for name, shape in shapes.items()}
        tensors |= {"embedding": torch.rand(3 - rank, 4), "norm": norm, "cache": norm + 1}
        torch.save(tensors | ({"bias": torch.rand(4)} if rank == 0 else {}), folder / f"rank{rank}.pt")


def store_outputs(release, scratch):
    for name, entry in conversions().items():
        release.set_up(entry["source"], scratch / name)
        run(*entry["words"], cwd=scratch / name)
        shutil.copytree(scratch / name / "out", release.folder / "outputs" / name, symlinks=True)
    return conversions()


def store_interrupted(release, scratch):
    for name, (before, line, fault) in INTERRUPTED.items():
        folder = scratch / name
        release.set_up(XLA, folder)
        inputs = [path.name for path in folder.iterdir()]
        if before:
            run(*before.split(), cwd=folder)
        assert spoil(folder, fault, *(folder / word if word in ("in", "out") else word for word in line.split())).struck
        shutil.copytree(folder, release.folder / "interrupted" / name, ignore=shutil.ignore_patterns(*inputs))
    return {name: {"source": XLA, "words": entry[1].split()} for name, entry in INTERRUPTED.items()}


def answers(release, folder):
    release.set_up(XLA, folder)
    release.restore("interrupted/new-destination", folder / "stopped")
    flip_bit(shutil.copytree(folder / "in", folder / "damaged") / "rank-0-of-4-model.pth", 4000)
    for line in QUESTIONS:
        result = subprocess.run(command_for([*line.split(), "--json"]), cwd=folder, capture_output=True, check=False)
        answer = json.loads(result.stdout)
        fields = sorted(field for field in fields_of(answer) if field)
        typed = {field.split(":")[0] for field in fields if ":" in field}
        entry = {"words": line.split(), "status": result.returncode, "fields": [f for f in fields if f not in typed]}
        yield entry | ({"error": answer["error"]["kind"]} if "error" in answer else {})


def main(folder):
    release = Release(Path(folder).resolve())
    if (release.folder / "interface.json").exists():
        sys.exit(f"{folder} has been pinned already, and is never written again")

    def write(name, value):
        (release.folder / name).write_text(json.dumps(value, indent=1) + "\n")

    shutil.copy(ROOT / "tests/data/rows.json", release.folder / "inputs")
    store_slices(release.folder / "inputs/slices")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write("outputs.json", store_outputs(release, scratch / "outputs"))
        write("interrupted.json", store_interrupted(release, scratch / "interrupted"))
        plans = {str(stored): report("plan", stored.copy_to(scratch / str(stored))) for stored in cases()}
        write("fingerprints.json", {stored: plan["source"]["fingerprint"] for stored, plan in plans.items()})
        (release.folder / "digest.json").write_text(run("digest", case(XLA).input).stdout)
        interface = {
            "options": {command: options_of(command) for command in commands()},
            "formats": {row["name"]: {"write": row["write"]} for row in report("formats")["formats"]},
            "rule_sets": sorted(path.stem for path in (ROOT / "src/family/sets").iterdir()),
            "answers": list(answers(release, scratch / "answers")),
        }
        write("interface.json", interface)


if __name__ == "__main__":
    main(*sys.argv[1:])
