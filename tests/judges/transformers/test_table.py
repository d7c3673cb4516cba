"""The table of architectures is what its script makes."""

import subprocess

from program import ROOT, contents


def test_it_is_made_again_byte_for_byte(tmp_path):
    subprocess.run([ROOT / "scripts/make-architectures", "--into", tmp_path], check=True)
    made, kept = contents(tmp_path), contents(ROOT / "src/family/architectures")
    assert [name for name in sorted(made.keys() | kept.keys()) if made.get(name) != kept.get(name)] == []
