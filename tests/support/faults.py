"""Runs the program under tests/support/shim, which spoils one of its calls to the C library."""

import os
import subprocess
from dataclasses import dataclass

from program import PLUGINS, command_for


@dataclass
class Call:
    rank: int
    number: int
    name: str
    offset: int
    size: int
    path: str


@dataclass
class Outcome:
    status: int
    stderr: str
    stdout: str
    calls: list

    @property
    def struck(self):
        return any(call.name == "FAULT" for call in self.calls)

    def count(self, rank):
        return max((call.number for call in self.calls if call.rank == rank), default=0)

    def written(self):
        return sum(call.size for call in self.calls if call.name == "written" and "/journal/" not in call.path)


def under_shim(root, fault="", log="", shims=("fault",)):
    """A prefix for the command, so that the launcher itself is spared."""
    options = "verify_asan_link_order=0:detect_leaks=0"
    preloaded = ":".join(str(PLUGINS / f"lib{name}_shim.so") for name in shims)
    variables = {"LD_PRELOAD": preloaded, "FAULT_ROOT": root, "FAULT": fault, "FAULT_LOG": log}
    return ["env", f"ASAN_OPTIONS={options}", *(f"{name}={value}" for name, value in variables.items())]


def spoil(root, fault, *words, ranks=None, shims=("fault",), **variables):
    """Calls on files under `root` count."""
    log = root.parent / f"{root.name}.log"
    log.write_text("")
    command = command_for(words, ranks=ranks, wrapper=under_shim(root, fault, log, shims))
    options = {"capture_output": True, "text": True, "timeout": 120, "stdin": subprocess.DEVNULL}
    result = subprocess.run(command, env=os.environ | variables, check=False, **options)
    rows = [line.split(" ", 5) for line in log.read_text().splitlines()]
    calls = [Call(int(r[0]), int(r[1]), r[2], int(r[3]), int(r[4]), r[5]) for r in rows]
    return Outcome(result.returncode, result.stderr, result.stdout, calls)
