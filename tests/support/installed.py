"""For the tests of packages."""

import subprocess

from cases import case
from program import convert


def call(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_reshards(program, folder):
    stored = case("xla-fsdp/torchacc-flat-adamw-w4")
    said = call("mpirun", "-n", 2, program, "convert", stored.copy_to(folder / "in"), "w3", "--shards", 3, cwd=folder)
    assert "(3 shards)" in said and "by 2 ranks" in said
    stored.assert_export(convert(folder / "w3", folder / "export"))
