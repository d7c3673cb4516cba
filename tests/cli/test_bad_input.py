"""Each fault exits 3 with one message, leaves no destination and hangs no rank."""

import shutil
import struct
import zipfile

import pytest
import torch
from cases import case
from program import convert, flip_bit, refusal, report, run

VICTIM = "rank-2-of-4-optimizer.pth"


def edit(path, change):
    tree = torch.load(path)
    change(tree)
    torch.save(tree, path)


def flip_bit_of_largest_member(path):
    with zipfile.ZipFile(path) as archive:
        member = max(archive.infolist(), key=lambda info: info.file_size * ("/data/" in info.filename))
    lengths = struct.unpack_from("<HH", path.read_bytes(), member.header_offset + 26)
    flip_bit(path, member.header_offset + 30 + sum(lengths) + member.file_size - 1)


def one_step_on(tree):
    for slots in tree["optimizer"]["state"].values():
        slots["step"] += 1


FAULTS = {
    "missing": (lambda path: path.unlink(), "shard 2"),
    "doubled": (lambda path: shutil.copy(path.with_name("rank-1-of-4-optimizer.pth"), path), VICTIM),
    "cut": (lambda path: path.write_bytes(path.read_bytes()[:5000]), VICTIM),
    "overwritten": (lambda path: path.write_text("<html>Access denied</html>"), VICTIM),
    "other step": (lambda path: edit(path, one_step_on), VICTIM),
    "other rate": (lambda path: edit(path, lambda tree: tree["optimizer"]["param_groups"][0].update(lr=7.0)), VICTIM),
    "other world": (lambda path: edit(path, lambda tree: tree["shard_metadata"].update(world_size=5)), VICTIM),
    "flipped bit": (flip_bit_of_largest_member, VICTIM),
}


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_shard_is_named(fault, ranks, tmp_path):
    source = case("xla-fsdp/torchacc-flat-adamw-w4").copy_to(tmp_path / "in")
    damage, expected = FAULTS[fault]
    damage(source / VICTIM)
    assert expected in refusal(source, tmp_path / "out", "--transport", "mpi", ranks=ranks)


def test_damage_in_a_part_that_is_not_asked_for_does_not_stand_in_the_way(tmp_path):
    stored = case("xla-fsdp/torchacc-flat-adamw-w4")
    flip_bit_of_largest_member(stored.copy_to(tmp_path / "in") / VICTIM)
    convert(tmp_path / "in", tmp_path / "out", "--to", "torch", "--only", "model")
    stored.assert_model(torch.load(tmp_path / "out/model.pt"))


def test_a_folder_without_a_checkpoint_says_what_it_holds(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/train.log").write_text("step 1")
    assert "train.log" in refusal(tmp_path / "in", tmp_path / "out")


def test_an_error_is_json_too(tmp_path):
    error = report("convert", tmp_path / "nothing", tmp_path / "out", status=3)["error"]
    assert (error["kind"], error["path"]) == ("input", str(tmp_path / "nothing"))


def test_a_sparse_tensor_is_refused_by_name(tmp_path):
    torch.save({"dense": torch.ones(2), "sparse": torch.eye(2).to_sparse()}, tmp_path / "model.pt")
    assert "'sparse'" in refusal(tmp_path / "model.pt", tmp_path / "out")


def test_names_from_a_checkpoint_stay_text(tmp_path):
    torch.save({"\x1b[2Jweight\n": torch.ones(2)}, tmp_path / "model.pt")
    assert "\x1b" not in run("inspect", tmp_path / "model.pt").stdout
    assert report("inspect", tmp_path / "model.pt")["tensors"][0]["name"] == "\x1b[2Jweight\n"
