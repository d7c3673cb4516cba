"""Writes each fuzz target's first inputs into FOLDER/TARGET, from the checkpoints of tests/data."""

import hashlib
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
LARGEST = 48_000


def from_test_data():
    for path in sorted(path for path in DATA.rglob("*") if path.is_file()):
        data = path.read_bytes()
        if path.suffix == ".safetensors":
            yield "safetensors", data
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
            yield "manifest", (out / "reshard.json").read_bytes()


def main(folder, program):
    for target, data in [*from_test_data(), *from_outputs(program)]:
        if len(data) <= LARGEST:
            Path(folder, target).mkdir(parents=True, exist_ok=True)
            Path(folder, target, hashlib.sha1(data).hexdigest()).write_bytes(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
