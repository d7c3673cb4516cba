"""The executor under ThreadSanitizer, which ends the program at a race. MPI's own library is not instrumented."""

import pytest
from computed import folder_with, in_mxfp4
from program import ROOT, contents, convert, report, run, sample


@pytest.fixture(autouse=True)
def _stop_at_a_race(monkeypatch):
    monkeypatch.setenv("TSAN_OPTIONS", "halt_on_error=1:ignore_noninstrumented_modules=1")


@pytest.mark.parametrize(
    "words",
    [
        ("--shards", 3),
        ("--to", "torch", "--verify"),
        ("--to", "dcp", "--sequential"),
        ("--only", "model", "--dtype", "bf16", "--rules", ROOT / "bench/sources/transpose.json"),
    ],
    ids=lambda words: " ".join(map(str, words[:3])),
)
@pytest.mark.parametrize(("ranks", "transport"), [(None, "direct"), (2, "mpi")])
def test_many_threads_write_what_one_does(words, ranks, transport, tmp_path):
    source = sample(tmp_path / "in", "20M", "xla-fsdp", 4, "--threads", 4)
    busy = "--threads", 4, "--transport", transport, "--stall-timeout", 100
    run("convert", source, tmp_path / "many", *words, *busy, ranks=ranks)
    assert contents(tmp_path / "many") == contents(convert(source, tmp_path / "one", *words, "--threads", 1))


def test_many_threads_verify(tmp_path):
    source = sample(tmp_path / "in", "20M", "deepspeed", 4)
    assert report("verify", source, convert(source, tmp_path / "out"), "--threads", 4)["ok"]


def test_many_threads_share_what_a_formula_holds(tmp_path):
    experts = dict(zip(("e_blocks", "e_scales"), in_mxfp4(3, 1024, 1111), strict=True))
    source = folder_with(tmp_path / "in", experts, {"quantization_config": {"quant_method": "mxfp4"}})
    many, one = (convert(source, tmp_path / str(n), "--dequantize", "--to", "torch", "--threads", n) for n in (4, 1))
    assert contents(many) == contents(one)
