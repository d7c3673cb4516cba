"""The command line itself: usage, sources, destinations and reports."""

import os
import re
import shlex
import subprocess

import pytest
import torch
from cases import case
from program import PROGRAM, contents, convert, refusal, report, run

CASE = case("xla-fsdp/torchacc-flat-adamw-w4")
SOURCE = CASE.input


@pytest.mark.parametrize(
    "command",
    [
        "convert",
        "inspect",
        "plan",
        "verify",
        "sample",
        "compat torchacc",
        "compat xla-consolidate",
        "compat dcp-to-torch",
        "compat olmo-unshard",
        "compat zero-to-fp32",
    ],
)
def test_the_examples_in_the_help_use_only_options_that_it_lists(command):
    text = run(*command.split(), "--help-all").stdout
    examples = re.findall(rf"^ +(?:mpirun -n \d+ )?reshard {command} (.*)$", text, re.MULTILINE)
    assert examples
    for word in shlex.split(" ".join(example.split("#")[0] for example in examples)):
        assert not word.startswith("--") or re.search(rf"^ +{word}\b", text, re.MULTILINE)


def test_the_help_of_convert_is_short_and_leads_to_the_rest():
    short, full = (
        re.findall(r"^  (--\S+)", run("convert", flag).stdout, re.MULTILINE) for flag in ("-h", "--help-all")
    )
    assert len(short) == 13 and "--help-all" in short and set(short) < set(full)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--shard 2", "unrecognised option '--shard'"),
        ("-x", "unrecognised option '-x'"),
        ("--to", "--to expects FORMAT"),
        ("--to=", "--to expects FORMAT"),
        ("--to --overwrite", "--to expects FORMAT"),
        ("--overwrite=no", "takes no value"),
        ("--to=hf --to hf", "given twice"),
        ("--shards -1", "found '-1'"),
    ],
)
def test_an_option_that_is_mistyped_is_named(words, cause):
    assert cause in run("convert", "a", "b", *words.split(), status=2).stderr


@pytest.mark.parametrize("words", ["-d -t absent", "-tabsent", "-dtabsent", "--tag=absent"])
def test_a_short_option_may_be_joined_to_its_value(words, tmp_path):
    source = case("deepspeed/z2-bf16-w4").copy_to(tmp_path / "in")
    assert "absent" in run("compat", "zero-to-fp32", source, tmp_path / "out", *words.split(), status=3).stderr


def test_the_version_is_printed():
    assert re.match(r"reshard \d+\.\d+\.\d+", run("--version").stdout)


