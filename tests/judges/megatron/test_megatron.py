"""megatron.training saves, and loads what reshard makes of it."""

import json

import nemo
import pytest
import torch
import torch.distributed as dist
from families import DEEPSEEK_V3, DELTA_NET, ENGINE, FAMILIES, GPT_OSS, NEMOTRON, QWEN3_NEXT
from jobs import run_job
from program import convert
from safetensors.torch import load_file
from training import FLAT, LEGACY, LLAMA, RESHARDABLE, TOKENS, Run, trained
from transformers import AutoModelForCausalLM
from trees import assert_same

FORMS = {"legacy": LEGACY, "dist": RESHARDABLE, "dist-flat": FLAT}
FSDP = "--use-megatron-fsdp", "--ckpt-format", "fsdp_dtensor", "--megatron-fsdp-main-grads-dtype", "fp32"
STANDALONE_MTP = f"{DEEPSEEK_V3} --pipeline-model-parallel-layout Et|tm|L"
PRECISION_AWARE = f"{LLAMA} --use-precision-aware-optimizer"
MOVES = {
    "llama from dist": (LLAMA, "dist", {"tp": 2}, "dist", {"pp": 2}),
    "llama from legacy": (LLAMA, "legacy", {"tp": 2}, "dist-flat", {"pp": 2}),
    "llama to legacy": (LLAMA, "dist-flat", {"pp": 2}, "legacy", {"tp": 2}),
    "deepseek to tp": (DEEPSEEK_V3, "dist-flat", {"pp": 2, "ep": 2}, "dist-flat", {"tp": 2}),
    "deepseek to pp and ep": (DEEPSEEK_V3, "dist-flat", {"tp": 2}, "dist-flat", {"pp": 2, "ep": 2}),
    "deepseek to legacy": (DEEPSEEK_V3, "dist", {"ep": 2}, "legacy", {"pp": 2}),
    "deepseek from legacy": (DEEPSEEK_V3, "legacy", {"pp": 2}, "dist", {"ep": 2}),
    "remainders": (PRECISION_AWARE, "dist-flat", {"tp": 2}, "dist-flat", {"pp": 2}),
    "glm": (FAMILIES["glm4_moe"], "dist-flat", {"ep": 2}, "dist-flat", {"pp": 2}),
    "delta net to tp": (QWEN3_NEXT, "dist-flat", {"pp": 2, "ep": 2}, "dist-flat", {"tp": 2}),
    "delta net from legacy": (QWEN3_NEXT, "legacy", {"tp": 2}, "dist", {"pp": 2}),
    "delta net to legacy": (DELTA_NET, "dist", {"pp": 2}, "legacy", {"tp": 2}),
    "mamba to pp and ep": (NEMOTRON, "dist-flat", {"tp": 2}, "dist-flat", {"pp": 2, "ep": 2}),
    "mamba from legacy": (NEMOTRON, "legacy", {"pp": 2}, "dist", {"tp": 2}),
    "mamba to legacy": (NEMOTRON, "dist", {"ep": 2}, "legacy", {"tp": 2}),
    "gpt-oss": (GPT_OSS, "dist-flat", {"ep": 2}, "dist-flat", {"pp": 2}),
}


def size_of(grid):
    return grid.get("tp", 1) * grid.get("pp", 1) * grid.get("ep", 1)


def check_move(model, old_form, old_grid, form, grid, folder, old_model=None):
    """The truth is a job that had the new grid from the start."""

    def own_file():
        return folder / f"truth{dist.get_rank()}.pt"

    def resume():
        run = Run("--bf16", *FORMS[form], "--load", out, "--no-load-rng", model=model, **grid)
        assert_same(run.train(1).snapshot(), torch.load(own_file()))

    run_job(size_of(grid), lambda: torch.save(trained("--bf16", model=model, **grid).train(1).snapshot(), own_file()))
    words = "--bf16", *FORMS[old_form], "--save", folder / "in"
    run_job(size_of(old_grid), lambda: trained(*words, model=old_model or model, **old_grid).save())
    sizes = [word for key in ("tp", "pp", "ep") for word in (f"--{key}", grid.get(key, 1))]
    out = convert(folder / "in", folder / "out", "--layout", form, *sizes)
    run_job(size_of(grid), resume)


