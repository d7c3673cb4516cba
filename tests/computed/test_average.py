"""reshard average, against sums in float64."""

import json
import shutil

import pytest
import torch
from cases import case
from computed import adapter_folder, config_of, folder_with, in_fp8, lora_for, new_model, saved
from program import convert, manifest_of, notes, run
from tiny_models import save_dcp, stored
from transformers import AutoModelForCausalLM
from trees import assert_same


def average(out, *words, **how):
    run("average", *words, "--out", out, "--no-sync", **how)
    return out


def refused(tmp_path, *words, status=3):
    message = run("average", *words, "--out", tmp_path / "refused", status=status).stderr
    assert not (tmp_path / "refused").exists()
    return message.splitlines()[-1]


def mean(states, weights=None, divisor=None):
    weights = weights or [1] * len(states)
    total = {
        name: sum(w * state[name].double() for w, state in zip(weights, states, strict=True)) for name in states[0]
    }
    return {name: (tensor / (divisor or sum(weights))).to(states[-1][name].dtype) for name, tensor in total.items()}


def steps(tmp_path, count=3, **settings):
    return [saved(new_model(seed=i, **settings), tmp_path / f"run/checkpoint-{i + 9}") for i in range(count)]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("words", "weights", "divisor"),
    [
        ((), None, None),
        (("--weights", "0.1, 2,4e0"), [0.1, 2, 4], None),
        (("--weights=-1,1,1", "--no-normalize"), [-1, 1, 1], 1),
    ],
)
def test_the_sum_is_in_float64_and_in_the_order_given(tmp_path, dtype, words, weights, divisor):
    sources = steps(tmp_path, dtype=dtype, tie_word_embeddings=True)
    out = average(tmp_path / "out", *sources, *words)
    assert_same(stored(out), mean([stored(source) for source in sources], weights, divisor))
    assert config_of(out) == config_of(sources[0])
    run("verify", *sources, out, "--average", *words)
    run("verify", *sources[1:], out, "--average", status=1)


def test_sources_may_differ_in_format_names_and_packing(tmp_path):
    models = [new_model("mixtral", seed=seed, num_local_experts=2) for seed in range(3)]
    folders = [saved(model, tmp_path / f"hf{i}") for i, model in enumerate(models)]
    job = convert(save_dcp(models[0].state_dict(), tmp_path / "one"), tmp_path / "job", "--shards", 3)
    megatron = convert(folders[1], tmp_path / "megatron", "--to", "megatron", "--tp", 2, "--layout", "legacy")
    expected = mean([stored(folder) for folder in folders])
    assert_same(stored(average(tmp_path / "a", job, megatron, folders[2])), expected)
    assert_same(stored(average(tmp_path / "b", folders[2], megatron, job)), expected)
    assert not any(AutoModelForCausalLM.from_pretrained(tmp_path / "b", output_loading_info=True)[1].values())


@pytest.mark.parametrize("name", ["deepspeed/z2-bf16-w4", "megatron/flat-ep2-dp2", "megatron/legacy-tp2-pp2"])
def test_it_is_the_masters_that_are_summed(tmp_path, name):
    source = case(name).copy_to(tmp_path / "in")
    out = average(tmp_path / "out", source, source, "--weights", "1,2", "--to", "safetensors")
    case(name).assert_model(stored(out))
    assert not (out / "optimizer.safetensors").exists() and "optimizer" in notes(out, "dropped")


def test_the_last_steps_of_a_run(tmp_path):
    sources = steps(tmp_path, 4)
    weights = sources[-1] / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    out = average(tmp_path / "out", tmp_path / "run", "--last", 2, "--weights", "1,3")
    assert_same(stored(out), mean([stored(source) for source in sources[1:3]], [1, 3]))
    recorded = json.loads(manifest_of(out).read_text())["options"]["computed"]["average"]["sources"]
    assert [source["weight"] for source in recorded] == [1, 3]
    earlier = average(tmp_path / "earlier", tmp_path / "run", "--last", 2, "--step", 10)
    assert_same(stored(earlier), mean([stored(source) for source in sources[:2]]))
    assert "expected 4 complete steps" in refused(tmp_path, tmp_path / "run", "--last", 4)
    shutil.copy(weights, sources[1])
    assert "checkpoint-10" in refused(tmp_path, tmp_path / "run", "--last", 2)


def test_what_is_not_floating_is_the_last_sources(tmp_path):
    def state(step):
        return {"w": torch.full((3,), step / 1), "seen": torch.full((70_000,), step), "same": torch.arange(70_000)}

    out = average(
        tmp_path / "out", *(folder_with(tmp_path / str(i), state(i), {}) for i in (1, 2)), "--to", "safetensors"
    )
    assert_same(stored(out), state(2) | {"w": torch.full((3,), 1.5)})
    assert "'seen'" in notes(out) and "'same'" not in notes(out)


def test_what_cannot_be_averaged_is_refused_and_no_source_is_replaced(tmp_path):
    a, b = steps(tmp_path, 2)
    tensors, settings = in_fp8(stored(a))
    fp8 = folder_with(tmp_path / "fp8", tensors, config_of(a) | settings)
    adapter = adapter_folder(tmp_path / "adapter", lora_for({"m": (4, 4)}))
    assert "--dequantize" in refused(tmp_path, fp8, b)
    assert "mean of the products" in refused(tmp_path, adapter, adapter)
    assert "[51, 48]" in refused(tmp_path, saved(new_model(vocab_size=51), tmp_path / "wider"), b)
    assert "layers.2" in refused(tmp_path, saved(new_model(num_hidden_layers=3), tmp_path / "deeper"), b)
    for weights, words in {"1": "2 in all", "1,-1": "zero", "1;2": "commas", "nan,1": "nan"}.items():
        assert words in refused(tmp_path, a, b, "--weights", weights, status=2)
    assert "--last" in refused(tmp_path, a, status=2)
    before = stored(a)
    run("average", a, b, "--out", a, "--overwrite", status=2)
    assert_same(stored(a), before)
