"""torch-xla's own consolidation, and what TorchAcc's and pytorch/xla's tools wrote, are the judges."""

import pytest
import torch
from cases import case
from program import convert, run
from torch_xla.distributed.fsdp import consolidate_sharded_model_checkpoints
from trees import assert_same

TORCHACC = case("xla-fsdp/torchacc-flat-adamw-w4")
DIM0 = case("xla-fsdp/xla-dim0-adamw-w6")


def trees_in(folder):
    return {path.name: torch.load(path) for path in sorted(folder.glob("*.pth"))}


def consolidated_by_torch_xla(folder, pattern):
    return consolidate_sharded_model_checkpoints(f"{folder}/", pattern, save_model=False)[0]


@pytest.mark.parametrize("shards", [1, 3, 16])
@pytest.mark.parametrize("name", ["xla-dim0-adamw-w6", "xla-flat-deep-frozen-w5"])
def test_torch_xla_consolidates_what_we_reshard(name, shards, tmp_path):
    stored = case(f"xla-fsdp/{name}")
    stored.assert_model(consolidated_by_torch_xla(convert(stored.input, tmp_path / "out", "--shards", shards), "*.pth"))


def test_torch_xla_consolidates_the_shards_that_we_make_from_whole_tensors(tmp_path):
    out = convert(DIM0.folder / "expected/model.safetensors", tmp_path / "out", "--to", "xla-fsdp", "--shards", 3)
    DIM0.assert_model(consolidated_by_torch_xla(out, "*model.pth"))


def test_resharding_there_and_back_gives_the_trees_that_were_saved(tmp_path):
    there = convert(TORCHACC.input, tmp_path / "there", "--shards", 7)
    back = convert(convert(there, tmp_path / "whole"), tmp_path / "back", "--to", "xla-fsdp", "--shards", 4)
    assert_same(trees_in(back), trees_in(TORCHACC.input), exact_types=True)


@pytest.mark.parametrize(("peer", "options"), [("consolidated", []), ("reshard-3", ["--reshard_num", 3])])
def test_compat_torchacc_writes_what_torchacc_wrote(peer, options, tmp_path):
    run("compat", "torchacc", "--ckpt_dir", TORCHACC.input, "--save_dir", tmp_path, *options)
    assert_same(trees_in(tmp_path), trees_in(TORCHACC.folder / "peer" / peer), exact_types=True)


def test_compat_torchacc_writes_one_part_at_a_time_into_the_source_folder(tmp_path):
    source = TORCHACC.copy_to(tmp_path / "in")
    for part in ("model", "optimizer"):
        run("compat", "torchacc", "--ckpt_dir", source, "--ckpt_type", part)
    assert_same(trees_in(source), trees_in(TORCHACC.input) | trees_in(TORCHACC.folder / "peer/consolidated"))


def test_compat_xla_consolidate_writes_what_pytorch_xla_wrote(tmp_path):
    source = DIM0.copy_to(tmp_path / "in")
    run("compat", "xla-consolidate", "--ckpt_prefix", source / "ckpt", "--ckpt_suffix", "_rank-*-of-*.pth")
    name = "ckpt_consolidated.pth"
    assert_same(torch.load(source / name), torch.load(DIM0.folder / "peer/consolidated" / name), exact_types=True)
