"""Storage that fails, is full, stalls or changes."""

import errno
import os
import shutil
import signal
import subprocess

import pytest
from faults import spoil, under_shim
from nodes import SUPPORT
from program import PROGRAM, contents, convert, flip_bit, refusal, report, run, sample, start


@pytest.fixture
def root(tmp_path):
    sample(tmp_path / "root/in", "5M", "xla-fsdp", 2)
    return tmp_path / "root"


@pytest.mark.parametrize("ranks", [None, 3])
def test_failing_each_call_in_turn_gives_one_message_and_exit_4_or_success(ranks, tmp_path):
    root = tmp_path / "root"
    source, out = sample(root / "in", "3M", "torch", None, "--only", "model", "--layers", 1), root / "outs/step1"
    words = "convert", source, out, "--to", "torch", "--threads", 1, *([] if ranks else ["--latest", "--verify"])
    clean = spoil(root, "", *words, ranks=ranks)
    expected, failures = contents(out), 0
    for rank in range(ranks or 1):
        for number in range(1, clean.count(rank) + 1):
            shutil.rmtree(out.parent, ignore_errors=True)
            result = spoil(root, f"{rank} any {number} {errno.EIO}", *words, ranks=ranks)
            where = f"{rank} {number} {[call for call in result.calls if call.name == 'FAULT']}: {result.stderr}"
            assert result.struck and result.status in (0, 4), where
            assert contents(out) == expected if result.status == 0 or out.exists() else True, where
            if result.status == 4:
                assert len(result.stderr.splitlines()) == 1 and "Input/output error" in result.stderr, where
                failures += 1
    assert failures > clean.count(0) // 2


def test_short_reads_and_writes_change_nothing(root, tmp_path):
    result = spoil(root, "0 any 1 short", "convert", root / "in", root / "out", "--shards", 3)
    assert result.status == 0 and sum(call.name == "written" for call in result.calls) > 100
    assert contents(root / "out") == contents(convert(root / "in", tmp_path / "plain", "--shards", 3))


