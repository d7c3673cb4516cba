"""Real torch writes the input and loads the output."""

import argparse
import collections
import pickle
import re
import zipfile

import numpy as np
import pytest
import torch
from cases import cases
from program import ROOT, convert, notes, refusal
from safetensors.torch import load_file
from trees import assert_same, moments


def through(tmp_path, tree, *options, **saving):
    torch.save(tree, tmp_path / "in.pt", **saving)
    return convert(tmp_path / "in.pt", tmp_path / "out", "--to", "torch", *options)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Linear(6, 6))


def train(model, optimizer):
    for seed in range(2):
        optimizer.zero_grad()
        model(torch.randn(8, 4, generator=torch.Generator().manual_seed(seed))).square().sum().backward()
        optimizer.step()


@pytest.mark.parametrize("case", cases("xla-fsdp/*") + cases("torch/*"), ids=str)
@pytest.mark.parametrize("mmap", [False, True])
def test_default_torch_load_opens_the_output(case, mmap, tmp_path):
    out = convert(case.input, tmp_path / "out", "--to", "torch")
    case.assert_model(torch.load(out / "model.pt", mmap=mmap))
    if case.expected("optimizer"):
        case.assert_moments(moments(torch.load(out / "optimizer.pt", mmap=mmap)["state"]))
    assert zipfile.ZipFile(out / "model.pt").testzip() is None


@pytest.mark.parametrize("protocol", range(1, pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("as_zip", [True, False])
def test_every_protocol_and_container_keeps_the_other_state(protocol, as_zip, tmp_path):
    other = {
        "arguments": argparse.Namespace(rate=1e-3, name="é\n\\"),
        "numbers": [2**70, -(2**31) - 1, float("inf"), True, None, 1 + 2j],
        "bytes": [b"\x00\xff", bytearray(b"ab")],
        "sets": [{1, 2}, frozenset("a")],
        "counts": collections.Counter("aab"),
        "array": np.arange(6).reshape(2, 3),
        "rng": torch.get_rng_state(),
    }
    model = network().state_dict()
    out = through(tmp_path, {"model": model, **other}, pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    assert_same(torch.load(out / "model.pt"), model, exact_types=True)
    assert_same(torch.load(out / "state.pt", weights_only=False)["state"], other, exact_types=True)


def test_views_of_any_stride_come_out_dense(tmp_path):
    base = torch.randn(700, 900)
    views = {
        "transposed": base.t(),
        "strided": base[3::5, 7::2],
        "permuted": base.view(70, 10, 30, 30).permute(2, 0, 3, 1),
        "expanded": base[0].expand(400, 900),
        "overlapping": base.view(-1)[:999].unfold(0, 10, 3),
        "conjugate": torch.randn(50, dtype=torch.complex64).conj(),
        "empty": base[:0],
        "scalar": base[5, 5],
    }
    assert_same(torch.load(through(tmp_path, views) / "model.pt"), views)


def test_tied_weights_share_a_storage_even_after_safetensors(tmp_path):
    weight = torch.randn(5, 3)
    torch.save({"embed": weight, "head": weight}, tmp_path / "in.pt")
    export = convert(tmp_path / "in.pt", tmp_path / "export")
    assert_same(load_file(export / "model.safetensors"), {"embed": weight, "head": weight})
    model = torch.load(convert(export, tmp_path / "out", "--to", "torch") / "model.pt")
    assert model["embed"].data_ptr() == model["head"].data_ptr()


@pytest.mark.parametrize("target", ["bfloat16", "float16", "float32", "float64"])
def test_a_cast_gives_the_bits_that_torch_gives(target, tmp_path):
    generator = torch.Generator().manual_seed(0)
    patterns = torch.arange(-(2**15), 2**15).to(torch.int16)
    ties = (patterns.to(torch.int32) << 16) + 0x8000
    noise = torch.randint(-(2**31), 2**31, (300_000,), generator=generator).to(torch.int32)
    model = {
        "half": patterns.view(torch.float16).clone(),
        "brain": patterns.view(torch.bfloat16).clone(),
        "single": torch.cat([ties, noise]).view(torch.float32),
        "double": torch.randn(9999, dtype=torch.float64, generator=generator),
    }
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"):
        model[name] = torch.arange(256).to(torch.uint8).view(getattr(torch, f"float8_{name}"))
    found = torch.load(through(tmp_path, {**model, "count": torch.tensor(3)}, "--dtype", target) / "model.pt")
    assert_same(found["count"], torch.tensor(3))
    for name, tensor in model.items():
        expected = tensor.to(getattr(torch, target))
        assert torch.equal(found[name].isnan(), expected.isnan())
        assert_same(found[name][~expected.isnan()], expected[~expected.isnan()], name)


def test_the_documented_way_to_load_the_optimizer_goes_on_training_exactly(tmp_path, monkeypatch):
    trained = network()
    adam = torch.optim.AdamW(trained.parameters(), lr=0.01)
    train(trained, adam)
    monkeypatch.chdir(through(tmp_path, {"model": trained.state_dict(), "optimizer": adam.state_dict()}))

    model = network()
    optimizer = torch.optim.AdamW(reversed(list(model.parameters())))
    recipe = re.search(r"```python\n(.*?)```", (ROOT / "docs/formats/torch.md").read_text(), re.DOTALL)[1]
    exec(recipe, {"torch": torch, "model": model, "optimizer": optimizer})
    train(model, optimizer)
    train(trained, adam)
    assert_same(model.state_dict(), trained.state_dict())


def test_optimizer_ids_that_fit_several_parameters_are_never_given_a_name_by_chance(tmp_path):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(3)))
    adam = torch.optim.Adam(model[1:].parameters())
    train(model, adam)
    out = through(tmp_path, {"model": model.state_dict(), "optimizer": adam.state_dict()})
    assert "--optimizer-names" in notes(out)
    assert not set(torch.load(out / "optimizer.pt")["state"]) & set(model.state_dict())

    (tmp_path / "names").write_text("1.weight\r\n2.weight\r\n")
    named = convert(tmp_path / "in.pt", tmp_path / "named", "--to", "torch", "--optimizer-names", tmp_path / "names")
    assert_same(torch.load(named / "optimizer.pt")["state"]["2.weight"], adam.state[model[2].weight])

    (tmp_path / "names").write_text("1.weight\n")
    short = refusal(tmp_path / "in.pt", tmp_path / "short", "--optimizer-names", tmp_path / "names", status=2)
    assert "lists 1 name" in short
