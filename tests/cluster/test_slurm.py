"""The scripts of slurm/, on a real Slurm with two simulated nodes."""

import re
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from nodes import files_in
from program import PROGRAM, ROOT, convert, flip_bit, sample, wait_until

from slurm import Slurm

JOB = ROOT / "slurm/reshard.sbatch"


@pytest.fixture(scope="module")
def slurm():
    with tempfile.TemporaryDirectory() as folder, Slurm(Path(folder)) as cluster:  # Its sockets need a short path.
        yield cluster


@pytest.fixture
def run_folder(tmp_path):
    for step in range(100, 800, 100):
        sample(tmp_path / f"run/step{step}", f"{step}K", "xla-fsdp", 2)
    return tmp_path / "run"


def test_one_conversion_runs_on_two_nodes_with_their_own_disks(slurm, tmp_path):
    source = sample(tmp_path / "in", "8M", "xla-fsdp", 4)
    local = slurm.nodes.deal(source, "in", lambda name: None if "rank" not in name else int(name[5]) // 2)
    job = slurm.submit("--nodes=2", JOB, "convert", local, slurm.nodes.local / "out", "--shards", 2)
    assert slurm.finish(job) == {"COMPLETED"}, slurm.output(job)
    assert "by 4 ranks" in slurm.output(job)
    alone = files_in(convert(source, tmp_path / "alone", "--shards", 2))
    for rank, disk in enumerate(slurm.nodes.disks):
        assert files_in(disk / "out") == {name: alone[name] for name in alone if f"rank-{1 - rank}" not in name}


@pytest.mark.parametrize("array", ["0-2", "10-30:10", "1,2,7"])
def test_an_array_converts_each_step_once_and_a_job_after_it_checks_them(slurm, run_folder, array, tmp_path):
    words = array, run_folder, tmp_path / "evals/step{step}", "--only", "model", "--", "--to", "torch"
    job, check = slurm.call(ROOT / "slurm/submit-run", *words, RESHARD_STEPS="--since 200").stdout.split()
    assert slurm.finish(check) == slurm.finish(job) == {"COMPLETED"}, slurm.output(job) + slurm.output(check)
    assert sorted(map(int, re.findall(r"step (\d+): written", slurm.output(job)))) == list(range(200, 800, 100))
    assert slurm.output(check).count("equal:") == 6
    assert ("skipped:" in slurm.output(job)) <= (array == "1,2,7")


def test_the_check_fails_for_a_damaged_or_missing_output(slurm, run_folder, tmp_path):
    convert(run_folder / "step600", tmp_path / "evals/600")
    flip_bit(tmp_path / "evals/600/model.safetensors")
    script = ROOT / "slurm/verify-run.sbatch"
    job = slurm.call("sbatch", "--parsable", script, run_folder, tmp_path / "evals/{step}", RESHARD_STEPS="--since 600")
    assert slurm.finish(job.stdout.strip()) == {"FAILED"}
    for step in (600, 700):
        assert ElementTree.parse(slurm.folder / f"reshard-reports/step{step}.xml").findall(".//failure")


def test_srun_without_mpi_is_refused_and_no_mpi_works_inside_a_job(slurm, run_folder, tmp_path):
    words = PROGRAM, "convert", run_folder / "step100"
    refused = slurm.call("srun", "--mpi=none", "-n2", *words, tmp_path / "out", check=False)
    assert (refused.returncode, "srun --mpi=pmix" in refused.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
    hook = 'test "$SLURM_PROCID" != 0 || "$@"'
    done = slurm.call("srun", "--mpi=pmix", "-N2", "-n2", "sh", "-c", hook, "-", *words, tmp_path / "out", "--no-mpi")
    assert "by 1 rank" in done.stdout


@pytest.mark.parametrize("how", ["warned", "cancelled"])
def test_a_warning_requeues_the_job_and_scancel_does_not(slurm, how, tmp_path):
    source = sample(tmp_path / "in", "48M", "xla-fsdp", 4)
    job = slurm.submit("--nodes=2", JOB, "convert", source, tmp_path / "out", "--shards", 3, "--bwlimit", "8M")
    wait_until(lambda: len(list(tmp_path.glob(".out.reshard-partial/run-*/journal/*"))) > 4)
    slurm.call("scancel", *(["--batch", "--signal=USR1"] if how == "warned" else []), job)
    if how == "cancelled":
        assert (slurm.finish(job), slurm.fields(job, "Restarts")) == ({"CANCELLED"}, ["0"])
        assert not (tmp_path / "out").exists()
        return
    wait_until(lambda: slurm.fields(job, "Restarts") == ["1"])
    assert slurm.finish(job) == {"COMPLETED"}, slurm.output(job)
    assert "stopped on request" in slurm.output(job) and "resumed after" in slurm.output(job)
    assert files_in(tmp_path / "out") == files_in(convert(source, tmp_path / "alone", "--shards", 3))


def test_one_task_of_an_array_is_requeued_while_the_other_runs_on(slurm, tmp_path):
    for step in (100, 200):
        sample(tmp_path / f"run/step{step}", "40M", "xla-fsdp", 4)
    words = "batch", tmp_path / "run", tmp_path / "{step}", "--every", 100, "--bwlimit", "4M"
    job = slurm.submit("--array=0-1", JOB, *words)
    wait_until(lambda: all(len(list(tmp_path.glob(f".{n}.reshard-partial/run-*/journal/*"))) > 2 for n in (100, 200)))
    assert slurm.fields(f"{job}_1", "JobId") == [job], "the last task has the array's own id"
    slurm.call("scancel", "--batch", "--signal=USR1", f"{job}_1")
    wait_until(lambda: slurm.fields(f"{job}_1", "Restarts") == ["1"])
    assert slurm.finish(job) == {"COMPLETED"}, slurm.output(job)
    assert slurm.fields(f"{job}_0", "Restarts") == ["0"]
    assert slurm.output(job).count("stopped on request") == slurm.output(job).count("resumed after") == 1
    assert "only the share 0/2" in slurm.output(job) and "only the share 1/2" in slurm.output(job)
    for step in (100, 200):
        assert files_in(tmp_path / f"{step}") == files_in(
            convert(tmp_path / f"run/step{step}", tmp_path / f"own{step}")
        )


def test_the_scripts_keep_the_sites_mpi_type(slurm, tmp_path):
    (tmp_path / "tell").write_text('#!/bin/sh\necho "PMI:${PMI_SIZE:-}:PMIX:${PMIX_RANK:+yes}"\n')
    (tmp_path / "tell").chmod(0o755)
    for variables, expected in (({}, "PMI::PMIX:yes"), ({"SLURM_MPI_TYPE": "pmi2"}, "PMI:2:PMIX:\n")):
        job = slurm.call("sbatch", "--parsable", JOB, RESHARD=str(tmp_path / "tell"), **variables).stdout.strip()
        assert slurm.finish(job) == {"COMPLETED"} and expected in slurm.output(job), slurm.output(job)


def test_a_shell_under_srun_runs_one_command_after_another(slurm, run_folder, tmp_path):
    script = '"$0" --version && "$0" convert "$1" "$2" && "$0" verify "$1" "$2"'
    done = slurm.call(
        "srun", "--mpi=pmix", "-n1", "sh", "-c", script, PROGRAM, run_folder / "step100", tmp_path / "out"
    )
    assert "equal" in done.stdout
