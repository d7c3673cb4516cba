"""Signals, what a rerun makes of the journal, and `clean`."""

import os
import signal

import pytest
from faults import spoil, under_shim
from program import contents, convert, flip_bit, report, run, sample, start


@pytest.fixture
def root(tmp_path):
    sample(tmp_path / "root/in", "24M", "xla-fsdp", 2)
    return tmp_path / "root"


def interrupt(root, *more, destination="out", ranks=None, number=signal.SIGUSR1):
    words = "convert", root / "in", root / destination, "--shards", 3, "--threads", 1, *more
    result = spoil(root, f"0 bytes {5 << 20} signal-{number}", *words, ranks=ranks)
    assert result.status == 75, result.stderr
    return result


def finish(root, *more, **how):
    result = report("convert", root / "in", root / "out", "--shards", 3, *more, **how)
    assert contents(root / "out") == contents(convert(root / "in", root.parent / "plain", "--shards", 3, *more))
    assert sorted(path.name for path in root.iterdir()) == ["in", "out"]
    return result["bytes"]["resumed"], " ".join(note["text"] for note in result["run_notes"])


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(("ranks", "more"), [(None, []), (None, ["--no-sync"]), (3, ["--transport", "mpi"])])
def test_a_signal_stops_at_a_block_boundary_and_loses_nothing(root, number, ranks, more):
    stopped = interrupt(root, *more, ranks=ranks, number=number)
    assert stopped.stderr.count("\n") == 1 and "the same command resumes" in stopped.stderr
    assert finish(root)[0] == pytest.approx(stopped.written(), abs=1000)


def test_mpirun_passes_sigusr1_on(root):
    with start("convert", root / "in", root / "out", "--shards", 3, "--bwlimit", "4M", ranks=2) as job:
        assert "left" in job.stderr.readline()
        job.send_signal(signal.SIGUSR1)
        assert job.wait(60) == 75
    assert finish(root)[0] > 0


def test_a_sequential_run_resumes_after_its_whole_files(root):
    interrupt(root, "--sequential")
    resumed = finish(root, "--sequential")[0]
    assert resumed == 2 * (root / "out/rank-0-of-3-model.pth").stat().st_size


def test_other_options_start_afresh_and_say_so(root):
    interrupt(root)
    assert finish(root, "--only", "model") == (
        0,
        "starting afresh, since the unfinished run that was found there had other options",
    )


def test_a_changed_source_starts_afresh_although_it_has_no_checksums(tmp_path):
    root = tmp_path / "root"
    (sample(root / "in", "24M", "safetensors") / "reshard.json").unlink()
    interrupt(root)
    flip_bit(root / "in/model.safetensors", 99999)
    resumed, notes = finish(root)
    assert resumed == 0 and "before it was changed" in notes


def test_damage_in_what_the_first_run_read_is_found_by_the_second(root):
    path = root / "in/rank-0-of-2-model.pth"
    flip_bit(path, 99999)
    interrupt(root)
    assert "CRC" in run("convert", root / "in", root / "out", "--shards", 3, status=3).stderr
    assert [path.name for path in root.iterdir()] == ["in"]


@pytest.mark.parametrize("harm", ["torn entry", "doubled entry", "lost file", "torn head"])
def test_a_harmed_journal_or_staging_folder_costs_only_time(root, harm):
    stopped = interrupt(root)
    (staging,) = root.glob(".out.reshard-partial/run-*")
    entry = min(staging.glob("journal/*-*"))
    if harm == "doubled entry":
        entry.with_name(entry.name + "0").write_bytes(entry.read_bytes())
    elif harm == "lost file":
        (staging / "new/rank-0-of-3-model.pth").unlink()
    else:
        flip_bit(entry if harm == "torn entry" else staging / "journal/head")
    assert (finish(root)[0] == pytest.approx(stopped.written(), abs=1000)) == (harm == "doubled entry")


def test_two_runs_cannot_mix_and_clean_spares_a_live_one(root):
    words = "convert", root / "in", root / "out"
    with start(*words, "--shards", 3, wrapper=under_shim(root, f"0 bytes {5 << 20} freeze")) as first:
        os.waitpid(first.pid, os.WUNTRACED)
        assert report(*words, "--shards", 2, status=4)["error"]["kind"] == "busy"
        assert [one["state"] for one in report("clean", root)["leftovers"]] == ["in use"]
        first.send_signal(signal.SIGCONT)
        assert first.wait(60) == 0
    finish(root)


def test_clean_removes_abandoned_staging_folders_and_nothing_else(root, tmp_path):
    for name in ("there/train.log", "mine.reshard-partial/data", ".hidden/data", "../outside/.a.reshard-partial/data"):
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text("keep")
    (root / "link").symlink_to(tmp_path / "outside")
    (root / ".b.reshard-partial").symlink_to(tmp_path / "outside")
    before = contents(root), contents(tmp_path / "outside")
    for destination in ("out", "there"):
        interrupt(root, destination=destination)
    assert [one["state"] for one in report("clean", root, "--dry-run")["leftovers"]] == ["abandoned"] * 2
    assert len(report("clean", root / "out")["leftovers"]) == len(report("clean", root)["leftovers"]) == 1
    assert (contents(root), contents(tmp_path / "outside")) == before


def test_clean_puts_back_a_checkpoint_that_was_being_replaced(root):
    old = contents(convert(root / "in", root / "out", "--shards", 2))
    killed = spoil(root, "0 rename 4 kill", "convert", root / "in", root / "out", "--shards", 3, "--overwrite")
    assert killed.struck and list(root.glob("out/.reshard-partial/run-*/old/*"))
    run("clean", root)
    assert contents(root / "out") == old
