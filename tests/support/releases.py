"""The folders of tests/released, and what is common to writing and to checking one."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from cases import case
from program import ROOT, run

RELEASED = ROOT / "tests/released"
SAVED_AT = 1_700_000_000  # A journal knows its source by the files' times, which git does not keep.


@dataclass
class Release:
    folder: Path

    def __str__(self):
        return self.folder.name

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def set_up(self, source, folder):
        """Puts what the stored commands expect into `folder`: the case as `in`, and the release's own inputs."""
        shutil.copytree(self.folder / "inputs", folder, dirs_exist_ok=True)
        if source:
            case(source).copy_to(folder / "in")
        for path in folder.rglob("*"):
            os.utime(path, (SAVED_AT, SAVED_AT))

    def restore(self, stored, folder):
        shutil.copytree(self.folder / stored, folder, symlinks=True, dirs_exist_ok=True)


RELEASES = [Release(path.parent) for path in sorted(RELEASED.glob("*/interface.json"))]


def commands():
    listing = run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [re.split(r"\s{2,}", line.strip())[0] for line in listing.splitlines()]


def options_of(command):
    """From each spelling to "flag", "value" or "values"."""
    text, options = run(*command.split(), "--help-all").stdout, {}
    for short, long, plain, value in re.findall(r"^  (?:(-\w) \[ (--\S+) \]|(--\S+))(?: (\S+))?", text, re.MULTILINE):
        kind = "flag" if not value else "values" if value.endswith("...") else "value"
        options |= dict.fromkeys(filter(None, (short, long, plain)), kind)
    return options


# Their keys come from the checkpoint or the machine.
OPEN_OBJECTS = {".crossed_nodes", ".tied", ".groups[].options"}


def fields_of(value, path=""):
    """Each field of a JSON value with its type, as in `.files[].size: number`."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    fields = {f"{path}: {kinds[type(value)]}" if value is not None else path} | {path}
    if isinstance(value, list):
        fields = fields.union(*(fields_of(item, f"{path}[]") for item in value))
    elif isinstance(value, dict) and path not in OPEN_OBJECTS:
        fields = fields.union(*(fields_of(item, f"{path}.{key}") for key, item in value.items()))
    return fields
