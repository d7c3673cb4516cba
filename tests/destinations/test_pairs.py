"""Seeded pairs of a source and a destination that exists, under every command that writes.

Afterwards the source is unchanged, and the destination reads as the old checkpoint or as the new one, whole.
"""

import json
import os
import random
import shutil
import subprocess

import pytest
from cases import case
from program import command_for
from rows import ROWS

SEEDS = int(os.environ.get("RESHARD_SEEDS", 400))
SAVED = ["dcp/hf-trainer-w2", "deepspeed/hf-trainer-z3-bf16-w2", "hf/bin-sharded", "olmo-core/w2-untied"]
SAVED += ["smp/gpt2-pp2-tp2-old", "torch/lightning", "xla-fsdp/xla-dim0-adamw-w6", "composer/pr215_rankdirs_zero2"]
RELATIONS = ["apart"] * 6 + ["the same", "a link to the source", "inside the source", "around the source", "linked to"]
SELECTIONS = [[], [], [], ["--only", "model"], ["--only", "model"], ["--only", "optimizer"]]
WRITERS = [["--to", name] for name in ("safetensors", "torch", "hdf5", "smp", "olmo", "deepspeed", "composer", "orbax")]
WRITERS += [["--to", "hf", "--allow-mismatch", *more] for more in ([], ["--max-shard-size", "9K"])]
WRITERS += [["--to", name, "--shards", n] for name in ("dcp", "xla-fsdp", "olmo-legacy") for n in (2, 5)]
WRITERS += [["--shards", 2], ["--tp", 2], ["--tp", 1]]


def call(*words):
    return subprocess.run(command_for(words), capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """In every format that is written, with a manifest and without; and as the frameworks saved them."""
    folder = tmp_path_factory.mktemp("checkpoints")
    ours = [row.write(folder / f"{number}/out") for number, row in enumerate(ROWS)]
    bare = [shutil.copytree(one, one.with_name("bare"), ignore=shutil.ignore_patterns("reshard.json")) for one in ours]
    saved = [case(name).copy_to(folder / name) for name in SAVED]
    return [one for one in (*ours, *bare, *saved) if one.is_dir() and reading_of(one)]


def reading_of(folder):
    """The format and a hash of each tensor; None if it does not open, or fails a checksum."""
    digest = call("digest", folder)
    if digest.returncode != 0:
        return None
    tensors = json.loads(digest.stdout)
    return json.loads(call("inspect", folder, "--json").stdout)["format"], tensors["model"], tensors["optimizer"]


def files_of(folder):
    return {
        path: (path.is_symlink() and os.readlink(path), path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def arrange(chance, checkpoints, root):
    """Returns the source, which is a step of a run, and the destination."""
    relation, (new, old) = chance.choice(RELATIONS), chance.choices(checkpoints, k=2)
    source = root / ("mirror/step7/run/step7" if relation == "around the source" else "run/step7")
    shutil.copytree(new, source, symlinks=True)
    out = {"the same": source, "inside the source": source / "inner/step7"}.get(relation, root / "mirror/step7")
    if relation == "a link to the source":
        out.parent.mkdir()
        out.symlink_to(source)
    elif relation != "the same":
        shutil.copytree(old, out, symlinks=True, dirs_exist_ok=True)
    if relation == "linked to":
        for path in [path for path in source.iterdir() if path.is_file() and not (out / path.name).exists()][-2:]:
            path.symlink_to(path.rename(out / path.name))
    (out / "train.log").write_text("a log")
    return source, out


def command_line(chance, source, out):
    options = [*chance.choice(WRITERS), *chance.choice(SELECTIONS)]
    lines = {
        "convert": ["convert", source, out, *options],
        "batch": ["batch", source.parent, out.parent / "{name}", *options],
        "copy": ["copy", source, out],
        "upload": ["upload", source.parent, out.parent, "--once"],
    }
    name = chance.choice(["convert"] * 4 + ["copy"] * 2 + ["batch", "upload"])
    return [*lines[name], "--no-sync", *chance.choice([[], ["--overwrite"], ["--overwrite"], ["--overwrite"]])], options


def try_seed(seed, checkpoints, root):
    """Returns whether the destination has changed."""
    chance = random.Random(seed)
    source, out = arrange(chance, checkpoints, root)
    words, options = command_line(chance, source, out)
    is_copy = words[0] in ("copy", "upload")
    expected = (
        reading_of(source)
        if is_copy
        else call("convert", source, root / "plain", *options, "--no-sync").returncode == 0
        and reading_of(root / "plain")
    )
    old, before = reading_of(out), files_of(root)
    result = call(*words)
    after, story = files_of(root), f"seed {seed}: {' '.join(map(str, words))}\n{result.stdout}{result.stderr}"

    is_earlier_output = source in out.parents and any(
        path.name == "reshard.json" and out in path.parents for path in before
    )
    for path, content in before.items():
        if source in path.parents and not (is_earlier_output and out in path.parents):
            assert after.get(path) == content, story
        if path not in after and content[1] is not False:
            assert f"'{path.relative_to(out.resolve())}'" in result.stderr, story
    assert (out / "train.log").read_text() == "a log" and not list(root.rglob("*.reshard-partial")), story
    if result.returncode != 0:
        assert result.returncode in (2, 3) and after == before, story
    elif "another checkpoint; --latest moves" in result.stderr:
        assert reading_of(out) == old, story
    elif list(out.glob("rank0.pt.reshard.json")) and "olmo-legacy" in options and not (out / "config.yaml").exists():
        # Only a manifest marks another model's shards as OLMo's, and the folder's manifest is still the source's.
        assert reading_of(out) in (old, expected), story
    elif expected:
        assert reading_of(out) == expected, story
    return after != before


@pytest.mark.parametrize("part", range(4))
def test_the_source_is_unchanged_and_the_destination_is_the_old_or_the_new(part, checkpoints, tmp_path):
    seeds, changed = range(part, SEEDS, 4), 0
    for seed in seeds:
        changed += try_seed(seed, checkpoints, tmp_path / str(seed))
        shutil.rmtree(tmp_path / str(seed))
    assert changed >= len(seeds) // 4, "refusing everything would pass too"
