"""What test_ledger.py asks of each format, for one whose tensors lie in neither torch's files nor safetensors."""

import json
import shutil

import pytest
from cases import case
from program import convert, flip_bit, notes, refusal, run

each_store = pytest.mark.parametrize("name", ["plain-zarr2", "two-processes", "adam-run"])


@each_store
def test_an_unknown_file_is_named_wherever_it_lies(name, tmp_path):
    source = case(f"orbax/{name}").copy_to(tmp_path / "in")
    tree = next(source.rglob("_METADATA")).parent
    (tree / "planted.state").write_text("1")
    (tree / "more").mkdir()
    (tree / "more/state.json").write_text("1")
    dropped = notes(convert(source, tmp_path / "out"), "dropped")
    assert "planted.state" in dropped and "more/" in dropped


@each_store
def test_an_array_that_the_tree_does_not_list_is_named(name, tmp_path):
    source = case(f"orbax/{name}").copy_to(tmp_path / "in")
    path = next(source.rglob("_METADATA"))
    metadata = json.loads(path.read_text())
    key = next(
        key for key, leaf in metadata["tree_metadata"].items() if "Array" in leaf["value_metadata"]["value_type"]
    )
    array = ".".join(part["key"] for part in metadata["tree_metadata"].pop(key)["key_metadata"])
    path.write_text(json.dumps(metadata))
    assert array in notes(convert(source, tmp_path / "out"), "dropped")


@each_store
def test_no_file_of_data_may_be_cut_or_lost_in_silence(name, tmp_path):
    source = case(f"orbax/{name}").copy_to(tmp_path / "in")
    expected = convert(source, tmp_path / "expected")
    refused = 0
    for number, path in enumerate(sorted(p for p in source.rglob("*") if p.parent.name == "d" or p.name[0].isdigit())):
        if path.is_dir():
            continue
        data = path.read_bytes()
        for damage in path.unlink, lambda path=path, data=data: path.write_bytes(data[: len(data) // 2]):
            damage()
            out = tmp_path / f"out{number}"
            if run("convert", source, out, "--no-sync", status=(0, 3)).returncode == 0:  # A node that was replaced.
                run("verify", expected, out)
                shutil.rmtree(out)
            else:
                refused += 1
        path.write_bytes(data)
    assert refused >= 2


def test_other_values_in_our_own_output_are_noticed(tmp_path):
    source = case("orbax/adam-run").copy_to(tmp_path / "in")
    out = convert(source, tmp_path / "out", "--to", "orbax")
    (out / "reshard.json").unlink()
    flip_bit(out / "state/d/arrays-00000", 0)
    run("verify", source, out, status=1)
    flip_bit(out / "state/d/index")
    assert "CRC-32C" in refusal(out, tmp_path / "back")
