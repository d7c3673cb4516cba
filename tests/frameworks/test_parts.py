"""A checkpoint with several models or optimizers: every pass must work on all of them."""

import copy
import json

import torch
import torch.distributed as dist
from jobs import run_job
from program import convert, notes, refusal
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.fsdp import fully_shard
from trees import assert_same

AXES = {"0.weight": 0, "0.bias": 0, "1.weight": 1}


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.Linear(12, 4, bias=False))


def optimizers_of(model):
    matrices, vectors = ([pair for pair in model.named_parameters() if pair[1].dim() == n] for n in (2, 1))
    return {"optimizer": torch.optim.AdamW(vectors), "muon": torch.optim.Muon(matrices)}


def trained():
    model = network()
    average, optimizers = copy.deepcopy(model), optimizers_of(model)
    model(torch.randn(3, 6)).square().sum().backward()
    for optimizer in optimizers.values():
        optimizer.step()
    states = {key: optimizer.state_dict() for key, optimizer in optimizers.items()}
    return {"model": model.state_dict(), "ema": average.state_dict(), **states}


def slice_of(whole, rank, ranks):
    def cut(name, tensor):
        return tensor.chunk(ranks, AXES[name])[rank].clone() if tensor.dim() else tensor

    tree = {key: {name: cut(name, tensor) for name, tensor in whole[key].items()} for key in ("model", "ema")}
    for key in "optimizer", "muon":
        names = whole[key]["param_groups"][0]["param_names"]
        state = {i: {slot: cut(names[i], t) for slot, t in slots.items()} for i, slots in whole[key]["state"].items()}
        tree[key] = whole[key] | {"state": state}
    return tree


def save_slices(whole, folder):
    (folder / "in").mkdir()
    for rank in range(2):
        torch.save(slice_of(whole, rank, 2), folder / f"in/rank{rank}.pt")
    rules = [{"match": name, "split": axis} for name, axis in AXES.items()]
    (folder / "rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
    return "--rules", folder / "rules.json"


def test_slices_of_an_average_and_of_a_second_optimizer_come_out_whole(tmp_path):
    whole = trained()
    rules = save_slices(whole, tmp_path)
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "torch", *rules, ranks=2)
    rest = torch.load(out / "state.pt")["state"]
    assert_same(dict(torch.load(out / "model.pt")), dict(whole["model"]))
    assert_same(dict(rest["ema"]), dict(whole["ema"]))
    muon = optimizers_of(network())["muon"]
    muon.load_state_dict(rest["muon"])
    assert_same(muon.state_dict(), whole["muon"])
    assert_same(list(torch.load(out / "optimizer.pt")["state"].values()), list(whole["optimizer"]["state"].values()))


def test_all_parts_are_cut_anew(tmp_path):
    whole = trained()
    rules = save_slices(whole, tmp_path)
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "per-rank", "--tp", 3, *rules)
    for rank in range(3):
        found, expected = torch.load(out / f"rank{rank}.pt"), slice_of(whole, rank, 3)
        assert_same(dict(found["ema"]), expected["ema"])
        assert_same(found["muon"]["state"], expected["muon"]["state"])
        (group,) = expected["muon"]["param_groups"]
        assert_same(found["muon"]["param_groups"], [{key: group[key] for key in group if key != "param_names"}])
    assert "param_names" in notes(out, "dropped")


def test_a_tensor_of_the_average_that_no_rule_places_is_refused(tmp_path):
    rules = save_slices(trained(), tmp_path)
    for rank, path in enumerate(sorted((tmp_path / "in").iterdir())):
        tree = torch.load(path)
        tree["ema"]["2.weight"] = torch.full((2, 2), float(rank))
        torch.save(tree, path)
    assert "2.weight" in refusal(tmp_path / "in", tmp_path / "out", "--to", "torch", *rules)


def save_fsdp2_with_average(folder):
    model, average = network(), network()
    torch.nn.init.normal_(average[0].weight)
    truth = copy.deepcopy(average.state_dict())
    tree = {key: get_model_state_dict(fully_shard(one)) for key, one in {"model": model, "ema": average}.items()}
    torch.save(tree, folder / f"rank{dist.get_rank()}.pt")
    return truth


def test_the_average_of_an_fsdp2_job_comes_out_whole(tmp_path):
    (tmp_path / "in").mkdir()
    truth = run_job(2, save_fsdp2_with_average, tmp_path / "in")
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "torch")
    assert_same(dict(torch.load(out / "state.pt")["state"]["ema"]), dict(truth))


def test_a_rename_and_a_cast_reach_the_average(tmp_path):
    whole = trained()
    torch.save(whole, tmp_path / "in.pt")
    out = convert(tmp_path / "in.pt", tmp_path / "out", "--to", "torch", "--rename", "0.*=in.*", "--dtype", "bfloat16")
    rest = torch.load(out / "state.pt")["state"]
    assert_same(rest["ema"]["in.weight"], whole["ema"]["0.weight"].bfloat16())
    assert rest["muon"]["param_groups"][0]["param_names"] == ["in.weight", "1.weight"]
