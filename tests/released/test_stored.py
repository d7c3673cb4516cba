"""Whatever a release has stored opens whole, and what it has finished still counts as done."""

import json

import pytest
import torch
from cases import case
from program import contents, convert, report, run
from releases import RELEASES
from trees import assert_same


def each(listing, wanted=lambda entry: True):
    return pytest.mark.parametrize(
        ("release", "name", "entry"),
        [
            pytest.param(release, name, entry, id=f"{release}-{name}")
            for release in RELEASES
            for name, entry in release.read(listing).items()
            if wanted(entry)
        ],
    )


each_release = pytest.mark.parametrize("release", RELEASES, ids=str)


def data_files(folder):
    """A manifest may gain fields and notes."""
    return {name: data for name, data in contents(folder).items() if not name.endswith("reshard.json")}


@each("outputs.json")
def test_an_output_passes_its_own_checksums(release, name, entry):
    assert report("verify", release.folder / "outputs" / name)["ok"]


@each("outputs.json", lambda entry: entry["keeps_values"])
def test_an_output_gives_the_tensors_and_the_state_that_the_framework_saved(release, name, entry, tmp_path):
    stored, saved = release.folder / "outputs" / name, case(entry["source"])
    saved.assert_export(convert(stored, tmp_path / "export"))
    assert report("verify", saved.copy_to(tmp_path / "in"), stored)["ok"]


@each("outputs.json")
def test_the_same_command_is_done_already(release, name, entry, tmp_path):
    release.set_up(entry["source"], tmp_path)
    release.restore(f"outputs/{name}", tmp_path / "out")
    before = contents(tmp_path)
    assert report(*entry["words"], cwd=tmp_path)["already_done"]
    assert contents(tmp_path) == before


@each("outputs.json")
def test_the_same_command_writes_the_same_files(release, name, entry, tmp_path):
    release.set_up(entry["source"], tmp_path)
    run(*entry["words"], "--no-sync", cwd=tmp_path)
    assert data_files(tmp_path / "out") == data_files(release.folder / "outputs" / name)


@each("fingerprints.json")
def test_every_reader_gives_the_same_fingerprint(release, name, entry, tmp_path):
    assert report("plan", case(name).copy_to(tmp_path / "in"))["source"]["fingerprint"] == entry


@each_release
@pytest.mark.parametrize("whole", ["safetensors", "torch", "hdf5"])
def test_state_pt_and_hdf5_give_back_the_shards_that_the_job_saved(release, whole, tmp_path):
    saved = case(release.read("outputs.json")[whole]["source"]).input
    out = convert(release.folder / "outputs" / whole, tmp_path / "out", "--to", "xla-fsdp", "--shards", 4)
    assert sorted(data_files(out)) == sorted(data_files(saved))
    for path in saved.iterdir():
        assert_same(torch.load(out / path.name), torch.load(path), path.name, exact_types=True)


@each_release
@pytest.mark.parametrize("whole", ["safetensors-of-deepspeed", "hdf5-of-deepspeed"])
def test_state_pt_and_hdf5_keep_the_arrangement_of_a_zero_job(release, whole, tmp_path):
    saved = case(release.read("outputs.json")[whole]["source"]).input
    words = "--to", "deepspeed", "--shards", 5
    out = convert(release.folder / "outputs" / whole, tmp_path / "out", *words)
    assert data_files(out) == data_files(convert(saved, tmp_path / "direct", *words))


@each_release
def test_the_digest_knows_its_checkpoint_and_no_other(release):
    words = "--digest", release.folder / "digest.json"
    assert report("verify", release.folder / "outputs/dcp", *words)["ok"]
    run("verify", case("xla-fsdp/hf-noflat-two-groups-w3").input, *words, status=1)


@each("interrupted.json")
def test_an_interrupted_run_is_finished(release, name, entry, tmp_path):
    release.set_up(entry["source"], tmp_path)
    release.restore(f"interrupted/{name}", tmp_path)
    done = report(*entry["words"], cwd=tmp_path)
    assert data_files(tmp_path / "out") == data_files(release.folder / "outputs/xla-fsdp")
    assert not list(tmp_path.rglob("*.reshard-partial"))
    if "half-moved" not in name:
        assert done["bytes"]["resumed"] > 0 or "starting afresh" in json.dumps(done["run_notes"])


@each("interrupted.json")
def test_clean_knows_an_interrupted_run_and_leaves_a_whole_checkpoint_or_none(release, name, entry, tmp_path):
    release.restore(f"interrupted/{name}", tmp_path)
    (found,) = report("clean", tmp_path, "--dry-run")["leftovers"]
    assert found["state"] == "abandoned" and found["bytes"] > 0
    assert [one["state"] for one in report("clean", tmp_path / "out")["leftovers"]] == ["removed"]
    assert not list(tmp_path.rglob("*.reshard-partial"))
    if name == "new-destination":
        assert not contents(tmp_path)
    else:
        assert report("inspect", tmp_path / "out")["shards"] == (3 if "new-files" in name else 2)
        assert report("verify", case(entry["source"]).input, tmp_path / "out")["ok"]
