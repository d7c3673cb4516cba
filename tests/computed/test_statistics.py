"""inspect --stats, against torch in float64."""

import json
import math

import pytest
import torch
from cases import case
from computed import new_model, saved
from program import flip_bit, report, run, sample
from safetensors.torch import load_file, save_file


def expected_of(*tensors):
    values = torch.cat([tensor.double().flatten() for tensor in tensors])
    finite = values[values.isfinite()]
    counts = {
        "nan": values.isnan().sum().item(),
        "inf": values.isinf().sum().item(),
        "zeros": (values == 0).sum().item(),
    }
    numbers = {name: getattr(finite, name)().item() if len(finite) else None for name in ("min", "max", "mean", "norm")}
    return {key: value and pytest.approx(value, rel=1e-11) for key, value in numbers.items()} | counts


def test_every_real_type_with_and_without_values_that_are_not_finite(tmp_path):
    torch.manual_seed(0)
    values = torch.randn(300_007) * 30 + 3
    values[::1001], values[5::7001], values[9::9001], values[11] = 0, math.nan, math.inf, -math.inf
    floats = torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2
    tensors = {str(dtype): values.to(dtype) for dtype in floats}
    tensors |= {
        str(dtype): torch.arange(-5, 99).to(dtype) for dtype in (torch.int64, torch.int8, torch.uint8, torch.bool)
    }
    tensors |= {"empty": torch.zeros(0, 3), "lost": torch.full((3,), math.nan), "huge": torch.full((9,), 3e38)}
    save_file(tensors | {"complex": torch.ones(2, dtype=torch.complex64)}, tmp_path / "model.safetensors")
    answer = json.loads(run("inspect", tmp_path, "--stats", "--json").stdout, parse_constant=pytest.fail)
    found = {entry["name"]: entry["stats"] for entry in answer["tensors"]}
    assert found == {name: expected_of(tensor) for name, tensor in tensors.items()} | {"complex": None}
    assert answer["stats"]["model"] == answer["stats"]["all"] == expected_of(*tensors.values())


def test_each_slot_has_a_total(tmp_path):
    stored = case("deepspeed/z2-bf16-w4")
    totals = report("inspect", stored.copy_to(tmp_path / "in"), "--stats")["stats"]
    moments = [tensor for key, tensor in stored.expected("optimizer").items() if key.endswith(".exp_avg_sq")]
    assert totals["slots"]["exp_avg_sq"] == expected_of(*moments)


def test_the_figures_do_not_depend_on_the_run_and_damage_is_refused(tmp_path):
    source = sample(tmp_path / "in", "30M", "xla-fsdp", 3)
    alone = report("inspect", source, "--stats", "--threads", 1)
    many = report("inspect", source, "--stats", "--threads", 3, "--transport", "mpi", "--block-size", "2M", ranks=3)
    assert (many["stats"], many["tensors"]) == (alone["stats"], alone["tensors"])
    flip_bit(source / "rank-1-of-3-model.pth")
    assert "CRC" in run("inspect", source, "--stats", status=3).stderr


def test_a_run_shows_the_step_that_went_bad(tmp_path):
    for step in 1, 2:
        model = new_model(tie_word_embeddings=True)
        model.model.norm.weight.data[: 3 * (step - 1)] = math.nan
        saved(model, tmp_path / f"checkpoint-{step}")
    steps = report("inspect", tmp_path, "--stats")["steps"]
    assert [step["stats"]["all"]["nan"] for step in steps] == [0, 3]
    assert steps[0]["stats"]["model"] == expected_of(*load_file(tmp_path / "checkpoint-1/model.safetensors").values())
    title, first, second = (line.split() for line in run("inspect", tmp_path, "--stats").stdout.splitlines()[:3])
    assert (title[-4], first[-4], second[-4]) == ("NAN", "0", "3")
