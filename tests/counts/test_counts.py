"""What makes it fast, held by counts and never by times."""

import collections
import json
import os
import struct
import subprocess

import pytest
from faults import spoil
from program import PLUGINS, ROOT, command_for, contents, convert, flip_bit, refusal, report, run, sample

MIB = 2**20


def calls_of(root, *words, **how):
    outcome = spoil(root, "", "convert", root / "in", root / "out", "--no-sync", *words, **how)
    assert outcome.status == 0, outcome.stderr
    return outcome.calls


@pytest.mark.parametrize("format", ["xla-fsdp", "deepspeed", "dcp", "olmo-legacy"])
@pytest.mark.parametrize("words", [("--shards", 3), ("--to", "torch")], ids=["reshard", "consolidate"])
def test_each_byte_is_read_once_and_written_once(format, words, tmp_path):
    source = sample(tmp_path / "in", "48M", format, 4)
    done = report("convert", source, tmp_path / "out", "--no-sync", *words)
    assert done["bytes"]["read"] <= 1.01 * sum(path.stat().st_size for path in source.rglob("*.*"))
    assert done["bytes"]["written"] == sum(file["size"] for file in done["files"])
    assert list(done["phases"]) == ["open", "lay_out", "prepare", "move", "check", "sync", "publish"]


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_rank_opens_each_file_once_and_makes_long_requests(ranks, tmp_path):
    root = tmp_path / "root"
    sample(root / "in", "96M", "deepspeed", 8)
    calls = calls_of(root, "--shards", 6, "--threads", 1, ranks=ranks)
    opens = collections.Counter((call.rank, call.path) for call in calls if call.name == "open" and "/in/" in call.path)
    names = collections.Counter(call.name for call in calls)
    assert max(opens.values()) == 1
    assert names["pwrite"] <= 96 + 60 and names["preadv"] <= 96 + 600


@pytest.mark.parametrize(
    ("format", "memory", "most"), [("torch", "22M", 1.1), ("xla-fsdp", "22M", 1.1), ("xla-fsdp", "8M", 6)]
)
def test_a_transposed_matrix_is_read_once_if_it_fits_and_otherwise_once_for_each_band(format, memory, most, tmp_path):
    source = sample(tmp_path / "in", "120M", format, 8, "--only", "model", "--layers", 7)
    words = "--rules", ROOT / "bench/sources/transpose.json", "--memory", memory, "--threads", 1
    assert report("convert", source, tmp_path / "out", "--no-sync", *words)["bytes"]["read"] <= most * 120 * MIB


COLUMNS = "--rules", ROOT / "bench/sources/columns.json"


@pytest.mark.parametrize(("format", "ranks"), [("torch", None), ("torch", 3), ("dcp", None), ("deepspeed", None)])
def test_cutting_columns_reads_each_row_once_in_long_reads(format, ranks, tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "96M", format, 2, "--layers", 2)
    words = "--to", "per-rank", "--tp", 8, *COLUMNS, "--threads", 2
    done = report("convert", source, tmp_path / "shared", "--no-sync", *words, ranks=ranks)
    assert done["bytes"]["read"] <= 1.25 * 96 * MIB
    assert sum(call.name == "preadv" for call in calls_of(root, *words, ranks=ranks)) <= 96 * 8
    assert contents(root / "out") == contents(convert(source, tmp_path / "in-turn", *words, "--sequential"))


