"""What --like carries, and what it refuses."""

import re

import pytest
import torch
from cases import case
from program import convert, refusal, report
from trees import assert_same


def trainer(steps, prefix="", decay_bias=False, optimizer=torch.optim.AdamW, width=3, **other):
    torch.manual_seed(steps)
    model = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.Linear(width, 5, bias=False))
    groups = [{"params": [model[0].weight, model[1].weight]}, {"params": [model[0].bias], "weight_decay": 0.0}]
    adam = optimizer(model.parameters() if decay_bias else groups, lr=0.1, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(adam, 2)
    for _ in range(steps):
        model(torch.randn(2)).sum().backward()
        adam.step()
        scheduler.step()
    parts = {"optimizer": adam.state_dict(), "scheduler": scheduler.state_dict(), "step": steps}
    return {"model": model.state_dict(prefix=prefix), **parts, **other}


@pytest.fixture
def paths(tmp_path):
    def save(source, template):
        torch.save(source, tmp_path / "source.pt")
        torch.save(template, tmp_path / "template.pt")
        return tmp_path / "source.pt", tmp_path / "out", "--like", tmp_path / "template.pt"

    return save


def test_the_values_are_the_sources_and_the_keys_the_templates(paths):
    source, template = trainer(5, epoch=2), trainer(1, epoch=1)
    keys = {"model": "net", "optimizer": "opt", "scheduler": "lr_schedule", "step": "global_step", "epoch": "epoch"}
    out = convert(*paths(source, {keys[key]: value for key, value in template.items()}))
    assert_same(torch.load(out / "template.pt"), {keys[key]: value for key, value in source.items()})


def test_the_suggested_rename_works(paths):
    arguments = paths(trainer(5, prefix="module."), trainer(1, prefix="net."))
    rename = re.search(r"--rename '(.*)'", refusal(*arguments))[1]
    found = torch.load(convert(*arguments, "--rename", rename) / "template.pt")
    assert_same(found["model"], trainer(5, prefix="net.")["model"])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (trainer(1, width=4), "'0.weight' has the shape [3, 2], not [4, 2]"),
        (trainer(1, decay_bias=True), "one optimizer group"),
        (trainer(1, optimizer=torch.optim.Adamax), "--reset optimizer.exp_avg_sq --reset optimizer.exp_inf"),
        (trainer(1, loader={"position": 8}), "--reset loader"),
        (trainer(1) | {"scheduler": None}, "--reset scheduler"),
    ],
)
def test_a_difference_is_refused_by_name(paths, template, expected):
    assert expected in refusal(*paths(trainer(5), template))


def test_reset_takes_the_templates_value_and_only_that(paths):
    arguments = paths(trainer(5, note="old job"), trainer(1, loader={"position": 8}))
    assert "--reset note" in refusal(*arguments, "--reset", "loader")
    assert "names nothing" in refusal(*arguments, "--reset", "loader", "--reset", "note", "--reset", "typo", status=2)
    out = convert(*arguments, "--reset", "loader", "--reset", "note")
    assert_same(torch.load(out / "template.pt"), trainer(5, loader={"position": 8}))


@pytest.mark.parametrize(
    "name",
    [
        "xla-fsdp/hf-noflat-two-groups-w3",
        "dcp/titan-layout-w2",
        "olmo-legacy/w2-untied-torch21",
        "olmo-local/w4-torch20",
        "deepspeed/z2-bf16-w4",
        "composer/tar_zero2_ws2",
        "composer/legacy_sharded2",
        "hf/safetensors-tied-bf16",
    ],
)
def test_every_writer_takes_a_template(name, tmp_path):
    stored = case(name)
    template = stored.copy_to(tmp_path / "template")
    whole = convert(template, tmp_path / "whole", "--to", "torch")
    state = torch.load(whole / "state.pt", weights_only=False) if (whole / "state.pt").exists() else {}
    if state.pop("native", None):
        torch.save(state, whole / "state.pt")
    (whole / "reshard.json").unlink()
    out = convert(whole, tmp_path / "out", "--like", template)
    assert report("inspect", out)["shards"] == report("inspect", template)["shards"]
    stored.assert_export(convert(out, tmp_path / "export"))
