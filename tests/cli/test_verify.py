"""`verify` and `digest` must be able to fail."""

import json
from xml.etree import ElementTree

import pytest
import torch
import xxhash
from cases import case
from program import convert, flip_bit, report, run, sample
from safetensors.torch import load_file, save_file
from trees import bits

SOURCE = case("deepspeed/z3-fp32-w4-subgroups")


@pytest.fixture
def export(tmp_path):
    folder = convert(SOURCE.input, tmp_path / "export")
    (folder / "reshard.json").unlink()
    return folder


def edit(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


def digest(source, path, *more, **how):
    path.write_text(run("digest", source, *more, **how).stdout)
    return path


def spoil(export, fault):
    """Returns the kind of finding, and its subjects."""
    model, optimizer = export / "model.safetensors", export / "optimizer.safetensors"
    tensors = load_file(model)
    a, b = next(
        (a, b)
        for a in tensors
        for b in tensors
        if a < b and tensors[a].shape == tensors[b].shape and not torch.equal(tensors[a], tensors[b])
    )
    moment = next(key for key in load_file(optimizer) if key.endswith(".exp_avg_sq"))
    match fault:
        case "a flipped bit":
            edit(model, lambda t: t[a].view(torch.int32).view(-1)[-1:].bitwise_xor_(1))
            return "values", {a}
        case "two swapped tensors":
            edit(model, lambda t: t.update({a: t[b], b: t[a]}))
            return "values", {a, b}
        case "a wrong moment":
            edit(optimizer, lambda t: t.update({moment: t[moment.removesuffix("_sq")].clone()}))
            return "values", {moment}
        case "a missing name":
            edit(model, lambda t: t.pop(a))
            return "missing", {a}
        case "an extra name":
            edit(model, lambda t: t.update(more=torch.ones(1)))
            return "extra", {"more"}
    state = torch.load(export / "state.pt", weights_only=False)
    state["state"]["global_steps"] += 1
    torch.save(state, export / "state.pt")
    return "state", {"step"}


@pytest.mark.parametrize("against", ["checkpoint", "digest"])
@pytest.mark.parametrize(
    "fault",
    ["a flipped bit", "two swapped tensors", "a wrong moment", "a missing name", "an extra name", "a different step"],
)
def test_verify_exits_1_for(fault, against, export, tmp_path):
    words = (
        (SOURCE.input, export)
        if against == "checkpoint"
        else (export, "--digest", digest(SOURCE.input, tmp_path / "d"))
    )
    run("verify", *words)
    kind, subjects = spoil(export, fault)
    findings = report("verify", *words, status=1, ranks=3 if fault == "a flipped bit" else None)["findings"]
    assert {finding["subject"] for finding in findings if "global_steps" not in finding["subject"]} == subjects
    assert {finding["kind"] for finding in findings} == {kind}


def test_a_digest_is_the_same_for_every_layout_and_is_as_documented(tmp_path):
    source = sample(tmp_path / "in", "9M", "safetensors", None, "--layers", 3)
    text = run("digest", source).stdout
    for format, ranks in [("dcp", 3), ("deepspeed", None), ("xla-fsdp", 2), ("hdf5", None)]:
        assert (
            run("digest", convert(source, tmp_path / format, "--to", format, "--shards", 3), ranks=ranks).stdout == text
        )
    for name, tensor in load_file(source / "model.safetensors").items():
        data, size = bits(tensor).numpy().tobytes(), 256 * 1024
        total = sum(xxhash.xxh3_128_intdigest(data[at : at + size], at // size) for at in range(0, len(data), size))
        assert json.loads(text)["model"][name] == {
            "dtype": "float32",
            "shape": list(tensor.shape),
            "hash": f"{total % 2**128:032x}",
        }


def test_a_digest_takes_the_selection_and_is_not_made_of_damaged_data(tmp_path):
    source = sample(tmp_path / "in", "3M", "xla-fsdp", 2)
    selection = "--only", "model", "--dtype", "bf16", "--rename", "layers.=blocks."
    path = digest(source, tmp_path / "d", *selection)
    run("verify", convert(source, tmp_path / "out", *selection), "--digest", path)
    run("verify", source, "--digest", path, *selection)
    run("verify", source, "--digest", path, status=1)
    flip_bit(source / "rank-0-of-2-model.pth")
    assert run("digest", source, status=3).stdout == ""


@pytest.fixture
def pair(tmp_path):
    """Two files that differ in three places, far apart."""
    a = torch.ones(700, 1000)
    b = a.clone()
    b[3, 4], b[400, 5], b[699, 999] = 1.25, 3, 1.5
    for name, tensor in (("a", a), ("b", b)):
        save_file({"w": tensor}, tmp_path / f"{name}.safetensors")
    return tmp_path / "a.safetensors", tmp_path / "b.safetensors"


def test_the_first_and_the_largest_difference_are_shown(pair):
    expected = (
        "w: 3 of 700000 elements differ, the first at [3, 4] (1 and 1.25), the largest by 2 at [400, 5] (1 and 3)"
    )
    assert run("verify", *pair, status=1, ranks=3).stdout.splitlines()[0] == expected


def test_tolerances_decide_and_reach_across_dtypes(pair, tmp_path):
    assert "1 of 700000" in run("verify", *pair, "--atol", 0.5, status=1).stdout
    run("verify", *pair, "--rtol", 0.67)
    run("verify", *pair, "--rtol", 0.66, status=1)
    rounded = convert(SOURCE.input, tmp_path / "bf16", "--dtype", "bf16")
    assert "float32" in run("verify", SOURCE.input, rounded, status=1).stdout
    run("verify", SOURCE.input, rounded, "--rtol", 2**-8)
    run("verify", SOURCE.input, rounded, "--rtol", 2**-12, status=1)


@pytest.mark.parametrize(
    "dtype",
    [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2, torch.float8_e4m3fn],
    ids=str,
)
def test_nan_and_infinity_are_noted_and_can_be_faults(dtype, tmp_path):
    values = torch.tensor([torch.finfo(dtype).max, float("nan"), -float("inf"), 0], dtype=torch.float64).to(dtype)
    save_file({"bad": values, "good": values[:1].clone()}, tmp_path / "a.safetensors")
    assert "NaN or infinity in 'bad';" in run("verify", tmp_path / "a.safetensors").stderr
    assert (
        run("verify", tmp_path / "a.safetensors", "--finite", status=1).stdout
        == "bad: NaN or infinity in 2 elements\n1 fault\n"
    )


def test_no_tolerance_hides_a_nan(tmp_path):
    for name, value in (("a", 1.0), ("b", float("nan"))):
        save_file({"w": torch.tensor([value])}, tmp_path / f"{name}.safetensors")
    run("verify", tmp_path / "a.safetensors", tmp_path / "b.safetensors", "--atol", 1e30, status=1)


def test_names_stay_text_in_junit_and_on_a_terminal(tmp_path):
    name = '<b a="&">\x1b[2J\x00]]>\uffff'
    for file, value in (("a", 1.0), ("b", 2.0)):
        save_file({name: torch.tensor([value])}, tmp_path / f"{file}.safetensors")
    words = "verify", tmp_path / "a.safetensors", "--junit", tmp_path / "report.xml"
    failed = run(*words, tmp_path / "b.safetensors", status=1).stdout
    (test,) = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    assert test.get("name").startswith('<b a="&">') and test.find("failure").get("type") == "values"
    assert "\x1b" not in failed + run("inspect", words[1]).stdout + run("digest", words[1]).stdout
    run(*words)
    assert ElementTree.parse(tmp_path / "report.xml").find("testsuite").get("failures") == "0"
    run(*words, tmp_path / "absent", status=3)
    assert ElementTree.parse(tmp_path / "report.xml").find(".//failure").get("type") == "error"


def test_like_tells_whether_a_checkpoint_fits_a_job(tmp_path):
    source = sample(tmp_path / "in", "300K", "xla-fsdp", 2, "--layers", 2)
    same, deeper = (sample(tmp_path / f"job{n}", f"{100 * n + 100}K", "dcp", 3, "--layers", n) for n in (2, 3))
    assert run("verify", source, "--like", same).stdout.startswith("fits")
    assert "layers.2.weight" in run("verify", source, "--like", deeper, status=1, ranks=2).stdout
    run("verify", source, "--like", tmp_path / "absent", status=3)


def test_a_cast_that_verify_was_not_told_of_is_suggested(tmp_path):
    source = sample(tmp_path / "in", "20K", "safetensors")
    out = convert(source, tmp_path / "out", "--dtype", "fp16")
    assert "add --dtype float16" in run("verify", source, out, status=1).stderr
