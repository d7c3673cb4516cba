import json
import re

import pytest
import torch
from cases import case
from program import ROOT, convert, refusal, run
from safetensors.torch import load_file
from trees import assert_same


def rules_file(folder, *rules):
    (folder / "rules.json").write_text(json.dumps({"version": 1, "rules": rules}))
    return "--rules", folder / "rules.json"


def save_ranks(folder, *trees):
    folder.mkdir()
    for rank, tree in enumerate(trees):
        torch.save(tree, folder / f"rank{rank}.pt")
    return folder


def test_the_example_of_the_guide(tmp_path):
    q, k, v, out, bias, norm = (torch.randn(shape) for shape in [(16, 5), (8, 5), (8, 5), (5, 16), (5,), (5,)])

    def slices(rank, degree):
        fused = torch.cat([part.chunk(degree)[rank] for part in (q, k, v)])
        own = {"blocks.0.qkv.weight": fused, "blocks.0.out.weight": out.chunk(degree, 1)[rank], "norm.weight": norm}
        return own | ({"blocks.0.out.bias": bias} if rank == 0 else {})

    def tree(rank, degree):
        state = {name: {"step": torch.tensor(3.0), "exp_avg": -value} for name, value in slices(rank, degree).items()}
        return {"model": slices(rank, degree), "optimizer": {"state": state}}

    saved = [tree(rank, 2) for rank in range(2)]
    for own in saved:
        own["optimizer"]["param_groups"] = [{"lr": 0.1, "params": list(own["model"])}]
    save_ranks(tmp_path / "tp2", *saved)
    guide = (ROOT / "docs/guides/rules.md").read_text()
    (tmp_path / "rules.json").write_text(re.search(r"```json\n(.*?)```", guide, re.DOTALL)[1])
    for line in re.search(r"```sh\n(.*?)```", guide, re.DOTALL)[1].splitlines():
        run(*line.split()[1:], cwd=tmp_path)

    layer = {"q.weight": q, "k.weight": k, "v.weight": v, "o.weight": out.t(), "o.bias": bias}
    assert_same(
        dict(torch.load(tmp_path / "whole/model.pt")),
        {f"layers.0.{name}": value for name, value in layer.items()} | {"norm.weight": norm},
    )
    for rank in range(4):
        found = torch.load(tmp_path / f"tp4/rank{rank}.pt")
        assert_same({"model": dict(found["model"]), "optimizer": {"state": found["optimizer"]["state"]}}, tree(rank, 4))
    assert "cannot divide" in refusal(
        tmp_path / "whole",
        tmp_path / "tp8",
        "--rules",
        tmp_path / "rules.json",
        "--to",
        "per-rank",
        "--tp",
        8,
        status=2,
    )


def test_parts_that_repeat_by_group_are_taken_apart_and_interleaved_again(tmp_path):
    fused = torch.arange(16.0).reshape(8, 2)
    torch.save({"qkv": fused}, tmp_path / "in.pt")
    rule = {"match": "qkv", "parts": [4, 2, 2], "groups": 2, "to": ["q", "k", "v"]}
    rules = rules_file(tmp_path, {"match": "qkv", "split": 0}, rule)
    whole = convert(tmp_path / "in.pt", tmp_path / "whole", *rules)
    expected = {"q": fused[[0, 1, 4, 5]], "k": fused[[2, 6]], "v": fused[[3, 7]]}
    assert_same(load_file(whole / "model.safetensors"), expected)
    cut = convert(whole, tmp_path / "cut", *rules, "--to", "per-rank", "--tp", 2)
    assert_same(torch.load(cut / "rank1.pt")["model"]["qkv"], fused[4:])
    assert "does not divide" in refusal(
        tmp_path / "in.pt", tmp_path / "out", *rules_file(tmp_path, rule | {"groups": 3})
    )


def test_equal_values_are_not_taken_for_replicas_and_the_offered_rule_works(tmp_path):
    source = save_ranks(tmp_path / "in", *[{"layers.3.bias": torch.zeros(8)}] * 2)
    (tmp_path / "rules.json").write_text(re.search(r"\{.*\}", refusal(source, tmp_path / "out"))[0])
    out = convert(source, tmp_path / "out", "--rules", tmp_path / "rules.json")
    assert_same(load_file(out / "model.safetensors"), {"layers.3.bias": torch.zeros(16)})


def test_bare_slices_under_olmos_file_names_and_keys_are_not_taken_for_replicas(tmp_path):
    trees = [{"model": {"a.w": torch.full((4, 4), float(rank))}, "optim": {}} for rank in range(2)]
    (save_ranks(tmp_path / "in", *trees) / "config.yaml").write_text("run_name: other\n")
    assert "no rule says" in refusal(tmp_path / "in", tmp_path / "out")


