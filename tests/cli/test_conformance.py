"""What holds for every format. One that is written joins by a row in rows.py, and any other by a case in tests/data."""

import json
import zlib

import pytest
from cases import DATA, case, cases
from program import contents, convert, flip_bit, manifest_of, refusal, report, run
from rows import ROWS

each_row = pytest.mark.parametrize("row", ROWS, ids=str)


def listed_files(folder):
    """With their names relative to the destination."""
    path = manifest_of(folder)
    files = json.loads(path.read_text())["files"]
    return [file | {"name": str((path.parent / file["name"]).relative_to(folder))} for file in files]


def largest_file(folder):
    """Of those with tensors. For a tiny tree, Orbax's descriptions are larger."""
    files = [file for file in listed_files(folder) if not file["name"].endswith(("_METADATA", "d/index"))]
    return folder / max(files, key=lambda file: file["size"])["name"]


def test_every_format_takes_part():
    for format in report("formats")["formats"]:
        if format["name"] == "maxtext":  # It changes the tensors' names, and its files are those of orbax.
            continue
        assert format["name"] in map(str, ROWS) if format["write"] else (DATA / format["name"]).is_dir()


@pytest.mark.parametrize("stored", cases(), ids=str)
def test_a_saved_checkpoint_gives_its_expected_tensors_and_stays_unchanged(stored, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    before = contents(tmp_path / "in")
    stored.assert_export(convert(source, tmp_path / "out"))
    assert contents(tmp_path / "in") == before


@each_row
def test_the_output_is_detected_and_keeps_every_value(row, tmp_path):
    written = row.write(tmp_path / "out")
    assert report("inspect", written)["format"] == row.format
    case(row.source).assert_export(convert(written, tmp_path / "back"))
    assert report("verify", row.copy_source(written), written)["ok"]


@each_row
def test_the_bytes_do_not_depend_on_the_run(row, tmp_path):
    alone = contents(row.write(tmp_path / "alone", "--threads", 1))
    assert contents(row.write(tmp_path / "mpi", "--transport", "mpi", "--memory", "16M", ranks=3)) == alone


@each_row
def test_the_manifest_has_the_size_and_crc_of_every_file(row, tmp_path):
    written = row.write(tmp_path / "out")
    files = {name: data for name, data in contents(written).items() if data is not False}
    del files[str(manifest_of(written).relative_to(written))]
    files = {name: data for name, data in files.items() if not name.startswith("latest")}
    assert {file["name"]: (file["size"], file["crc32"]) for file in listed_files(written)} == {
        name: (len(data), f"{zlib.crc32(data):08x}") for name, data in files.items()
    }
    assert str(tmp_path) not in manifest_of(written).read_text()


@each_row
def test_the_plan_foretells_the_files(row, tmp_path):
    written = row.write(tmp_path / "out")
    planned = report("plan", row.copy_source(written), "--to", row.format, *row.options)["files"]
    assert planned == [{"name": file["name"], "size": file["size"]} for file in listed_files(written)]


@each_row
def test_repeating_a_conversion_touches_nothing(row, tmp_path):
    path = largest_file(row.write(tmp_path / "out"))
    before = path.stat()
    row.write(tmp_path / "out")
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@each_row
@pytest.mark.parametrize("fault", ["missing", "cut", "empty"])
def test_a_lost_or_cut_file_is_refused(row, fault, tmp_path):
    path = largest_file(row.write(tmp_path / "out"))
    if fault == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: -100 if fault == "cut" else 0])
    assert str(tmp_path / "out") in refusal(tmp_path / "out", tmp_path / "back")


@each_row
def test_a_flipped_bit_fails_verify(row, tmp_path):
    path = largest_file(row.write(tmp_path / "out"))
    run("verify", tmp_path / "out")
    flip_bit(path, -1 if path.suffix == ".safetensors" else None)  # A small one is mostly its header.
    assert path.name in run("verify", tmp_path / "out", status=1).stdout