@pytest.mark.parametrize("move", MOVES)
def test_the_next_step_on_another_grid_is_the_same_bit_for_bit(move, tmp_path):
    check_move(*MOVES[move], tmp_path)


@pytest.mark.parametrize("model", [LLAMA, FAMILIES["qwen3_moe"]], ids=["dense", "experts"])
def test_a_job_with_megatron_fsdp_goes_on_from_one_without_and_back(model, tmp_path):
    def resume(folder, *words):
        run = Run(
            "--bf16",
            *words,
            "--load",
            tmp_path / folder,
            "--no-load-rng",
            "--save",
            tmp_path / f"{folder}-saved",
            model=model,
        )
        run.save()

    run_job(2, lambda: trained("--bf16", *FLAT, "--save", tmp_path / "in", model=model, tp=2).save())
    convert(tmp_path / "in", tmp_path / "fsdp", "--layout", "fsdp", "--tp", 1)
    run_job(2, resume, "fsdp", *FSDP)
    convert(tmp_path / "fsdp-saved", tmp_path / "back", "--layout", "dist")
    run_job(1, resume, "back", *FLAT)
    first, last = (convert(tmp_path / name, tmp_path / f"{name}.whole") for name in ("in", "back-saved"))
    for name in "model.safetensors", "optimizer.safetensors":
        assert_same(load_file(last / name), load_file(first / name))


def test_multi_token_prediction_may_lie_before_the_last_stage(tmp_path):
    check_move(DEEPSEEK_V3, "dist-flat", {"pp": 3}, "dist-flat", {"ep": 2}, tmp_path, old_model=STANDALONE_MTP)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_and_its_import_give_the_logits_of_the_job(family, tmp_path):
    def save():
        run = trained(*FLAT, "--save", tmp_path / "in", model=FAMILIES[family])
        run.save()
        return run.logits()

    logits = run_job(1, save)
    export = convert(tmp_path / "in", tmp_path / "export", "--to", "hf")
    assert json.loads((export / "config.json").read_text())["model_type"] == family.split()[0]
    model, problems = AutoModelForCausalLM.from_pretrained(
        export, output_loading_info=True, experts_implementation="eager"
    )
    assert not problems["missing_keys"] and logits.std() > 0.05
    torch.testing.assert_close(model(TOKENS).logits, logits, rtol=0, atol=2e-5)

    kind = "hybrid" if "--hybrid-layer-pattern" in FAMILIES[family] else "gpt"
    layers = "transformer_engine" if ENGINE in FAMILIES[family] else "local"
    start = convert(export, tmp_path / "start", "--to", "megatron", "--transformer-impl", layers, "--model-class", kind)
    again = run_job(1, lambda: Run(*FLAT, "--load", start, "--finetune", model=FAMILIES[family]).logits())
    # A delta net's norm has 1 added and taken away.
    torch.testing.assert_close(again, logits, rtol=0, atol=2e-6 if DELTA_NET in FAMILIES[family] else 0)


@pytest.mark.parametrize(
    ("model", "grid"), [(LLAMA, {"pp": 2}), (FAMILIES["qwen3_moe"], {"ep": 2})], ids=["dense", "experts"]
)
def test_a_job_that_saves_and_loads_as_nemo_does_goes_on_from_another_grid(model, grid, tmp_path):
    def save():
        run = trained("--bf16", model=model, tp=2)
        nemo.save(run, tmp_path / "in")

    def resume():
        run = nemo.load(Run("--bf16", model=model, **grid), out)
        assert_same(run.train(1).snapshot(), torch.load(tmp_path / f"truth{dist.get_rank()}.pt"))

    def save_truth():
        torch.save(trained("--bf16", model=model, **grid).train(1).snapshot(), tmp_path / f"truth{dist.get_rank()}.pt")

    run_job(2, save_truth)
    run_job(2, save)
    out = convert(tmp_path / "in", tmp_path / "out", "--tp", 1, "--pp", grid.get("pp", 1), "--ep", grid.get("ep", 1))
    run_job(2, resume)
    first, last = (convert(folder, f"{folder}.whole") for folder in (tmp_path / "in", out))
    assert_same(*(load_file(f"{folder}/optimizer.safetensors") for folder in (first, last)))