def test_a_matrix_that_is_wrongly_called_replicated_is_refused(tmp_path):
    source = save_ranks(tmp_path / "in", {"a.w": torch.zeros(4, 4)}, {"a.w": torch.ones(4, 4)})
    assert "calls it replicated" in refusal(
        source, tmp_path / "out", *rules_file(tmp_path, {"match": "*", "split": "replicated"})
    )


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"match": "*", "axis": 0}, "unknown field 'axis'"),
        ({"match": "*", "split": -1}, "expects an axis"),
        ({"match": "*"}, "does nothing"),
        ({"match": "*", "to": "w"}, "as many stars"),
    ],
)
def test_a_bad_rule_is_refused_with_its_file(rule, expected, tmp_path):
    message = refusal(case("torch/views").input, tmp_path / "out", *rules_file(tmp_path, rule))
    assert expected in message and "rules.json" in message


@pytest.mark.parametrize(
    "options", [[], ["--memory", "12M", "--threads", 1], ["--memory", "8M"], ["--dtype", "bfloat16"]], ids=str
)
def test_large_matrices_are_transposed_and_permuted_within_any_budget(options, tmp_path):
    model = {"a.t": torch.randn(1500, 1100), "b.t": torch.randn(3000, 1201)[:, 7:1007], "c.r": torch.randn(96, 50)}
    torch.save(model, tmp_path / "in.pt")
    rules = rules_file(
        tmp_path, {"match": "*.t", "transpose": True, "split": "first"}, {"match": "*.r", "rotary": 4, "split": "first"}
    )
    out = convert(tmp_path / "in.pt", tmp_path / "out", *rules, *options)
    expected = {
        "a.t": model["a.t"].t(),
        "b.t": model["b.t"].t(),
        "c.r": model["c.r"].view(4, 12, 2, 50).transpose(1, 2).reshape(96, 50),
    }
    dtype = torch.bfloat16 if "--dtype" in options else torch.float32
    assert_same(load_file(out / "model.safetensors"), {name: value.to(dtype) for name, value in expected.items()})
    back = convert(out, tmp_path / "back", *rules, "--to", "per-rank", "--tp", 1)
    assert_same(dict(torch.load(back / "rank0.pt")["model"]), {name: value.to(dtype) for name, value in model.items()})


def test_the_mp_ranks_of_deepspeed_are_merged(tmp_path):
    """Constructed: the second rank is a copy of the first, so that each tensor comes out doubled."""
    stored = case("xla-fsdp/torchacc-flat-adamw-w4")
    tag = convert(stored.input, tmp_path / "in", "--to", "deepspeed", "--zero-stage", 2, "--shards", 2) / "global_step3"
    (tag / "reshard.json").unlink()
    model_file = tag / "mp_rank_00_model_states.pt"
    torch.save(torch.load(model_file) | {"mp_world_size": 2}, model_file)
    assert "2 tensor-parallel ranks" in refusal(tmp_path / "in", tmp_path / "out")
    for path in list(tag.iterdir()):
        torch.save(torch.load(path, weights_only=False), tag / path.name.replace("mp_rank_00", "mp_rank_01"))
    out = convert(tmp_path / "in", tmp_path / "out", *rules_file(tmp_path, {"match": "*", "split": 0}))
    for part in ["model", "optimizer"]:
        found = {
            key: value for key, value in load_file(out / f"{part}.safetensors").items() if not key.endswith(".step")
        }
        assert_same(found, {key: torch.cat([value, value]) for key, value in stored.expected(part).items()})


def steps_file(folder, steps, to):
    rules = [{"match": "fused", "steps": steps, "to": to}]
    (folder / "steps.json").write_text(json.dumps({"version": 2, "rules": rules}))
    return "--rules", folder / "steps.json"


def test_one_part_of_a_split_is_regrouped(tmp_path):
    fused = torch.arange(12.0)
    torch.save({"fused": fused}, tmp_path / "in.pt")
    steps = [{"split": {"parts": ["2*3+2", 4]}}, {"regroup": {"only": 0, "parts": [1, 1], "from": 2, "to": 4}}]
    out = convert(tmp_path / "in.pt", tmp_path / "out", *steps_file(tmp_path, steps, ["a", "b"]))
    assert_same(load_file(out / "model.safetensors"), {"a": fused[[0, 2, 1, 3, 4, 6, 5, 7]], "b": fused[8:]})
    words = steps_file(tmp_path, steps[::-1], ["a", "b"])
    assert "steps do not lead to" in refusal(tmp_path / "in.pt", tmp_path / "refused", *words)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_one_is_added_as_torch_adds_it(dtype, tmp_path):
    fused = torch.randn(70_000, generator=torch.Generator().manual_seed(0)).to(dtype)
    torch.save({"fused": fused}, tmp_path / "in.pt")
    out = convert(tmp_path / "in.pt", tmp_path / "out", *steps_file(tmp_path, [{"add_one": {}}], "sum"))
    assert_same(load_file(out / "model.safetensors"), {"sum": fused + 1})
