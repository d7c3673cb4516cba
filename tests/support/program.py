"""Runs the program under test, which $RESHARD names."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("RESHARD", str(ROOT / "build/release/bin/reshard"))


def run(*words, ranks=None, status=0, **options):
    """Fails unless it exits with `status`. The time limit turns a hang into a failure."""
    launcher = ["env", "ASAN_OPTIONS=detect_leaks=0", "mpirun", "-q", "-n", str(ranks)] if ranks else []
    command = [*launcher, PROGRAM, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL, **options)
    assert result.returncode == status, f"{command} exited {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


def report(*words, **options):
    return json.loads(run(*words, "--json", **options).stdout)


def convert(source, destination, *words, **options):
    run("convert", source, destination, "--no-sync", *words, **options)
    return destination


def refusal(source, destination, *words, status=3, **options):
    """The one message of a conversion that must fail and change nothing around its destination."""
    before = contents(destination.parent)
    result = run("convert", source, destination, *words, status=status, **options)
    assert contents(destination.parent) == before
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def manifest_of(destination):
    (path,) = destination.rglob("reshard.json")
    return path


def notes(destination, kind=None):
    manifest = json.loads(manifest_of(destination).read_text())
    return "\n".join(note["text"] for note in manifest["notes"] if kind in (None, note["kind"]))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_bit(path, position=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1
    path.write_bytes(data)
