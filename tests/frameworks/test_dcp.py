"""Real FSDP2 jobs and torch's own DCP loader are the judges."""

import shutil

import fsdp2
import pytest
import torch
import torch.distributed.checkpoint as dcp
from cases import case
from jobs import run_job
from program import convert, refusal, report, run
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from trees import assert_same

LOADABLE = [
    "fsdp2-llama-tied-w3",
    "fsdp2-tp-2x2",
    "single-process-index-keyed",
    "titan-layout-w2",
    "torch21-sharded-tensor-w4",
]


def stock_tree(folder, tmp_path):
    dcp_to_torch_save(folder, tmp_path / "stock.pt")
    return torch.load(tmp_path / "stock.pt", weights_only=False)


def stock_keys(folder):
    return dcp.FileSystemReader(folder).read_metadata().planner_data


@pytest.fixture(scope="module")
def saved_on_4(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp2") / "step3"
    return folder, *run_job(4, fsdp2.save_midway, folder)


@pytest.mark.parametrize("detour", [None, "torch", "safetensors"])
def test_fsdp2_saved_on_4_ranks_goes_on_training_on_3(saved_on_4, detour, tmp_path):
    source, state, losses = saved_on_4
    if detour:
        source = convert(source, tmp_path / "whole", "--to", detour)
    out = convert(source, tmp_path / "out", "--to", "dcp", "--shards", 3, ranks=2)
    resumed_state, resumed_losses = run_job(3, fsdp2.resume, out)
    assert_same(resumed_state, state)
    assert resumed_losses == pytest.approx(losses, rel=1e-5)


def test_an_old_torch_file_with_plain_steps_resumes_under_fsdp2(saved_on_4, tmp_path):
    source, state, _ = saved_on_4
    tree = stock_tree(source, tmp_path)
    for slots in tree["optim"]["state"].values():
        slots["step"] = int(slots["step"])
    for group in tree["optim"]["param_groups"]:
        del group["decoupled_weight_decay"], group["fused"]
    torch.save(tree, tmp_path / "old.pt")
    assert_same(run_job(2, fsdp2.resume, convert(tmp_path / "old.pt", tmp_path / "out", "--to", "dcp"))[0], state)


@pytest.mark.parametrize("name", LOADABLE)
def test_resharding_keeps_every_item_under_its_key(name, tmp_path):
    source = case(f"dcp/{name}").input
    out = convert(source, tmp_path / "out", "--shards", 5)
    assert stock_keys(out) == stock_keys(source)
    assert_same(stock_tree(out, tmp_path), stock_tree(source, tmp_path))


def test_trainers_two_folders_stay_two(tmp_path):
    source = case("dcp/hf-trainer-w2").input
    out = convert(source, tmp_path / "out", "--shards", 3)
    for folder in ["pytorch_model_fsdp_0", "optimizer_0"]:
        assert_same(stock_tree(out / folder, tmp_path), stock_tree(source / folder, tmp_path))
    assert sorted(path.name for path in out.glob("rng*")) == ["rng_state_0.pth", "rng_state_1.pth"]


@pytest.mark.parametrize("name", LOADABLE)
def test_compat_writes_the_tree_of_dcp_to_torch_save(name, tmp_path):
    source = case(f"dcp/{name}").input
    run("compat", "dcp-to-torch", source, tmp_path / "ours.pt")
    assert_same(torch.load(tmp_path / "ours.pt", weights_only=False), stock_tree(source, tmp_path))


def test_a_checkpoint_saved_without_its_tree_is_split_by_its_keys(tmp_path):
    weight, moment = torch.randn(3, 2), torch.randn(3, 2)
    groups = [{"lr": 0.1, "params": ["a.weight"]}]
    flat = {"model.a.weight": weight, "optim.state.a.weight.exp_avg": moment, "optim.param_groups": groups}
    dcp.save(flat, checkpoint_id=tmp_path / "in", planner=dcp.DefaultSavePlanner(flatten_state_dict=False))
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "torch")
    assert_same(torch.load(out / "model.pt"), {"a.weight": weight})
    assert_same(torch.load(out / "optimizer.pt"), {"state": {"a.weight": {"exp_avg": moment}}, "param_groups": groups})


def test_a_file_from_another_step_is_noticed(saved_on_4, tmp_path):
    run_job(4, fsdp2.save_midway, tmp_path / "step4", 4)
    shutil.copy(saved_on_4[0] / "__2_0.distcp", tmp_path / "step4")
    assert "__2_0.distcp" in refusal(tmp_path / "step4", tmp_path / "out")


def test_a_copy_without_the_hidden_metadata_is_refused(saved_on_4, tmp_path):
    shutil.copytree(saved_on_4[0], tmp_path / "in", ignore=shutil.ignore_patterns(".*"))
    assert "hidden" in refusal(tmp_path / "in", tmp_path / "out")


def test_a_selection_reaches_the_optimizer_too(saved_on_4, tmp_path):
    source, state, _ = saved_on_4
    options = ["--include", "model.layers.*", "--exclude", "*.mlp.*", "--rename", "model.layers.*=blocks.*"]
    tree = stock_tree(convert(source, tmp_path / "out", "--shards", 2, *options), tmp_path)
    names = {n.replace("model.layers.", "blocks."): n for n in state["weights"] if "layers" in n and "mlp" not in n}
    assert_same(tree["model"], {new: state["weights"][old] for new, old in names.items()})
    assert_same(tree["optim"]["state"], {new: state["state"][old] for new, old in names.items()})
    assert {name for group in tree["optim"]["param_groups"] for name in group["params"]} == set(names)
    assert report("verify", source, tmp_path / "out", *options)["ok"]
