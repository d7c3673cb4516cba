"""A program that was written against a release keeps working."""

import shutil
import sys
from pathlib import Path

import pytest
from cases import case
from installed import call
from program import PROGRAM, flip_bit, report, run
from releases import RELEASES, fields_of, options_of

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=str)
XLA = case("xla-fsdp/torchacc-flat-adamw-w4")


def test_every_command_has_and_takes_its_options(release):
    """--help is among them, so nothing is done."""
    for command, options in release.read("interface.json")["options"].items():
        assert options_of(command).items() >= options.items(), command
        uses = {"flag": lambda name: [name], "value": lambda name: [name, 1], "values": lambda name: [name, 1] * 2}
        run(*command.split(), *(word for name, kind in options.items() if name[1] == "-" for word in uses[kind](name)))


def test_every_answer_has_its_exit_code_and_its_fields(release, tmp_path):
    release.set_up(str(XLA), tmp_path)
    release.restore("interrupted/new-destination", tmp_path / "stopped")
    flip_bit(shutil.copytree(tmp_path / "in", tmp_path / "damaged") / "rank-0-of-4-model.pth", 4000)
    for pinned in release.read("interface.json")["answers"]:
        answer = report(*pinned["words"], status=pinned["status"], cwd=tmp_path)
        assert set(pinned["fields"]) - fields_of(answer) == set(), pinned["words"]
        assert answer.get("error", {}).get("kind") == pinned.get("error"), pinned["words"]


def test_formats_and_rule_sets_keep_their_names(release):
    pinned, formats = release.read("interface.json"), {row["name"]: row for row in report("formats")["formats"]}
    for name, facts in pinned["formats"].items():
        assert formats[name]["read"] and formats[name]["write"] >= facts["write"], name
    for name in pinned["rule_sets"]:
        run("inspect", XLA.input, "--rules", name)
    run("inspect", XLA.input, "--rules", "no-such-set", status=3)


def test_the_cpp_program_runs(release, tmp_path):
    program = Path(PROGRAM).with_name(f"released_{release}")
    said = call("mpirun", "-n", 2, program, XLA.input, tmp_path, cwd=tmp_path)
    assert said == (release.folder / "program.cpp.txt").read_text()
    assert report("verify", XLA.input, tmp_path / "resharded")["ok"]


def test_the_python_program_runs(release, tmp_path):
    said = call(sys.executable, release.folder / "program.py", XLA.input, tmp_path, cwd=tmp_path)
    assert said == (release.folder / "program.py.txt").read_text()
