"""Shared file systems and mounted buckets, as fuse_client.py models them. The judge `mounts` runs the real ones."""

import os
import signal
import subprocess
import sys

import pytest
from faults import spoil, under_shim
from nodes import SUPPORT
from program import PROGRAM, contents, convert, report, sample, start


class Store:
    def __init__(self, folder):
        self.folder, self.files = folder, folder / "store"
        for name in ("store", "n0", "n1"):
            (folder / name).mkdir()
        self.a, self.b = (sample(folder / name, size, "xla-fsdp", 2) for name, size in (("a", "6M"), ("b", "7M")))

    def command(self, quirks, script):
        """The script finds two clients at n0 and n1. `both` runs the program with rank 0 in n0 and rank 1 in n1."""
        mounts = [
            word
            for node in ("n0", "n1")
            for word in (sys.executable, SUPPORT / "fuse_client.py", self.files, self.folder / node, quirks)
        ]
        both = """both() { mpirun -q -n 2 bash -c 'cd "n$OMPI_COMM_WORLD_RANK" && exec "$0" "$@"' "$RESHARD" "$@"; }"""
        return [SUPPORT / "isolated", *mounts, "bash", "-ec", f"{both}\n{script}"]

    @property
    def how(self):
        variables = {"RESHARD": PROGRAM, "A": str(self.a), "B": str(self.b)}
        return {"cwd": self.folder, "env": os.environ | variables, "text": True, "stdin": subprocess.DEVNULL}

    def run(self, quirks, script, status=0):
        result = subprocess.run(self.command(quirks, script), capture_output=True, timeout=120, **self.how)
        assert result.returncode == status, result.stderr
        return result.stderr

    def assert_holds(self, **outputs):
        """These conversions, and no litter."""
        expected = self.folder / "expected"
        for name, source in outputs.items():
            convert(source, expected / name)
        assert contents(self.files) == (contents(expected) if outputs else {})


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.mark.parametrize("mover", ["n0", "n1"])
@pytest.mark.parametrize("more", ["", "--overwrite"])
def test_a_second_run_never_writes_into_an_output_that_was_renamed(store, mover, more):
    store.run("cached-names", f'both convert "$A" best; mv {mover}/best {mover}/old; both convert "$B" best {more}')
    store.assert_holds(old=store.a, best=store.b)


def test_nodes_write_under_parents_whose_absence_they_have_cached(store):
    store.run("cached-names", 'test ! -e n1/exports; both convert "$A" exports/run/step1')
    store.assert_holds(**{"exports/run/step1": store.a})


def test_a_source_is_what_its_name_means_now(store):
    script = 'both convert "$A" best; ls n1/best; mv n0/best n0/old; "$RESHARD" convert "$B" n0/best\n'
    store.run("cached-names", script + '"$RESHARD" verify "$B" n1/best')


@pytest.mark.parametrize("quirks", ["whole-files", "whole-files,no-folder-rename"])
def test_on_a_mounted_bucket_each_file_has_one_writer(store, quirks):
    said = store.run(quirks, 'both convert "$B" out; both convert "$A" out --overwrite; both convert "$B" other')
    assert "each file is written by one rank" in said
    store.assert_holds(out=store.a, other=store.b)


def test_a_mount_that_cannot_rename_is_refused_before_the_work(store):
    said = store.run("whole-files,no-rename", '"$RESHARD" convert "$A" n0/run/out --bwlimit 1K', status=4)
    assert "cannot rename" in said and "s3://" in said and len(said.splitlines()) == 1
    store.assert_holds()


def test_no_staging_folder_stays_where_open_files_cannot_be_removed(store):
    store.run("silly-rename", 'both convert "$A" step1 --latest; "$RESHARD" clean n0')
    assert os.readlink(store.files / "latest") == "step1"
    (store.files / "latest").unlink()
    store.assert_holds(step1=store.a)


def test_a_second_run_and_clean_are_kept_out_where_locks_hold_on_one_node_only(store):
    script = """
        "$RESHARD" convert "$A" n0/out --bwlimit 1K & first=$!
        until compgen -G 'store/.out*/run-*/new/*'; do sleep 0.05; done
        status=0; "$RESHARD" convert "$B" n1/out || status=$?
        "$RESHARD" clean n1 >cleaned
        kill -USR1 $first; wait $first || "$RESHARD" convert "$A" n1/out
        exit $status"""
    assert "another run is writing here" in store.run("none", script, status=4)
    assert "in use" in (store.folder / "cleaned").read_text()
    store.assert_holds(out=store.a)


