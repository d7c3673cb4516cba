"""Checkpoints on the nodes' own disks, with three simulated nodes."""

import json
import re
import shutil

import pytest
from cases import case
from nodes import Nodes, files_in
from program import convert, report, run, sample

ARCHIVE = "ep0-ba1000-rank{}.pt.tar"


@pytest.fixture
def nodes(tmp_path):
    return Nodes(tmp_path)


def rank_of(name):
    found = re.search(r"rank[-_]?(\d+)", name)
    return found and int(found[1])


def two_to_a_node(name):
    return None if rank_of(name) is None else rank_of(name) // 2


@pytest.fixture
def archives(tmp_path):
    """Six archives with ZeRO stage 2 inside, and no manifest, as Composer leaves them."""
    folder = sample(tmp_path / "six", "36M", "composer", 6, "--layout", "deepspeed", "--zero-stage", 2)
    (folder / "reshard.json").unlink()
    return folder


def test_composer_archives_go_from_6_to_4_and_the_model_crosses_once_per_node(nodes, archives, tmp_path):
    alone = files_in(convert(archives, tmp_path / "alone", "--shards", 4))
    source = nodes.deal(archives, "in", two_to_a_node)
    result = report("convert", source, nodes.local / "out", "--shards", 4, **nodes.launch())

    for disk, ranks in zip(nodes.disks, [(0, 1), (0, 2), (0, 3)], strict=True):
        assert files_in(disk / "out") == {name: alone[name] for name in ["reshard.json", *map(ARCHIVE.format, ranks)]}
        assert sorted(path.name for path in disk.iterdir()) == ["in", "out"]
    # All of the first archive, with the model, goes into the new first one, which two other nodes need.
    first = (archives / ARCHIVE.format(0)).stat().st_size
    assert result["crossed_nodes"][str(source / ARCHIVE.format(0))] == pytest.approx(2 * first, rel=0.01)
    assert result["sites"] == 3


def test_a_repeat_does_nothing_and_a_node_that_lost_its_files_gets_them_again(nodes, archives):
    words = "convert", archives, nodes.local / "out", "--shards", 6
    run(*words, **nodes.launch())
    assert report(*words, **nodes.launch())["already_done"]
    lost = files_in(nodes.disks[1] / "out")
    shutil.rmtree(nodes.disks[1] / "out")
    assert report(*words, **nodes.launch())["bytes"]["written"] == sum(map(len, lost.values())) - len(
        lost["reshard.json"]
    )
    assert files_in(nodes.disks[1] / "out") == lost
    run("verify", archives, nodes.local / "out", **nodes.launch())


def test_a_shared_destination_is_one_site_and_an_export_goes_to_the_first_node(nodes, archives, tmp_path):
    source = nodes.deal(archives, "in", two_to_a_node)
    assert report("convert", source, tmp_path / "shared", **nodes.launch())["sites"] == 1
    run("convert", source, nodes.local / "export", **nodes.launch())
    assert files_in(nodes.disks[0] / "export") == files_in(tmp_path / "shared")
    assert not (nodes.disks[1] / "export").exists()
    assert not list(tmp_path.rglob("*.reshard-partial"))


def test_shards_per_node_follows_the_job(nodes, tmp_path):
    source = sample(tmp_path / "in", "1M", "deepspeed", 3, "--zero-stage", 2)
    run("convert", source, nodes.local / "out", "--shards", 4, "--shards-per-node", 2, **nodes.launch())
    for disk, ranks in zip(nodes.disks[:2], [(0, 1), (2, 3)], strict=True):
        shards = [f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in ranks]
        names = [f"global_step1000/{name}" for name in [*shards, "mp_rank_00_model_states.pt", "reshard.json"]]
        assert sorted(files_in(disk / "out")) == sorted([*names, "latest"])
    assert not list(nodes.disks[2].iterdir())


def test_copy_gathers_without_traffic_and_scatters(nodes, archives, tmp_path):
    source = nodes.deal(archives, "in", two_to_a_node)
    assert report("copy", source, tmp_path / "gathered", **nodes.launch())["bytes"]["sent"] == 0
    assert files_in(tmp_path / "gathered") == files_in(archives)
    run("copy", source, nodes.local / "all", "--gather", **nodes.launch())
    assert files_in(nodes.disks[0] / "all") == files_in(archives)

    run("copy", archives, nodes.local / "spread", **nodes.launch())
    for disk, ranks in zip(nodes.disks, [(0, 1), (0, 2, 3), (0, 4, 5)], strict=True):
        assert files_in(disk / "spread") == {
            name: (archives / name).read_bytes() for name in map(ARCHIVE.format, ranks)
        }


@pytest.mark.parametrize("command", ["convert", "copy"])
def test_the_shards_of_a_lost_node_are_named(nodes, archives, command, tmp_path):
    source = nodes.deal(archives, "in", two_to_a_node)
    assert "shards 2, 3" in run(command, source, tmp_path / "out", status=3, **nodes.launch(only=[0, 2])).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["olmo-local/w4-hybrid-2x2-torch21", "olmo-legacy/w4-hybrid-mesh-dtensor-torch23"])
@pytest.mark.parametrize("survivor", [0, 1])
def test_with_hybrid_sharding_either_node_alone_has_everything(name, survivor, tmp_path):
    nodes = Nodes(tmp_path, 2)
    source = nodes.deal(case(name).input, "in", two_to_a_node)
    run("convert", source, tmp_path / "out", **nodes.launch(only=[survivor]))
    case(name).assert_export(tmp_path / "out")
    assert "lacks 2 of its 4" in json.dumps(json.loads((tmp_path / "out/reshard.json").read_text())["notes"])


@pytest.mark.parametrize("name", ["olmo-local/w4-hybrid-2x2-torch21", "olmo-legacy/w4-hybrid-mesh-dtensor-torch23"])
def test_losing_both_replicas_of_a_shard_is_refused(name, tmp_path):
    source = case(name).copy_to(tmp_path / "in")
    for path in source.rglob("rank[13].pt"):
        path.unlink()
    assert "shards 1, 3" in run("convert", source, tmp_path / "out", status=3).stderr
