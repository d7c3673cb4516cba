"""Nothing that a framework has saved may change, appear or break without a word from reshard."""

import json
import random
import subprocess

import pytest
from cases import case, cases
from program import command_for, contents, convert, flip_bit, manifest_of, notes, refusal, report
from spoiling import PLANTED, plant_tensor, storages_in, with_other_values

# One of each format, and of each layout that has a reader of its own. No framework writes our HDF5.
OF_EACH_FORMAT = [
    case(name)
    for name in [
        "composer/legacy_sharded2",
        "dcp/fsdp2-llama-tied-w3",
        "deepspeed/z2-bf16-w4",
        "deepspeed/z3-fp32-w4-subgroups",
        "hf/bin-sharded",
        "megatron/flat-ep2-dp2",
        "megatron/legacy-tp2-pp2",
        "meta/tp2",
        "olmo-core/w2-untied",
        "olmo-legacy/w2-untied-torch21",
        "olmo-local/w2-untied-torch21",
        "per-rank/verl-fsdp2-w2",
        "safetensors/flax-bf16",
        "smp/gpt2-pp2-tp2-old",
        "torch/lightning",
        "xla-fsdp/torchacc-flat-adamw-w4",
    ]
]


def files_of(source, root):
    """Those that the checkpoint is made of, among all under `root`."""
    listed = report("inspect", source)["files"]
    paths = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return [p for p in paths if any(p.match(f["name"]) and p.stat().st_size == f["size"] for f in listed)]


def files_with_tensors(source, root):
    paths = files_of(source, root)
    return [path for path in paths if path.suffix == ".safetensors" or storages_in(path.read_bytes())]


def verdict(first, second):
    result = subprocess.run(command_for(("verify", first, second, "--json")), capture_output=True, timeout=300)
    return result.returncode, json.loads(result.stdout).get("notes")


@pytest.mark.parametrize("stored", cases(), ids=str)
def test_verify_notices_other_values_in_any_tensor(stored, tmp_path):
    original, copy = stored.copy_to(tmp_path / "a"), stored.copy_to(tmp_path / "b")
    usual = verdict(original, copy)
    assert usual[0] == 0
    storages = [(path, one) for path in files_of(copy, tmp_path / "b") for one in storages_in(path.read_bytes())]
    for path, storage in random.Random(0).sample(storages, min(len(storages), 8)):
        data = path.read_bytes()
        path.write_bytes(with_other_values(data, storage))
        assert verdict(original, copy) != usual, f"{path.name} at byte {storage.start}"
        path.write_bytes(data)


@pytest.mark.parametrize("stored", OF_EACH_FORMAT, ids=str)
@pytest.mark.parametrize("where", ["first", "last", "all"])
def test_an_unknown_tensor_is_kept_or_named(stored, where, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    files = files_with_tensors(source, tmp_path / "in")
    for path in {"first": files[:1], "last": files[-1:], "all": files}[where]:
        plant_tensor(path)
    result = subprocess.run(command_for(("convert", source, tmp_path / "out")), capture_output=True, text=True)
    assert result.returncode in (0, 3), result.stderr
    is_kept = any(PLANTED.numpy().tobytes() in data for data in contents(tmp_path / "out").values() if data)
    assert is_kept or "planted" in result.stderr, result.stderr


@pytest.mark.parametrize(
    "stored", [one for one in OF_EACH_FORMAT if "{" not in one.facts.get("load_path", "")], ids=str
)
def test_an_unknown_file_is_named_wherever_it_lies(stored, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    folder = files_with_tensors(source, tmp_path / "in")[-1].parent
    (folder / "planted.state").write_text("1")
    (folder / "more").mkdir()
    (folder / "more/state.json").write_text("1")
    out = convert(source if source.is_dir() else source.parent, tmp_path / "out")
    if stored.facts["format"] == "hf":  # All of a model folder goes along.
        assert (out / "planted.state").exists() and (out / "more/state.json").exists()
    else:
        assert "planted.state" in notes(out, "dropped") and "more/" in notes(out, "dropped")


@pytest.mark.parametrize("stored", OF_EACH_FORMAT, ids=str)
def test_a_frameworks_own_file_that_is_damaged_is_refused_on_any_ranks(stored, tmp_path):
    source = stored.copy_to(tmp_path / "in")
    files = files_with_tensors(source, tmp_path / "in")
    victim = max(files, key=lambda path: path.stat().st_size)
    data = victim.read_bytes()
    victim.write_bytes(data[: len(data) // 2])
    assert victim.name in refusal(source, tmp_path / "out")
    if storages := storages_in(data):  # safetensors has no checksums.
        victim.write_bytes(data)
        flip_bit(victim, max(storages, key=lambda one: one.size).start + 1)
        assert victim.name in refusal(source, tmp_path / "out")
    if len(files) > 1:
        victim.unlink()
        assert refusal(source, tmp_path / "out")


def test_the_totals_add_up_to_the_tensors_in_the_files(tmp_path):
    source = case("meta/tp2").copy_to(tmp_path / "in")
    (source / "README.md").write_text("A model.")
    ledger = report("inspect", source)["ledger"]
    sizes = [one.size for path in source.rglob("*.pth") for one in storages_in(path.read_bytes())]
    assert sum(total["bytes"] for total in ledger["records"].values()) == sum(sizes)
    assert ledger["records"]["replica"]["count"] > 0 and ledger["left_behind"] == ["README.md"]
    out = convert(source, tmp_path / "out")
    assert json.loads(manifest_of(out).read_text())["source"]["ledger"] == ledger
    assert not notes(out, "dropped") and not notes(out, "unchecked")
