"""Writes each fuzz target's first inputs into FOLDER/TARGET, from the checkpoints of tests/data."""

import hashlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import h5py

DATA = Path(__file__).parents[1] / "data"
LARGEST = 48_000
TEXTS = [
    b'{"version":1,"source":"a","options":"b","layout":"c","mark":"d","ready":true,"files":[["a.pt",9,""]]}',
    b'{"version":1,"files":[[0,7,[[0,4]],[[0,1,4]],[[4,8,3,[[0,6,6,4]]]],[[0,"e"]]]],"readings":[[0,1,0,4]]}',
    b"[profile a]\nregion = b\ns3 =\n  endpoint_url = c\n",
    b"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken><Contents>"
    b"<Key>a%20b</Key><Size>1</Size><LastModified>2031-05-04T12:00:00.5Z</LastModified></Contents></ListBucketResult>",
    b"2031-05-04T12:00:00+01:00",
    b"1.5GiB",
    *(path.read_bytes() for path in (DATA.parents[1] / "src/family/sets").iterdir()),
]


def from_test_data():
    for path in sorted(path for path in DATA.rglob("*") if path.is_file()):
        data = path.read_bytes()
        if path.suffix == ".safetensors":
            yield "safetensors", data
        elif path.name == ".zarray":
            yield "text", data
        elif data.startswith(b"\x0c\xdb") and int.from_bytes(data[4:12], "little") == len(data):
            yield "ocdbt", data
        elif path.name == ".metadata":
            yield from (("pickle", data), ("pickle-scan", data))
        elif path.suffix in (".pt", ".pth", ".bin", ".ckpt"):
            yield "torch-archive", data
            if data.startswith(b"PK"):
                with zipfile.ZipFile(path) as archive:
                    tree = archive.read(archive.namelist()[0].split("/")[0] + "/data.pkl")
                yield from (("pickle", tree), ("pickle-scan", tree))


def from_outputs(program):
    with tempfile.TemporaryDirectory() as folder:
        for source in ("hf/safetensors-tied-bf16", "deepspeed/z2-bf16-w4"):
            out = Path(folder, source)
            subprocess.run([program, "convert", DATA / source / "input", out, "--quiet", "--no-sync"], check=True)
            yield "text", (out / "reshard.json").read_bytes()
            yield "text", subprocess.run([program, "digest", out], check=True, capture_output=True).stdout
            subprocess.run([program, "convert", out, out / "h5", "--to", "hdf5", "--quiet", "--no-sync"], check=True)
            with h5py.File(out / "h5/checkpoint.h5") as file:
                yield "hdf5-description", file["description"][:].tobytes()


OCDBT_BODIES = [
    b"\0\1\3\0d/a\2\1\3\1a/00\2\x09\0\1\0\4xy",
    b"\1\1\3\0d/a\1\2\1a/\0\0\x20\1\1\1",
    bytes(16) + b"\0\1\1\4\0\1\3\0d/a\1\1\0\0\0\x20\1\1\1",
]


def main(folder, program):
    bodies = (("ocdbt", body) for body in OCDBT_BODIES)
    for target, data in [*from_test_data(), *bodies, *from_outputs(program), *(("text", text) for text in TEXTS)]:
        if len(data) <= LARGEST:
            Path(folder, target).mkdir(parents=True, exist_ok=True)
            Path(folder, target, hashlib.sha1(data).hexdigest()).write_bytes(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
