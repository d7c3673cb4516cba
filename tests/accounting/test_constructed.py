"""Files from torch.save in which a guess would be wrong."""

import json
import os
import tarfile

import pytest
import torch
import torch.distributed as dist
from jobs import run_job
from program import convert, notes, refusal, report, run
from safetensors.torch import load_file, save_file
from torch.distributed.fsdp import fully_shard
from trees import assert_same


@pytest.fixture
def ranks(tmp_path):
    """Saves two tensor-parallel ranks, each with what `more(rank)` adds to its model and its tree."""

    def save(in_model=lambda _: {}, in_tree=lambda _: {}):
        (tmp_path / "in").mkdir()
        for rank in range(2):
            model = {"up.weight": torch.full((2, 8), float(rank)), **in_model(rank)}
            torch.save({"model": model, **in_tree(rank)}, tmp_path / f"in/rank{rank}.pt")
        rules = [{"match": "*up.weight", "split": 0}, {"match": "norm.*", "split": "replicated"}]
        (tmp_path / "rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
        return tmp_path / "in", tmp_path / "out", "--rules", tmp_path / "rules.json"

    return save


def own_values(rank):
    return torch.full((8,), rank + 1.0)


@pytest.mark.parametrize("is_a_view", [False, True], ids=["by checksum", "by bytes"])
def test_copies_of_a_parameter_that_differ_are_refused_unless_the_first_is_asked_for(is_a_view, ranks):
    words = ranks(lambda rank: {"norm.weight": own_values(rank).repeat(1 + is_a_view)[:8]})
    message = refusal(*words)
    assert "rank1.pt" in message and "norm.weight" in message
    out = convert(*words, "--first-copy")
    assert_same(load_file(out / "model.safetensors")["norm.weight"], own_values(0))
    assert "norm.weight" in notes(out, "dropped")


def test_statistics_may_differ_and_are_named(ranks):
    assert "norm.running_mean" in notes(
        convert(*ranks(lambda rank: {"norm.running_mean": own_values(rank)})), "dropped"
    )


def test_arrays_in_the_state_that_differ_are_refused(ranks):
    words = ranks(in_tree=lambda rank: {"ema": {"shadow_params": [own_values(rank)]}})
    assert "ema.shadow_params.0" in refusal(*words)
    convert(*words, "--only", "model")


def test_state_of_a_process_that_differs_is_named(ranks):
    out = convert(*ranks(in_tree=lambda rank: {"sampler": {"order": own_values(rank)}, "loss": rank / 2}))
    assert "sampler" in notes(out, "dropped") and "loss" in notes(out, "dropped")


def test_the_slices_of_an_averaged_model_are_joined(ranks):
    def average(rank):
        return {"ema": {"n_averaged": torch.tensor(3), "module.up.weight": torch.full((2, 8), rank + 5.0)}}

    ema = torch.load(convert(*ranks(in_tree=average)) / "state.pt")["state"]["ema"]
    assert ema["module.up.weight"][:, 0].tolist() == [5, 5, 6, 6]


def test_nested_optimizer_state_is_not_taken_from_one_rank(ranks):
    def optimizer(rank):
        state = {"up.weight": {"inner": {"moment": torch.full((2, 8), float(rank))}}}
        return {"optimizer": {"state": state, "param_groups": [{"params": ["up.weight"]}]}}

    words = ranks(in_tree=optimizer)
    assert "up.weight.inner.moment" in refusal(*words)
    run("inspect", words[0], *words[2:])


def test_files_that_cannot_be_told_from_another_steps_say_so(ranks):
    assert "another step" in notes(convert(*ranks()), "unchecked")


def test_an_optimizer_of_another_form_does_not_block_the_weights(tmp_path):
    optimizer = {"state": {"k": torch.ones(1), 0: {"s": torch.ones(2)}}, "param_groups": [{"params": [0]}]}
    torch.save({"model": {"a.weight": torch.ones(2)}, "optimizer": optimizer}, tmp_path / "in.pt")
    assert "unsupported" in refusal(tmp_path / "in.pt", tmp_path / "out")
    assert report("inspect", tmp_path / "in.pt")["model"]["tensors"] == 1


def test_equal_values_are_no_tie_but_an_embedding_and_its_head_are(tmp_path):
    for case, (first, second) in enumerate([("experts.0", "experts.1"), ("embed_tokens", "lm_head")]):
        torch.save({f"{name}.weight": torch.zeros(4, 4) for name in (first, second)}, tmp_path / f"like{case}.pt")
        torch.save({f"{first}.weight": torch.ones(4, 4)}, tmp_path / f"in{case}.pt")
    assert "experts.1.weight" in refusal(tmp_path / "in0.pt", tmp_path / "out", "--like", tmp_path / "like0.pt")
    assert "experts.1.weight" in refusal(tmp_path / "like0.pt", tmp_path / "out", "--like", tmp_path / "in0.pt")
    out = convert(tmp_path / "in1.pt", tmp_path / "out", "--like", tmp_path / "like1.pt")
    assert_same(torch.load(out / "like1.pt")["lm_head.weight"], torch.ones(4, 4))


@pytest.mark.parametrize(
    ("weight", "dtype", "scale"),
    [
        ("weight", torch.float8_e4m3fn, "weight_scale_inv"),
        ("qweight", torch.int32, "scales"),
        ("weight", torch.float8_e4m3fn, "w_s"),
        ("weight", torch.float32, "weight.absmax"),
    ],
)
def test_a_quantised_model_is_not_cast(weight, dtype, scale, tmp_path):
    tensors = {f"up.{weight}": torch.ones(4, 4).to(dtype), f"up.{scale}": torch.ones(1, 1)}
    save_file(tensors, tmp_path / "in.safetensors")
    assert scale in refusal(tmp_path / "in.safetensors", tmp_path / "out", "--dtype", "bfloat16")


def test_an_index_beside_a_scale_is_no_quantised_weight(tmp_path):
    tensors = {"attn.relative_position_index": torch.ones(4, 4).long(), "attn.logit_scale": torch.ones(1, 1)}
    save_file(tensors, tmp_path / "in.safetensors")
    out = convert(tmp_path / "in.safetensors", tmp_path / "out", "--dtype", "bfloat16")
    assert load_file(out / "model.safetensors")["attn.logit_scale"].dtype == torch.bfloat16


def save_fsdp2(folder, change):
    model = fully_shard(torch.nn.Linear(4, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    tree = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    change(tree, dist.get_rank())
    torch.save(tree, folder / f"rank{dist.get_rank()}.pt")


@pytest.mark.parametrize(
    ("change", "inspect", "convert_status", "said"),
    [
        (lambda tree, rank: tree["model"].update(queue=torch.full((4, 4), float(rank))), 0, 0, "queue"),
        (lambda tree, rank: tree["optimizer"]["state"][0].update(norm=float(rank)), 0, 3, "unsupported"),
        (lambda tree, rank: tree["optimizer"]["param_groups"][0].update(lr=torch.tensor(rank + 1.0)), 3, 3, "'lr'"),
        (lambda tree, rank: tree["optimizer"]["param_groups"][0].update(lr=rank + 1.0), 3, 3, "another step"),
    ],
    ids=["a buffer", "a number of the state", "a tensor for the rate", "the rate"],
)
def test_what_differs_beside_dtensors(change, inspect, convert_status, said, tmp_path):
    (tmp_path / "in").mkdir()
    run_job(2, save_fsdp2, tmp_path / "in", change)
    run("inspect", tmp_path / "in", status=inspect)
    assert said in run("convert", tmp_path / "in", tmp_path / "out", status=convert_status).stderr


def test_a_loose_file_is_no_model_beside_folders(tmp_path):
    (tmp_path / "in/model").mkdir(parents=True)
    torch.save({"a.weight": torch.ones(2)}, tmp_path / "in/model/model.pt")
    torch.save({"torch": torch.get_rng_state()}, tmp_path / "in/rng.pt")
    assert "'model'" in refusal(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("link", [os.link, lambda old, new: os.symlink(f"best/{old.name}", new)], ids=["hard", "soft"])
def test_a_link_in_a_tar_is_followed(link, tmp_path):
    (tmp_path / "in/best").mkdir(parents=True)
    torch.save({"a.weight": torch.ones(2)}, tmp_path / "in/best/model.pt")
    link(tmp_path / "in/best/model.pt", tmp_path / "in/model.pt")
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        archive.add(tmp_path / "in", "step")
    assert_same(
        load_file(convert(tmp_path / "in.tar", tmp_path / "out") / "model.safetensors")["a.weight"], torch.ones(2)
    )


def test_two_folders_with_other_weights_under_one_name_are_no_source(tmp_path):
    for value, name in enumerate(["best", "last"]):
        (tmp_path / name).mkdir()
        save_file({"a.weight": torch.full((2,), float(value))}, tmp_path / name / "model.safetensors")
        (tmp_path / name / "config.json").write_text("{}")
    assert "different checkpoints" in run("inspect", tmp_path / "best", tmp_path / "last", status=3).stderr


def test_verify_names_side_files_that_differ_or_that_only_one_has(tmp_path):
    for step, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        torch.save({"a.weight": torch.ones(2)}, tmp_path / name / "model.pt")
        (tmp_path / name / "trainer_state.json").write_text(json.dumps({"epoch": step}))
    (tmp_path / "a/config.json").write_text("{}")
    said = run("verify", tmp_path / "a", tmp_path / "b").stderr
    assert "differ in 'trainer_state.json'" in said and "only the first has 'config.json'" in said


def test_verify_looks_at_a_further_model(tmp_path):
    for name, value in {"a": 1.0, "b": torch.nan}.items():
        torch.save(
            {"model": {"a.weight": torch.ones(2)}, "ema": {"a.weight": torch.full((2,), value)}}, tmp_path / name
        )
    assert "ema.a.weight" in run("verify", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert "ema.a.weight" in run("verify", tmp_path / "b", "--finite", status=1).stdout
