"""The checkpoints of tests/data, or of a corpus like it."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from program import ROOT
from safetensors.torch import load_file
from trees import assert_same

DATA = ROOT / "tests/data"


@dataclass
class Case:
    folder: Path

    def __str__(self):
        return f"{self.folder.parent.name}/{self.folder.name}"

    @property
    def facts(self):
        return json.loads((self.folder / "case.json").read_text())

    @property
    def input(self):
        return self.folder / "input"

    def copy_to(self, folder):
        """Returns what a user would pass."""
        if not folder.exists():
            shutil.copytree(self.input, folder, copy_function=shutil.copyfile)
            for path in [folder, *folder.rglob("*/")]:
                path.chmod(0o755)
            for link, target in self.facts.get("symlinks", {}).items():
                (folder / Path(link).relative_to("input")).symlink_to(target)
        return folder / Path(self.facts.get("load_path", "input")).relative_to("input")

    def expected(self, part):
        path = self.folder / "expected" / f"{part}.safetensors"
        return load_file(path) if path.exists() else {}

    def assert_model(self, found):
        optional = set(self.facts.get("aliases_not_in_input", ())) - set(found)
        assert_same(
            dict(found), {name: value for name, value in self.expected("model").items() if name not in optional}
        )

    def assert_moments(self, found):
        assert_same(
            {key: value for key, value in found.items() if not key.endswith((".step", ".grad_norm_exp_avg"))},
            self.expected("optimizer"),
        )

    def assert_export(self, folder):
        self.assert_model(load_file(folder / "model.safetensors"))
        if self.expected("optimizer"):
            self.assert_moments(load_file(folder / "optimizer.safetensors"))


def case(name):
    return Case(DATA / name)


def cases(pattern="*/*", root=DATA):
    found = [Case(path.parent) for path in sorted(root.glob(f"{pattern}/case.json"))]
    assert found, f"no case matches {pattern}"
    return found