def test_a_run_that_was_taken_for_dead_publishes_nothing(tmp_path):
    source = sample(tmp_path / "in", "6M", "xla-fsdp", 2)
    with start("convert", source, tmp_path / "out", wrapper=under_shim(tmp_path, f"0 bytes {2 << 20} freeze")) as job:
        os.waitpid(job.pid, os.WUNTRACED)
        (lease,) = tmp_path.glob(".out*/lease-*")
        lease.unlink()
        job.send_signal(signal.SIGCONT)
        assert job.wait(60) == 4 and "taken over" in job.stderr.read()
    assert not (tmp_path / "out").exists()


def test_the_lease_of_a_killed_run_in_another_container_costs_no_wait(tmp_path):
    """Its host name and process id tell nothing. A wait would show as many looks at the lease."""
    root = tmp_path / "root"
    words = "convert", sample(root / "in", "6M", "xla-fsdp", 2), root / "out"
    assert spoil(root, f"0 bytes {3 << 20} kill", *words).struck
    (lease,) = root.glob(".out*/lease-*")
    foreign = lease.rename(lease.with_name("lease-elsewhere-" + lease.name.split("-", 2)[2]))
    result = spoil(root, "", *words)
    assert result.status == 0 and sum(call.path == str(foreign) for call in result.calls) < 5


def interrupted(tmp_path):
    root = tmp_path / "root"
    words = "convert", sample(root / "in", "12M", "xla-fsdp", 2), root / "out", "--threads", 1
    assert spoil(root, f"0 bytes {8 << 20} kill", *words).struck
    return root, words


def test_a_destination_that_appears_after_a_kill_costs_no_work(tmp_path):
    root, words = interrupted(tmp_path)
    (root / "out").mkdir()
    (root / "out/convert.log").write_text("kept")
    assert report(*words)["bytes"]["resumed"] > 0
    assert contents(root / "out") == contents(convert(root / "in", tmp_path / "plain")) | {"convert.log": b"kept"}
    assert sorted(os.listdir(root)) == ["in", "out"]


def test_no_hidden_copy_stays_beside_an_output_that_has_come_by_another_way(tmp_path):
    root, words = interrupted(tmp_path)
    convert(root / "in", tmp_path / "plain").rename(root / "out")
    assert report(*words)["already_done"] and sorted(os.listdir(root)) == ["in", "out"]


@pytest.mark.parametrize("arrival", ["a log", "a checkpoint"])
def test_a_destination_that_appears_during_the_run_costs_no_work_and_loses_nothing(arrival, tmp_path):
    root = tmp_path / "root"
    words = "convert", sample(root / "in", "6M", "xla-fsdp", 2), root / "out"
    with start(*words, wrapper=under_shim(root, f"0 bytes {2 << 20} freeze")) as job:
        os.waitpid(job.pid, os.WUNTRACED)
        (root / "out").mkdir()
        name = "convert.log" if arrival == "a log" else "model.safetensors"
        (root / "out" / name).write_text("theirs")
        assert report(*words, "--overwrite", status=4)["error"]["kind"] == "busy"
        job.send_signal(signal.SIGCONT)
        assert job.wait(60) == (0 if arrival == "a log" else 2)
    assert (root / "out" / name).read_text() == "theirs"
    if arrival == "a checkpoint":
        assert report(*words, "--overwrite")["bytes"]["written"] == 0
    assert report("verify", root / "in", root / "out")["ok"] and sorted(os.listdir(root)) == ["in", "out"]


def test_mending_a_replacement_never_lands_on_a_file_that_has_come_since(tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "1M", "xla-fsdp", 2)
    old = contents(convert(source, root / "out"))
    assert spoil(root, "0 rename 3 kill", "convert", source, root / "out", "--to", "torch", "--overwrite").struck
    (root / "out/reshard.json").write_text("newer")
    assert "reshard.json" in report("clean", root, status=2)["error"]["path"]
    assert (root / "out/reshard.json").read_text() == "newer"
    (root / "out/reshard.json").unlink()
    report("clean", root)
    assert contents(root / "out") == old