@pytest.mark.parametrize(
    "words",
    [
        ["--shards", "0"],
        ["--shards", "many"],
        ["--to", "pickle"],
        ["--memory", "lots"],
        ["--only", "weights"],
        ["--shrads", "2"],
        ["--size-multiple", "64", "--to", "torch"],
        ["--pp", "2"],
        ["--dtype", "bfloat16", "--shards", "2"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_2_and_says_what_is_wrong(words, tmp_path):
    message = refusal(SOURCE, tmp_path / "out", *words, status=2)
    assert words[0] in message or words[1] in message


@pytest.mark.parametrize("paths", [["rank-*"], ["rank-{rank}-of-4-model.pth", "rank-{rank}-of-4-optimizer.pth"]])
def test_a_source_may_be_globs_or_paths_with_a_rank(paths, tmp_path):
    run("convert", *(SOURCE / path for path in paths), tmp_path / "out")
    CASE.assert_export(tmp_path / "out")


def test_replacing_needs_overwrite_and_spares_other_files(tmp_path):
    out = convert(SOURCE, tmp_path / "out", "--shards", 3)
    (out / "train.log").write_text("kept")
    assert "--overwrite" in refusal(SOURCE, out, "--shards", 2, status=2)
    convert(SOURCE, out, "--shards", 2, "--overwrite")
    assert contents(out) == {**contents(convert(SOURCE, tmp_path / "fresh", "--shards", 2)), "train.log": b"kept"}


def test_a_source_file_is_never_replaced(tmp_path):
    source = CASE.copy_to(tmp_path / "in")
    (tmp_path / "link").symlink_to(source)
    assert "belongs to the source" in refusal(source, tmp_path / "link", "--shards", 4, "--overwrite", status=2)


def test_a_later_step_without_checksums_is_not_taken_for_done(tmp_path):
    for step in (1.0, 2.0):
        torch.save({"w": torch.full((999,), step)}, tmp_path / f"{step}.pt", _use_new_zipfile_serialization=False)
    convert(tmp_path / "1.0.pt", tmp_path / "out")
    assert "--overwrite" in refusal(tmp_path / "2.0.pt", tmp_path / "out", status=2)


def test_a_dry_run_writes_nothing(tmp_path):
    assert "model.safetensors" in run("convert", SOURCE, tmp_path / "out", "--dry-run").stdout
    assert not contents(tmp_path)


def test_quiet_says_nothing(tmp_path):
    result = run("convert", SOURCE, tmp_path / "out", "--quiet")
    assert result.stdout + result.stderr == ""


def test_only_one_rank_reports(tmp_path):
    assert report("convert", SOURCE, tmp_path / "out", ranks=3)["ranks"] == 3


def test_no_mpi_ignores_an_inherited_launcher(tmp_path):
    inherited = {**os.environ, "OMPI_COMM_WORLD_SIZE": "8", "PMIX_RANK": "5"}
    assert report("convert", SOURCE, tmp_path / "out", "--no-mpi", env=inherited)["ranks"] == 1


def test_srun_without_mpi_support_is_refused(tmp_path):
    copies = {**os.environ, "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    assert "--mpi=pmix" in refusal(SOURCE, tmp_path / "out", env=copies, status=2)


@pytest.mark.parametrize(
    "variables",
    [
        "PMI_RANK=0 PMI_SIZE=3",
        "PMI_ID=0 MPI_LOCALNRANKS=2",
        "PMI_ID=1",
        "PALS_RANKID=0 PALS_LOCAL_SIZE=2",
        "PALS_RANKID=2",
    ],
)
def test_the_launcher_of_another_mpi_is_refused(variables, tmp_path):
    given = dict(word.split("=") for word in variables.split()) | {"ASAN_OPTIONS": "detect_leaks=0"}
    message = refusal(SOURCE, tmp_path / "out", env=os.environ | given, status=2)
    assert variables.split()[-1] in message and "finds 1 rank" in message


def test_help_and_a_lone_task_start_no_mpi(tmp_path):
    broken = os.environ | {"PMIX_RANK": "0", "OMPI_MCA_pml": "none-of-this-name"}
    for words in (["--version"], ["--help"], ["convert", "--help"], ["help", "copy"]):
        assert "reshard" in run(*words, env=broken | {"SLURM_STEP_NUM_TASKS": "4"}).stdout
    assert run("--version", ranks=3).stdout == run("--version").stdout
    alone = broken | {"SLURM_STEP_NUM_TASKS": "1"}
    assert report("convert", SOURCE, tmp_path / "out", env=alone)["ranks"] == 1
    alone["OMPI_MCA_ess_singleton_isolated"] = "1"  # Or a daemon relays Open MPI's error, and sometimes loses it.
    forced = subprocess.run([PROGRAM, "formats", "--mpi"], env=alone, capture_output=True, check=False, timeout=60)
    assert forced.returncode != 0 and b"MPI_Init" in forced.stderr.replace(b"MPI_INIT", b"MPI_Init")


def test_verify_names_the_tensor_that_differs(tmp_path):
    model = CASE.expected("model")
    name = sorted(model)[1]
    model[name].view(-1)[-1] += 1
    torch.save(model, tmp_path / "edited.pt")
    findings = report("verify", SOURCE, tmp_path / "edited.pt", "--only", "model", status=1)["findings"]
    assert [(finding["kind"], finding["subject"]) for finding in findings] == [("values", name)]
