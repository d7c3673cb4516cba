"""Run folders: their steps, their pointers, and batches over them."""

import json
import os
import shutil
import signal
import sys

import pytest
from cases import case
from program import contents, convert, flip_bit, report, run, sample, start, wait_until

STEPS = list(range(100, 700, 100))


def save(folder, step):
    """A step as a trainer leaves it, with no manifest to vouch for it."""
    path = sample(folder / f"step{step}", f"{step}K", "xla-fsdp", 2)
    (path / "reshard.json").unlink()
    return path


@pytest.fixture
def saved(tmp_path):
    for step in STEPS:
        save(tmp_path / "run", step)
    return tmp_path / "run"


def complete(folder):
    return [step["step"] for step in report("inspect", folder)["steps"] if step["complete"]]


def batch(folder, *words, **how):
    result = report("batch", folder, folder.parent / "evals/step{step}", "--no-sync", *words, **how)
    return {step["step"]: step["state"] for step in result["steps"]}


def test_inspect_lists_the_steps_and_what_is_wrong_with_them(saved):
    (saved / "step200/rank-1-of-2-model.pth").unlink()
    (saved / "logs").mkdir()
    (saved / "tmp-checkpoint-900").mkdir()
    assert complete(saved) == [100, 300, 400, 500, 600]
    assert "incomplete: step200: expected 2 shards" in run("inspect", saved).stdout


@pytest.mark.parametrize("lack", ["a shard", "the end of a file", "the optimizer", "the pointer"])
def test_a_half_written_step_is_never_taken(saved, lack, tmp_path):
    path = saved / "step600/rank-1-of-2-optimizer.pth"
    if lack == "the end of a file":
        path.write_bytes(path.read_bytes()[:-99])
    elif lack == "the pointer":
        (saved / "latest").symlink_to("step500")
    else:
        for gone in [path] if lack == "a shard" else path.parent.glob("*optimizer*"):
            gone.unlink()
    run("verify", saved, saved / "step500", "--step", "newest-complete")
    assert batch(saved, "--since", 500) == {500: "written", 600: "waiting"}


def test_step_picks_one_or_says_which_there_are(saved, tmp_path):
    run("verify", saved, saved / "step300", "--step", 300)
    assert "'step600', 'step500'" in run("inspect", saved, "--step", 250, status=3).stderr
    assert "the newest complete step is step600" in run("convert", saved, tmp_path / "out").stderr


