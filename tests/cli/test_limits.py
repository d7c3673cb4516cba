"""Past a limit, a small file is refused at once. The caps on memory and processor time would end a run that is not."""

import gzip
import json
import resource
import struct
import zipfile

import pytest
from program import PROGRAM, refusal


def capped():
    if "sanitize" not in PROGRAM:  # AddressSanitizer reserves terabytes of addresses.
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60) if "sanitize" in PROGRAM else (10, 10))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, 2**30))


def state_with(value):
    return b"\x80\x02}X\x01\0\0\0a" + value + b"s."


BIG_TEXT = b"X" + struct.pack("<I", 2**20) + b"a" * 2**20
PICKLES = {
    "nested more than": state_with(b"]" * 100_000 + b"a" * 99_999 + b"2\x86"),
    "on its stack": b"N" * 5_000_000 + b".",
    "values on its stack": b"(" * 5_000_000 + b".",
    "stands for more than": state_with(b"N" + b"2\x86" * 80),
    "repeats its own values": BIG_TEXT + b"q\0" + b"h\0h\0\x93" * 100_000 + b".",
    "dict key": b"}q\0h\0\x85Ns.",
    "out of sequence": b"Nr\xff\xff\xff\x7f.",
    "goes on past": b"\x8e" + struct.pack("<Q", 2**62),
    "would unpack": b"N0" * 100_000_000 + b"N.",
}


@pytest.mark.parametrize("words", PICKLES)
def test_a_pickle(words, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", PICKLES[words])
    assert words in refusal(tmp_path / "model.pt", tmp_path / "out", "--threads", 2, preexec_fn=capped)


def entry(shape):
    return json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 4]}}).encode()


HEADERS = {
    "nested more than": b'{"w":' + b"[" * 100_000,
    "axes": entry([1] * 100_000),
    "64 bits": entry([2**40, 2**40]),
}


@pytest.mark.parametrize("words", [*HEADERS, "header"])
def test_a_safetensors_header(words, tmp_path):
    header = HEADERS.get(words, b"{}")
    (tmp_path / "model.safetensors").write_bytes(
        struct.pack("<Q", len(header) if words in HEADERS else 2**40) + header + bytes(4)
    )
    assert words in refusal(tmp_path / "model.safetensors", tmp_path / "out", "--threads", 2, preexec_fn=capped)


def test_a_compressed_stream_that_never_ends(tmp_path):
    (tmp_path / "ep0-ba1-rank0.pt.gz").write_bytes(gzip.compress(gzip.compress(bytes(2**26)) * 2000))
    assert "limit" in refusal(tmp_path / "ep0-ba1-rank0.pt.gz", tmp_path / "out", "--threads", 2, preexec_fn=capped)


def test_a_count_of_shards_that_no_job_has(tmp_path):
    for name in ("rank0.pt", "rank2000000000.pt"):
        (tmp_path / "in/model").mkdir(parents=True, exist_ok=True)
        (tmp_path / "in/model" / name).write_bytes(b"PK")
    (tmp_path / "in/metadata.yaml").write_text("world_size: 2000000001")
    refusal(tmp_path / "in", tmp_path / "out", "--threads", 2, preexec_fn=capped)
