"""SIGKILL at seeded points. The program is real; the moment is chosen by counting its calls."""

import json
import random
import shutil

import pytest
from faults import spoil
from program import contents, convert, report, sample


def visible(folder):
    return {name: data for name, data in contents(folder).items() if ".reshard-partial" not in name}


@pytest.mark.parametrize(("ranks", "points"), [(None, 100), (3, 50)])
@pytest.mark.parametrize("replaces", [False, True])
def test_after_a_kill_the_destination_is_whole_or_absent_and_the_rerun_is_identical(ranks, points, replaces, tmp_path):
    root = tmp_path / "root"
    source, out = sample(root / "in", "9M", "xla-fsdp", 2), root / "outs/out"
    before = contents(source)
    words = "convert", source, out, "--to", "dcp", "--shards", 2, "--threads", 2, *(["--overwrite"] * replaces)
    old = sample(tmp_path / "old", "50K", "dcp", 3)

    def reset():
        shutil.rmtree(out.parent, ignore_errors=True)
        shutil.copytree(old, out) if replaces else out.parent.mkdir()

    reset()
    clean = spoil(root, "", *words, ranks=ranks)
    expected = contents(out.parent)
    every = [(rank, n) for rank in range(ranks or 1) for n in range(1, clean.count(rank) + 1)]
    chance, struck, resumed = random.Random(7), 0, 0
    for rank, number in chance.sample(every, len(every)):
        reset()
        mode = ["--transport", chance.choice(["direct", "mpi"])]
        if not spoil(root, f"{rank} any {number} kill", *words, *mode, ranks=ranks).struck:
            continue
        found = visible(out)
        if not replaces:
            assert not out.exists() or found == contents(out) == {k[4:]: v for k, v in expected.items() if k != "out"}
        elif ".metadata" in found:  # The loader takes a folder with this marker for whole.
            whole = [{k[4:]: v for k, v in expected.items() if k != "out"}, contents(old)]
            assert any(found | {"reshard.json": one["reshard.json"]} == one for one in whole), (rank, number)
        resumed += report(*words, ranks=chance.choice([None, None, None, 2]))["bytes"]["resumed"] > 0
        assert contents(out.parent) == expected, (rank, number)
        if (struck := struck + 1) == points:
            break
    assert struck == points and resumed >= 5
    assert contents(source) == before


@pytest.mark.parametrize(("ranks", "then"), [(None, None), (None, 3), (3, 3), (3, 2)])
@pytest.mark.parametrize("transport", ["direct", "mpi"])
def test_a_run_killed_at_80_percent_redoes_at_most_30(ranks, then, transport, tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "192M", "xla-fsdp", 4, "--largest", "48M")
    words = "convert", source, root / "out", "--shards", 3, "--transport", transport, "--threads", 2
    total = report("plan", *words[1:2], *words[3:])["bytes"]["written"]
    # The rate keeps the ranks abreast, so that all are near 80% when one is.
    killed = spoil(root, f"0 bytes {total * 4 // 5 // (ranks or 1)} kill", *words, "--bwlimit", "100M", ranks=ranks)
    assert killed.struck and not (root / "out").exists()
    redone = report(*words, ranks=then)["bytes"]
    slack = 0.8 * total - killed.written()  # What the other ranks were behind.
    assert redone["written"] - slack <= 0.3 * total and redone["read"] - slack <= 0.3 * total
    assert redone["written"] + redone["resumed"] == total
    assert contents(root / "out") == contents(convert(source, tmp_path / "alone", "--shards", 3))


def test_the_journal_claims_only_bytes_that_were_synced_before_it_was_written(tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "40M", "xla-fsdp", 2)
    killed = spoil(root, "0 rename 1 kill", "convert", source, root / "out", "--shards", 3, "--threads", 3)
    (staging,) = root.glob(".out.reshard-partial/run-*")
    files = json.loads((staging / "journal/head").read_text().splitlines()[0])["files"]
    written, syncing, durable, claims = set(), {}, set(), 0
    for call in killed.calls:
        if call.name == "written":
            written.add((call.path, call.offset))
        elif call.name == "fsync":
            syncing[call.path] = {block for block in written if block[0] == call.path}
        elif call.name == "synced":
            durable |= syncing[call.path]
        elif call.name == "open" and "/journal/" in call.path and not call.path.endswith("head"):
            with open(call.path) as entry:
                for number, _, done, *_ in json.loads(entry.readline())["files"]:
                    path = str(staging / "new" / files[number][0])
                    blocks = {(path, at) for begin, size in done for at in range(begin, begin + size, 2**20)}
                    assert blocks <= durable
                    claims += len(blocks)
    assert claims > 30
    assert {block for block in written if "/new/" in block[0]} <= durable, "a file was published before it was synced"