def test_composers_steps_lie_side_by_side(tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    for batches in (3, 20):
        for rank, path in enumerate(sorted(case("composer/tar_zero2_ws2").input.rglob("ep*.tar"))):
            shutil.copyfile(path, folder / f"ep0-ba{batches}-rank{rank}.pt.tar")
    assert complete(folder) == [3, 20]
    case("composer/tar_zero2_ws2").assert_export(convert(folder, tmp_path / "out", "--step", 20))


def test_batch_skips_what_is_done_and_goes_on_past_a_bad_step(saved, tmp_path):
    assert batch(saved, "--every", 200, "--since", 300) == {400: "written", 600: "written"}
    flip_bit(saved / "step200/rank-0-of-2-model.pth")
    (saved / "step300/rank-0-of-2-model.pth").unlink()
    states = {100: "written", 200: "failed", 300: "failed", 400: "skipped", 500: "written", 600: "skipped"}
    assert batch(saved, status=3, ranks=2) == states
    result = run("batch", saved, tmp_path / "evals/step{step}", "--quiet", status=3)
    assert result.stdout == "0 written, 4 skipped, 0 waiting, 2 failed (200, 300)\n"
    assert "CRC" in result.stderr
    run("verify", saved / "step500", tmp_path / "evals/step500")


@pytest.mark.parametrize("more", [[], ["--every", 100]])
def test_the_tasks_divide_the_steps_even_while_old_ones_are_deleted(saved, more):
    first = batch(saved, "--task", "0/2", *more)
    shutil.rmtree(saved / f"step{min(first)}")
    second = batch(saved, "--task", "1/2", *more)
    assert sorted([*first, *second]) == STEPS
    assert 2 <= len(first) <= 4


def test_exec_gets_names_as_arguments_and_runs_until_it_has_succeeded_once(saved, tmp_path):
    script = tmp_path / "note it.py"
    script.write_text("import json, sys; open(sys.argv[1], 'a').write(json.dumps(sys.argv[2:]) + '\\n')")
    pattern = tmp_path / "$(touch pwned); {{src}} {step}"

    def go(log, **how):
        command = f"{sys.executable} '{script}' {log} {{dst}} at={{step}}"
        return run("batch", saved, pattern, "--since", 600, "--exec", command, cwd=tmp_path, **how)

    assert "exited with 1" in go(tmp_path / "no/log", status=3).stderr
    go(tmp_path / "log", ranks=2)
    go(tmp_path / "log")
    assert json.loads((tmp_path / "log").read_text()) == [str(tmp_path / "$(touch pwned); {src} 600"), "at=600"]
    assert not (tmp_path / "pwned").exists() and not list(tmp_path.glob(".*"))


def test_watch_takes_steps_as_they_become_whole(tmp_path):
    folder, spare = tmp_path / "run", save(tmp_path / "spare", 200)
    words = "--watch", "--interval", 0.1, "--settle", 0, "--until", 200
    with start("batch", folder, tmp_path / "evals/{step}", *words) as watcher:
        save(tmp_path / "spare", 100).rename(folder.mkdir() or folder / "step100")
        wait_until((tmp_path / "evals/100").exists)
        (folder / "step200").mkdir()
        for path in sorted(spare.iterdir(), key=lambda path: ("optimizer" in path.name, path.name)):
            assert not (tmp_path / "evals/200").exists()
            os.link(path, folder / "step200" / path.name)
            if path.name == "rank-1-of-2-model.pth":
                wait_until(lambda: "no optimizer yet" in watcher.stderr.readline())
        assert watcher.wait(60) == 0
    run("verify", spare, tmp_path / "evals/200")


def test_watch_waits_for_a_fresh_step_to_settle_and_stops_on_a_signal(saved, tmp_path):
    with start("batch", saved, tmp_path / "evals/{step}", "--watch", "--since", 600, "--settle", 600) as watcher:
        assert "only just been written" in watcher.stderr.readline()
        watcher.send_signal(signal.SIGTERM)
        assert watcher.wait(60) == 75
    assert not (tmp_path / "evals").exists()


def test_latest_moves_forward_and_back_only_when_allowed(saved, tmp_path):
    def publish(step, *more, **how):
        return run("convert", saved / f"step{step}", tmp_path / f"out/step{step}", "--latest", *more, **how)

    publish(200)
    publish(300)
    assert "--allow-rewind" in publish(100, status=2).stderr
    assert (os.readlink(tmp_path / "out/latest"), (tmp_path / "out/step100").exists()) == ("step300", False)
    publish(200, "--allow-rewind")
    run("verify", saved / "step200", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["latest", "step200", "step300"]


def test_deepspeeds_latest_is_made_for_a_new_run_and_moved_only_on_request(tmp_path):
    def add(tag, *more, **how):
        run("sample", tmp_path, "--size", "9K", "--to", "deepspeed", "--tag", tag, *more, **how)
        return (tmp_path / "latest").read_text()

    assert [add("global_step5"), add("global_step7"), add("global_step7", "--latest")] == [
        f"global_step{n}" for n in "557"
    ]
    assert add("global_step6", "--latest", status=2) == "global_step7"


def test_composers_pointers_are_those_of_the_new_world_size(tmp_path):
    source = case("composer/tar_zero2_ws2").copy_to(tmp_path / "in")
    folder = tmp_path / "run"
    folder.mkdir()
    for rank in range(4):
        (folder / f"ep0-ba1-rank{rank}.pt.tar").write_text("older")
        (folder / f"latest-rank{rank}.pt.tar").symlink_to(f"ep0-ba1-rank{rank}.pt.tar")
    convert(source, folder, "--shards", 3, "--latest")
    assert len(list(folder.glob("latest*"))) == 3 and len(list(folder.glob("ep0-ba1-*"))) == 4
    # A reader that comes while the pointers move goes by rank 0's, which moves last.
    (folder / "latest-rank2.pt.tar").unlink()
    (folder / "latest-rank2.pt.tar").symlink_to("ep0-ba1-rank2.pt.tar")
    case("composer/tar_zero2_ws2").assert_export(convert(folder, tmp_path / "out"))


def test_copy_keeps_a_run_with_its_links_and_adds_only_what_is_new(saved, tmp_path):
    (saved / "latest").symlink_to(saved / "step600")
    run("copy", saved, tmp_path / "copy")
    assert (contents(tmp_path / "copy"), os.readlink(tmp_path / "copy/latest")) == (contents(saved), "step600")
    size = sum(path.stat().st_size for path in save(saved, 700).iterdir())
    (saved / "latest").unlink()
    (saved / "latest").symlink_to("step700")
    assert report("copy", saved, tmp_path / "copy", "--latest", ranks=2)["bytes"]["written"] == size
    assert os.readlink(tmp_path / "copy/latest") == "step700"
    flip_bit(tmp_path / "copy/step100/rank-0-of-2-model.pth")
    assert "step100/rank-0-of-2-model.pth" in run("copy", saved, tmp_path / "copy", status=2).stderr
    run("copy", saved, tmp_path / "copy", "--overwrite")
    assert contents(tmp_path / "copy") == contents(saved)


def test_copy_checks_the_files_against_their_manifest(tmp_path):
    source = sample(tmp_path / "in", "3M", "safetensors")
    flip_bit(source / "model.safetensors")
    assert "CRC" in run("copy", source, tmp_path / "copy", status=3).stderr
    assert not (tmp_path / "copy").exists()


def test_a_newer_step_that_is_broken_is_named_and_so_is_the_way_around_it(saved):
    (saved / "step600/rank-1-of-2-model.pth").unlink()
    result = run("verify", saved)
    assert "'step600' is passed over" in result.stdout + result.stderr
    (saved / "latest").symlink_to("step600")
    assert "--step newest-complete" in run("verify", saved, status=3).stderr
    assert "--step" not in run("verify", saved / "step600", status=3).stderr
