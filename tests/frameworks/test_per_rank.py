"""Real torch jobs save one file per rank, and torch's own slices are the judge."""

import json
import shutil

import pytest
import torch
import torch.distributed as dist
from jobs import run_job
from program import convert, refusal, report
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import StateDictType, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from trees import assert_same

PLACEMENTS = {"0.weight": Shard(0), "0.bias": Shard(0), "2.weight": Shard(1), "2.bias": Replicate()}


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 20), torch.nn.ReLU(), torch.nn.Linear(20, 7))


def one_step(model):
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(3, 6)).square().sum().backward()
    optimizer.step()
    return optimizer


def mapped(tree, function):
    return {key: mapped(value, function) if isinstance(value, dict) else function(value) for key, value in tree.items()}


def save_tp_2_fsdp_2(folder):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    model = fully_shard(
        parallelize_module(network(), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()}), mesh=mesh["dp"]
    )
    weights, optimizer = get_state_dict(model, one_step(model))
    torch.save({"model": weights, "optimizer": optimizer, "step": 1}, folder / f"shard_{dist.get_rank()}.pt")
    return mapped(
        {"model": weights, "state": optimizer["state"]}, lambda t: t.full_tensor() if isinstance(t, DTensor) else t
    )


def compare_with_own_slices(folder, truth):
    mesh = init_device_mesh("cpu", (4,))
    ours = torch.load(folder / f"rank{dist.get_rank()}.pt")
    for name, placement in PLACEMENTS.items():
        found = {"weight": ours["model"][name], **ours["optimizer"]["state"][name]}
        for slot, whole in {"weight": truth["model"][name], **truth["state"][name]}.items():
            assert_same(found[slot], distribute_tensor(whole, mesh, [placement]).to_local() if whole.dim() else whole)


def test_a_job_with_tp_2_and_fsdp_2_merges_and_is_cut_for_tp_4(tmp_path):
    (tmp_path / "in").mkdir()
    truth = run_job(4, save_tp_2_fsdp_2, tmp_path / "in")
    whole = convert(tmp_path / "in", tmp_path / "whole", "--to", "torch")
    assert_same(
        {"model": dict(torch.load(whole / "model.pt")), "state": torch.load(whole / "optimizer.pt")["state"]}, truth
    )

    rules = [
        {"match": name, "split": getattr(placement, "dim", "replicated")} for name, placement in PLACEMENTS.items()
    ]
    (tmp_path / "rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "per-rank", "--tp", 4, "--rules", tmp_path / "rules.json")
    run_job(4, compare_with_own_slices, out, truth)


@pytest.mark.filterwarnings("ignore")
def test_flat_parameters_of_fsdp1_are_expanded_by_their_shapes(tmp_path):
    def save():
        inner = network()
        inner[2] = FSDP(inner[2], device_id=torch.device("cpu"))
        model = FSDP(inner, device_id=torch.device("cpu"))
        optimizer = one_step(model)
        with FSDP.state_dict_type(model, StateDictType.LOCAL_STATE_DICT):
            flat = {key: value.local_shards()[0].tensor.clone() for key, value in model.state_dict().items()}
        torch.save({"model": flat, "optimizer": optimizer.state_dict()}, tmp_path / f"in/rank{dist.get_rank()}.pt")
        return dict(model.state_dict()), FSDP.optim_state_dict(model, optimizer)["state"]

    (tmp_path / "in").mkdir()
    weights, state = run_job(7, save)
    assert "--param-shapes" in refusal(tmp_path / "in", tmp_path / "out")
    (tmp_path / "shapes.json").write_text(json.dumps({name: list(p.shape) for name, p in network().named_parameters()}))
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "torch", "--param-shapes", tmp_path / "shapes.json")
    assert_same(dict(torch.load(out / "model.pt")), weights)
    assert_same(torch.load(out / "optimizer.pt")["state"], state)


def save_hsdp(folder):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    model = fully_shard(network(), mesh=mesh)
    weights, optimizer = get_state_dict(model, one_step(model))
    torch.save({"model": weights, "optimizer": optimizer}, folder / f"rank{dist.get_rank()}.pt")


def test_an_hsdp_job_survives_the_loss_of_one_replica_and_no_more(tmp_path):
    (tmp_path / "in").mkdir()
    run_job(4, save_hsdp, tmp_path / "in")
    whole = convert(tmp_path / "in", tmp_path / "whole")
    for rank in (0, 1):
        (tmp_path / f"in/rank{rank}.pt").unlink()
    assert report("verify", tmp_path / "in", whole)["tensors"] == 16
    (tmp_path / "in/rank2.pt").rename(tmp_path / "aside.pt")
    shutil.copyfile(tmp_path / "in/rank3.pt", tmp_path / "in/rank1.pt")
    assert "shards 0, 2" in refusal(tmp_path / "in", tmp_path / "out")
