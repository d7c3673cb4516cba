"""Runs the program under test, which $RESHARD names."""

import contextlib
import json
import os
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = os.environ.get("RESHARD", str(ROOT / "build/release/bin/reshard"))
PLUGINS = Path(PROGRAM).parents[1] / "lib/reshard"


def command_for(words, ranks=None, launcher=(), wrapper=()):
    if ranks:
        launcher = ["env", "ASAN_OPTIONS=detect_leaks=0", "mpirun", "-q", "-n", ranks]
    return [str(word) for word in (*launcher, *wrapper, PROGRAM, *words)]


def run(*words, ranks=None, launcher=(), status=0, **options):
    """Fails unless it exits with `status`, or with one of several. The time limit turns a hang into a failure."""
    command = command_for(words, ranks, launcher)
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL, **options)
    allowed = status if isinstance(status, tuple) else (status,)
    assert result.returncode in allowed, f"{command} exited {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


@contextlib.contextmanager
def start(*words, ranks=None, wrapper=(), **options):
    """Runs it in the background. It is ended after a while, so that reading from it cannot hang a test."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command_for(words, ranks, wrapper=wrapper), **pipes, **options) as process:
        end = process.terminate if ranks else process.kill  # mpirun then ends its ranks.
        limit = threading.Timer(120, end)
        limit.start()
        try:
            yield process
        finally:
            limit.cancel()
            end()


def wait_until(is_so, seconds=60):
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)


def sample(destination, size, format, shards=None, *words, **options):
    run(
        "sample",
        destination,
        "--no-sync",
        "--size",
        size,
        "--to",
        format,
        *(["--shards", shards] if shards else []),
        *words,
        **options,
    )
    return destination


def report(*words, **options):
    return json.loads(run(*words, "--json", **options).stdout)


def convert(source, destination, *words, **options):
    run("convert", source, destination, "--no-sync", *words, **options)
    return destination


def refusal(source, destination, *words, status=3, **options):
    """The one message of a conversion that must fail and change nothing around its destination.

    Bad input must get that very message on three ranks too.
    """
    before = contents(destination.parent)
    result = run("convert", source, destination, *words, status=status, **options)
    if status == 3 and not options:
        lines = run("convert", source, destination, *words, status=status, ranks=3).stderr.splitlines(keepends=True)
        # On a busy machine, mpirun's own event loop may complain as it ends the job.
        assert "".join(line for line in lines if not line.startswith("[warn] Epoll ")) == result.stderr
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