def test_a_full_disk_is_found_before_any_data_is_written(root):
    (root / "small").mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs "$0"; "$@"; status=$?; ls -A "$0"; exit $status'
    words = PROGRAM, "convert", root / "in", root / "small/out", "--shards", "2"
    result = subprocess.run(
        [SUPPORT / "isolated", "sh", "-c", script, root / "small", *words], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (4, "")
    assert "cannot reserve" in result.stderr and "free some space" in result.stderr


def test_a_read_only_source_converts_and_a_finished_read_only_output_is_done(root):
    convert(root / "in", root / "in/done")
    script = 'mount --bind -o ro "$0" "$0"; "$1" convert "$0" "$2" && "$1" convert "$0" "$0/done"'
    words = [SUPPORT / "isolated", "sh", "-c", script, root / "in", PROGRAM, root / "out"]
    assert "already in" in subprocess.run(words, capture_output=True, text=True, check=True).stdout
    # The later manifest names the earlier output as a folder that was left behind.
    later, earlier = (contents(root / name) | {"reshard.json": None} for name in ("out", "in/done"))
    assert later == earlier


def test_a_quota_that_is_met_midway_keeps_the_work(root):
    words = "convert", root / "in", root / "out", "--threads", 1
    result = spoil(root, f"0 bytes {4 << 20} {errno.EDQUOT}", *words)
    assert result.status == 4 and "quota exceeded" in result.stderr and "the same command resumes" in result.stderr
    assert report(*words)["bytes"]["resumed"] > 0


def test_nothing_is_journalled_after_a_sync_has_failed(root):
    words = "convert", root / "in", root / "out", "--threads", 1
    assert spoil(root, f"0 fsync 1 {errno.EIO}", *words).status == 4
    assert report(*words)["bytes"]["resumed"] == 0


def test_a_file_system_without_locks_is_guarded_by_a_lease(root):
    result = spoil(root, f"0 flock 1 {errno.ENOSYS}", "convert", root / "in", root / "out")
    assert result.status == 0 and any("/lease-" in call.path for call in result.calls)


def test_reading_back_finds_a_bit_that_the_disk_has_flipped(root):
    result = spoil(root, f"0 bytes {2 << 20} flip", "convert", root / "in", root / "out", "--verify")
    assert result.status == 4 and "reads back with" in result.stderr
    assert [path.name for path in root.iterdir()] == ["in"]


@pytest.mark.parametrize("change", ["rewritten", "cut", "deleted", "replaced"])
def test_a_source_that_changes_during_the_run_is_refused(change, tmp_path):
    source = sample(tmp_path / "in", "12M", "safetensors")
    (source / "reshard.json").unlink()  # Then no checksum can tell.
    path = source / "optimizer.safetensors"
    with start(
        "convert", source, tmp_path / "out", "--threads", 1, wrapper=under_shim(tmp_path, "0 bytes 9999 freeze")
    ) as job:
        os.waitpid(job.pid, os.WUNTRACED)
        if change in ("deleted", "replaced"):
            data = path.read_bytes()
            path.unlink()
            if change == "replaced":
                path.write_bytes(data[:-1] + b"x")
        else:
            flip_bit(path) if change == "rewritten" else os.truncate(path, 5000)
        job.send_signal(signal.SIGCONT)
        stderr = job.communicate(timeout=60)[1]
    if change == "deleted" and job.returncode == 0:  # It was open already, so all of it could be read.
        run("verify", sample(tmp_path / "again", "12M", "safetensors"), tmp_path / "out")
        return
    assert job.returncode == 3 and str(path) in stderr and "during the run" in stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_destination_inside_the_source_leaves_the_source_as_it_was(root, tmp_path):
    before = contents(root / "in")
    for _ in range(2):
        convert(root / "in", root / "in/smaller", "--shards", 1)
    assert contents(root / "in").items() >= before.items()
    assert "belongs to the source" in refusal(root / "in", root / "in", "--shards", 2, "--overwrite", status=2)


@pytest.mark.parametrize("ranks", [None, 3])
def test_sequential_writes_each_file_once_from_front_to_back_on_one_rank(ranks, root, tmp_path):
    words = "convert", root / "in", root / "out", "--to", "torch", "--sequential", "--threads", 3
    result = spoil(root, "", *words, "--transport", "mpi", ranks=ranks)
    for name in ("model.pt", "optimizer.pt"):
        calls = [call for call in result.calls if call.path.endswith(f"new/{name}") and call.name != "remove"]
        writes = [call for call in calls if call.name == "written"]
        assert [call.offset for call in writes] == [sum(c.size for c in writes[:i]) for i in range(len(writes))]
        assert len({call.rank for call in writes}) == 1
        assert [call.name for call in calls if call.name in ("open", "fallocate", "preadv")] == ["open"]
    assert contents(root / "out") == contents(convert(root / "in", tmp_path / "plain", "--to", "torch"))


@pytest.mark.parametrize(
    ("fault", "ranks", "named"),
    [
        ("0 bytes 99999 hang", None, "{file}: rank 0"),
        ("2 bytes 99999 hang", 3, "{file}: rank 2"),
        ("1 bytes 99999 freeze", 3, "no answer from rank 1"),
    ],
)
def test_a_stall_ends_the_run_and_names_its_cause(root, fault, ranks, named):
    result = spoil(root, fault, "convert", root / "in", root / "out", "--stall-timeout", 2, "--quiet", ranks=ranks)
    # Which file meets the fault depends on the threads.
    named = named.format(file=next(call.path for call in result.calls if call.name == "FAULT").split("/")[-1])
    assert result.status == 4 and named in result.stderr and len(result.stderr.splitlines()) == 1, result.stderr
    run("convert", root / "in", root / "out")
