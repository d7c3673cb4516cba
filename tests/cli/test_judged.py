"""What can be checked of the judges without their frameworks. test_conformance.py converts their stored cases."""

import os
import re
import shutil
import subprocess

import pytest
from cases import cases
from program import ROOT, report

JUDGES = sorted(path.parent for path in ROOT.glob("tests/judges/*/conda-packages.txt"))
JUDGED = [stored for stored in cases() if "judge" in stored.facts]


def pins(path, sign="=="):
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
    assert all(re.fullmatch(rf"[\w.-]+{sign}[\w.+]+", line) for line in lines), path
    return dict(line.split(sign) for line in lines)


@pytest.mark.parametrize("folder", JUDGES, ids=lambda folder: folder.name)
def test_a_judge_is_pinned_and_has_the_case_that_it_stores(folder):
    assert {"python", "uv"} <= set(pins(folder / "conda-packages.txt", "="))
    assert "pytest" in pins(folder / "requirements.txt")
    assert (folder / "store.py").exists() == any(stored.facts["judge"] == folder.name for stored in JUDGED)


@pytest.mark.parametrize("stored", JUDGED, ids=str)
def test_a_stored_case_is_from_the_versions_that_its_judge_runs(stored):
    judge = stored.facts["judge"]
    locked = pins(ROOT / "tests/judges" / judge / "requirements.txt")
    assert stored.facts["versions"].items() <= locked.items(), f"run scripts/judge {judge} --store"


@pytest.mark.parametrize("stored", JUDGED, ids=str)
def test_a_stored_case_is_detected(stored, tmp_path):
    assert report("inspect", stored.copy_to(tmp_path / "in"))["format"] == stored.facts["format"]


# One stand-in for micromamba, uv and python. It logs each call, and fails if $FAILING matches it.
TOOL = """#!/bin/sh
echo "${0##*/} $*" >>"$LOG"
echo "$RESHARD_BASE_PYTHON" >"$HOME/base-python"
[ "$1" != create ] || mkdir -p "$5"
[ "$1" != venv ] || mkdir -p "$5"
! echo "${0##*/} $*" | grep -qE "$FAILING"
"""


@pytest.fixture
def judge(tmp_path):
    """Runs a copy of the script with the judges a and b. Returns its result, and the first two words of its calls."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in "a", "b":
        (tmp_path / "tests/judges" / name).mkdir(parents=True)
        for listing in "conda-packages.txt", "requirements.txt":
            (tmp_path / "tests/judges" / name / listing).write_text("one\n")
    (tmp_path / "bin").mkdir()
    for tool in "micromamba", "uv", "python":
        (tmp_path / "bin" / tool).write_text(TOOL)
        (tmp_path / "bin" / tool).chmod(0o755)

    def run(*words, failing="^$"):
        log = tmp_path / "log"
        log.write_text("")
        variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "RESHARD_JUDGES": tmp_path / "made"}
        variables |= {"HOME": tmp_path, "LOG": log, "FAILING": failing}
        result = subprocess.run([tmp_path / "scripts/judge", *words], env=variables, capture_output=True, text=True)
        return result, [" ".join(line.split()[:2]) for line in log.read_text().splitlines()]

    return run


def test_an_unknown_judge_is_one_error_that_lists_them(judge):
    result, calls = judge("c")
    assert (result.returncode, result.stderr, calls) == (2, "expected a judge (a b), found 'c'\n", [])


def test_all_judges_run_although_one_fails(judge):
    result, calls = judge(failing="pytest tests/judges/a")
    assert (result.returncode, result.stderr, calls.count("python -m")) == (1, "These judges failed: a\n", 2)


def test_an_environment_is_made_again_only_if_it_is_half_made_or_its_lists_change(judge, tmp_path):
    everything = ["micromamba create", "uv venv", "uv pip", "python -m"]
    assert judge("a", failing="^micromamba")[1] == everything[:1]
    assert judge("a", failing="^uv pip")[1] == everything[:3]
    assert judge("a")[1] == everything[1:]
    assert judge("a")[1] == everything[3:]
    (tmp_path / "tests/judges/a/requirements.txt").write_text("two\n")
    assert judge("a")[1] == everything[1:]
    (tmp_path / "tests/judges/a/conda-packages.txt").write_text("two\n")
    assert judge("a")[1] == everything


def test_the_environment_of_the_tests_is_not_based_on_a_judges_python(judge, tmp_path):
    judge("a")
    for folder in tmp_path / "bin", tmp_path / "made/a/bin":
        folder.mkdir(exist_ok=True)
        shutil.copy(tmp_path / "bin/python", folder / "python3")
    judge("a")
    assert (tmp_path / "base-python").read_text() == f"{tmp_path}/bin/python3\n"
