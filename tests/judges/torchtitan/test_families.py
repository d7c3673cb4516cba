"""torchtitan's own forward pass judges each export, and its checkpointer each import."""

from families import FAMILIES, deepseek  # isort: skip

import subprocess

import pytest
import torch
from jobs import run_job
from program import ROOT, convert
from safetensors.torch import load_file
from training import CONTEXT, Run
from transformers import AutoModelForCausalLM
from trees import assert_same


def save_and_run(folder, model, seed=0):
    job = Run(folder, model=model).fill(seed).step_by_weights(3)
    job.engine.save_checkpoint()
    return job.snapshot(), job.forward()


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_the_logits_of_the_job_and_comes_back(family, tmp_path):
    model, config = FAMILIES[family]()
    config.save_pretrained(tmp_path / "config")
    state, (tokens, logits) = run_job(2, save_and_run, tmp_path / "in", model)
    export = convert(tmp_path / "in/step-3", tmp_path / "export", "--to", "hf", "--config", tmp_path / "config")
    theirs, problems = AutoModelForCausalLM.from_pretrained(
        export, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(problems.values()) and logits.std() > 0.05
    torch.testing.assert_close(theirs(tokens[None]).logits[0], logits, rtol=0, atol=2e-5)

    run_job(1, save_and_run, tmp_path / "template", model, 1)
    convert(export, tmp_path / "start/step-0", "--like", tmp_path / "template/step-3", "--only", "model")
    assert_same(run_job(2, lambda: Run(tmp_path / "start", model=model).snapshot())["model"], state["model"])


def weights_of(checkpoint, config):
    out = checkpoint.with_name(f"{checkpoint.name}.hf")
    return load_file(convert(checkpoint, out, "--to", "hf", "--config", config) / "model.safetensors")


def test_a_run_moves_to_megatron_and_from_it(tmp_path):
    """Each side takes its next step, and so does the other after the move. They are at different steps."""
    models = {"llama": FAMILIES["llama"](), "deepseek_v3": deepseek(mtp_layers=1)}

    def in_megatron(action):
        command = [ROOT / "scripts/judge", "megatron", "--run", "moving.py", action, tmp_path]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def in_torchtitan(folder, model, is_new):
        job = Run(folder, model=model, like_megatron=True)
        if is_new:
            job.fill(0).step_by_weights(5).engine.save_checkpoint()
        job.step_by_weights(1).engine.save_checkpoint()
        return job.snapshot()["train_state"]

    in_megatron("save")
    for family, (model, _) in models.items():
        at = tmp_path / family
        run_job(2, in_torchtitan, at / "titan", model, True)
        convert(at / "titan/step-5", at / "to-megatron", "--like", at / "megatron/iter_0000002")
        convert(at / "megatron/iter_0000002", at / "to-titan/step-2", "--like", at / "titan/step-5")
        tokens = run_job(2, in_torchtitan, at / "to-titan", model, False)["ntokens_seen"]
        assert tokens == 3 * 6 * CONTEXT
    assert in_megatron("resume").count("At (6, 72, 72)") >= len(models)

    for family in models:
        at = tmp_path / family
        config = at / "to-megatron/config.json"
        for moved, stayed in ("to-titan/step-3", "megatron/iter_0000003"), ("in-megatron/iter_0000006", "titan/step-6"):
            found, expected = weights_of(at / moved, config), weights_of(at / stayed, config)
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)
