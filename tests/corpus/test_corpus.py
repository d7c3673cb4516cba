"""The whole corpus, where it is present."""

import os
from pathlib import Path

import pytest
from cases import cases
from program import ROOT, convert, report

CORPUS = Path(os.environ.get("RESHARD_CORPUS", ROOT.parent / "shared/corpus"))
READABLE = {row["name"] for row in report("formats")["formats"]}


@pytest.mark.parametrize("case", [c for c in cases(root=CORPUS) if c.folder.parent.name in READABLE], ids=str)
def test_every_case_gives_its_expected_tensors(case, tmp_path):
    case.assert_export(convert(case.copy_to(tmp_path / "in"), tmp_path / "out"))
