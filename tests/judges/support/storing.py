"""Writes a judge's case into tests/data. It imports no framework, since the judges have none in common."""

import contextlib
import json
import shutil
import socket
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from program import ROOT

MOST_BYTES = 310 * 1024


def check_portable(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
    assert sum(sizes.values()) <= MOST_BYTES, f"the case is too large to keep: {sizes}"
    traces = [folder, ROOT, sys.prefix, f"{Path.home()}/", socket.gethostname()]
    for path in files:
        for trace in map(str, traces):
            is_telling = len(trace) > 4  # Shorter ones occur in tensors by chance.
            assert not (is_telling and trace.encode() in path.read_bytes()), f"{path.name} contains {trace}"


@contextlib.contextmanager
def new_case(name, packages, **facts):
    """The body fills `input` and `expected`. Those paths are relative, as frameworks record where they save."""
    versions = {package: version(package) for package in packages}
    facts = {
        "format": name.split("/")[0],
        "origin": "producer",
        "producer": ", ".join(f"{package} {number}" for package, number in versions.items()) + ", on CPU",
        "judge": Path(sys.argv[0]).resolve().parent.name,
        "versions": versions,
    } | facts
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "case")
        (folder / "expected").mkdir(parents=True)
        with contextlib.chdir(folder):
            yield Path("input"), Path("expected")
        (folder / "case.json").write_text(json.dumps(facts, indent=1) + "\n")
        check_portable(folder)
        shutil.rmtree(ROOT / "tests/data" / name, ignore_errors=True)
        shutil.copytree(folder, ROOT / "tests/data" / name)
    print(f"Wrote tests/data/{name}")