@pytest.mark.parametrize(("parts", "tp", "threads"), [([2, 1, 1], 16, 2), ([1], 64, 2), ([1], 8, 16)])
def test_columns_are_shared_by_fused_parts_many_files_and_many_threads(parts, tp, threads, tmp_path):
    source = sample(tmp_path / "in", "160M", "safetensors", None, "--only", "model", "--layers", 1)
    rules = [{"match": "*.weight", "split": 1, "parts": parts}, {"match": "*", "split": 0}]
    (tmp_path / "rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
    words = "--to", "per-rank", "--tp", tp, "--rules", tmp_path / "rules.json", "--threads", threads
    assert report("convert", source, tmp_path / "out", "--no-sync", *words)["bytes"]["read"] <= 1.25 * 160 * MIB
    run("verify", source, tmp_path / "out", "--rules", tmp_path / "rules.json")


def test_columns_are_shared_although_the_first_file_has_more_than_the_others(tmp_path):
    source = sample(tmp_path / "in", "96M", "torch", None, "--only", "model", "--layers", 9)
    rules = [{"match": "embed.*", "split": "first"}, {"match": "*.weight", "split": 1}, {"match": "*", "split": 0}]
    (tmp_path / "rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
    words = "--to", "per-rank", "--tp", 7, "--rules", tmp_path / "rules.json", "--threads", 2
    assert report("convert", source, tmp_path / "out", "--no-sync", *words)["bytes"]["read"] <= 1.25 * 96 * MIB
    run("verify", source, tmp_path / "out", "--rules", tmp_path / "rules.json")


@pytest.mark.parametrize("position", [0.1, 0.5, 0.9])
def test_damage_in_rows_that_are_shared_is_refused(position, tmp_path):
    source = sample(tmp_path / "in", "40M", "torch", None, "--only", "model", "--layers", 1)
    flip_bit(source / "model.pt", int(40 * MIB * position))
    assert "CRC" in refusal(source, tmp_path / "out", "--to", "per-rank", "--tp", 8, *COLUMNS)


def test_a_run_that_cuts_columns_resumes_on_other_ranks(tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "90M", "torch", None, "--layers", 2)
    words = "--to", "per-rank", "--tp", 4, *COLUMNS
    assert spoil(root, f"0 bytes {50 * MIB} kill", "convert", source, root / "out", *words).struck
    assert report("convert", source, root / "out", *words, ranks=3)["bytes"]["resumed"] > 0
    assert contents(root / "out") == contents(convert(source, tmp_path / "in-turn", *words, "--sequential"))


def test_small_tensors_share_their_reads(tmp_path):
    root = tmp_path / "root"
    sample(root / "in", "8M", "safetensors", None, "--only", "model", "--layers", 2000)
    assert sum(call.name == "preadv" for call in calls_of(root, "--to", "torch")) < 50


def test_opening_dcp_takes_at_most_two_reads_for_each_chunk_and_listing_it_none(tmp_path):
    root = tmp_path / "root"
    tensors = report("inspect", sample(root / "in", "64M", "dcp", 2, "--only", "model", "--layers", 40))["tensors"]

    def reads(*words):
        return sum(call.name.startswith("pread") for call in spoil(root, "", *words, root / "in").calls)

    assert len(tensors) <= reads("plan", "--json") <= 2 * (2 * len(tensors))
    assert reads("inspect") <= 20 and reads("plan") <= 20


def test_a_listing_of_dcp_still_refuses_a_file_that_was_not_written_to_its_end(tmp_path):
    source = sample(tmp_path / "in", "2M", "dcp", 3, "--only", "model", "--layers", 10)
    data = (source / "__1_0.distcp").read_bytes()
    for damaged in (data[:-100], data[:-2000] + bytes(2000)):
        (source / "__1_0.distcp").write_bytes(damaged)
        assert "__1_0.distcp" in run("inspect", source, status=3).stderr


def test_blocks_are_aligned_to_the_stripe_and_a_run_resumes_with_another(tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "90M", "xla-fsdp", 2)
    calls = calls_of(root, "--block-size", "4M", ranks=3)
    writes = [call for call in calls if call.name == "pwrite" and call.path.endswith(".safetensors")]
    assert all(call.offset % (4 * MIB) == 0 for call in writes) and len(writes) <= 25
    for first, second in (("1M", "4M"), ("4M", "3M")):
        words = "convert", source, root / first, "--to", "torch", "--block-size"
        assert spoil(root, f"0 bytes {50 * MIB} kill", *words, first, "--bwlimit", "200M").struck
        assert report(*words, second, ranks=2)["bytes"]["resumed"] > 0
        assert contents(root / first) == contents(convert(source, tmp_path / "alone", "--to", "torch"))


def plain_layout(stripe):
    return struct.pack("<II16xIHH", 0x0BD10BD0, 1, stripe, 8, 0)


PROGRESSIVE = (
    struct.pack("<IIIHH16x", 0x0BD60BD0, 192, 0, 0, 2)
    + b"".join(struct.pack("<IIQQII16x", 0, 0, 0, 0, offset, 32) for offset in (128, 160))
    + plain_layout(MIB)
    + plain_layout(8 * MIB)
)
LUSTRE, GPFS = "0bd00bd0", "47504653"


@pytest.mark.parametrize(
    ("magic", "layout", "words", "block_mib"),
    [
        (LUSTRE, plain_layout(4 * MIB), (), 4),
        (LUSTRE, PROGRESSIVE, (), 8),
        (LUSTRE, PROGRESSIVE[:100], (), 1),
        (LUSTRE, plain_layout(4 * MIB), ("--block-size", "2M"), 2),
        (GPFS, b"", (), 16),
        (GPFS, b"", ("--memory", "16M"), 1),
    ],
    ids=["plain", "progressive", "cut short", "given", "gpfs", "little memory"],
)
def test_the_stripe_that_a_stand_in_tells_becomes_the_block(magic, layout, words, block_mib, tmp_path):
    root = tmp_path / "root"
    source = sample(root / "in", "70M", "xla-fsdp", 2, "--only", "model")
    (tmp_path / "layout").write_bytes(layout)
    told = {"STRIPES_MAGIC": magic, "STRIPES_BLOCK": str(16 * MIB), "STRIPES_LAYOUT": str(tmp_path / "layout")}
    calls = calls_of(root, *words, ranks=2, shims=("fault", "stripe"), **told)
    offsets = [call.offset for call in calls if call.name == "pwrite" and call.path.endswith(".safetensors")]
    assert sorted(offsets) == list(range(0, max(offsets) + 1, block_mib * MIB))
    assert contents(root / "out") == contents(convert(source, tmp_path / "plain"))


def allocations_and_peak(source, destination):
    command = command_for(("convert", source, destination, "--no-sync", "--quiet", "--to", "torch", "--threads", 2))
    counted = ["/usr/bin/time", "--format=%M", "env", f"LD_PRELOAD={PLUGINS}/liballocation_shim.so", *command]
    return map(int, subprocess.run(counted, capture_output=True, text=True, check=True).stderr.split())


def test_ten_times_the_bytes_take_no_more_memory_and_few_allocations(tmp_path):
    (few, low), (many, high) = (
        allocations_and_peak(sample(tmp_path / size, size, "dcp", 4, "--layers", 2), tmp_path / f"{size}-out")
        for size in ("30M", "300M")
    )
    assert 0 < many - few <= 30 * 270, "allocations for each further block"
    assert high - low <= 2048 and high <= 64 * 1024, "KiB"


def cached_bytes(folder):
    listing = subprocess.run(
        ["fincore", "--bytes", "--noheadings", "--output=RES", *folder.iterdir()], capture_output=True
    )
    return sum(map(int, listing.stdout.split()))


def test_the_page_cache_is_left_as_it_was_found(tmp_path):
    source = sample(tmp_path / "in", "96M", "xla-fsdp", 2)
    os.sync()
    report("convert", source, tmp_path / "warm")
    assert cached_bytes(source) > 90 * MIB
    for path in source.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(source) > 90 * MIB:
        pytest.skip("the temporary folder lies in memory")
    report("convert", source, tmp_path / "cold")
    assert all(cached_bytes(tmp_path / name) < 10 * MIB for name in ("in", "warm", "cold"))
