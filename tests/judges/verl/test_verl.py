"""verl's checkpoint manager saves and resumes, and its own merger says what an export must hold."""

from dataclasses import replace

import peft
import pytest
import torch
from jobs import run_job
from program import convert
from safetensors.torch import load_file
from tiny_llama import logits
from training import MODEL_FILES, Setup, resume, save, save_run
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification
from trees import assert_same
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

ACTOR = "global_step_3/actor"
SETUPS = [
    *(Setup(version, **more) for version in (1, 2) for more in ({}, {"tied": True}, {"lora": True})),
    Setup(1, original_parameters=True),
]


def assert_resumes(world, folder, setup, truth):
    assert run_job(world, resume, folder, setup) == pytest.approx(truth["losses"], abs=1e-5)


def merged(actor, destination):
    config = ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=str(actor),
        target_dir=str(destination),
        hf_model_config_path=str(actor / "huggingface"),
    )
    FSDPModelMerger(config).merge_and_save()
    return destination


@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_an_actor_resumes_on_more_and_on_fewer_ranks(setup, tmp_path):
    truth = run_job(3, save, tmp_path / ACTOR, setup)
    for world in (4, 2, 1):
        out = convert(tmp_path / ACTOR, tmp_path / f"on{world}" / ACTOR, "--shards", world)
        assert_resumes(world, out, setup, truth)


def test_an_actor_of_one_rank_resumes_on_two(tmp_path):
    truth = run_job(1, save, tmp_path / ACTOR, Setup(2))
    assert_resumes(2, convert(tmp_path / ACTOR, tmp_path / "out", "--shards", 2), Setup(2), truth)


@pytest.mark.parametrize("version", [1, 2])
def test_hybrid_sharding_changes_its_groups(version, tmp_path):
    setup = Setup(version, fsdp_size=2)
    truth = run_job(4, save, tmp_path / ACTOR, setup)
    assert_resumes(6, convert(tmp_path / ACTOR, tmp_path / "kept", "--shards", 6), setup, truth)
    out = convert(tmp_path / ACTOR, tmp_path / "wider", "--shards", 6, "--fsdp-size", 3)
    assert_resumes(6, out, replace(setup, fsdp_size=3), truth)
    out = convert(tmp_path / ACTOR, tmp_path / "plain", "--shards", 3, "--fsdp-size", 3)
    assert_resumes(3, out, Setup(version), truth)


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_resumes_with_its_critic(version, tmp_path):
    truth = run_job(2, save_run, tmp_path / "run", Setup(version))
    out = convert(tmp_path / "run", tmp_path / "out", "--shards", 3)
    assert (out / "latest_checkpointed_iteration.txt").read_text() == "3"
    assert_resumes(3, out / ACTOR, Setup(version), truth["actor"])
    assert_resumes(3, out / "global_step_3/critic", Setup(version, critic=True), truth["critic"])
    critic = convert(tmp_path / "run", tmp_path / "critic", "--to", "hf", "--model-key", "critic")
    assert_same(AutoModelForTokenClassification.from_pretrained(critic).state_dict(), truth["critic"]["model"])


@pytest.mark.parametrize(("old", "new"), [(1, 2), (2, 1)])
def test_a_template_changes_the_version_of_fsdp(old, new, tmp_path):
    truth = run_job(2, save, tmp_path / ACTOR, Setup(old))
    run_job(3, save, tmp_path / "template", Setup(new))
    assert_resumes(3, convert(tmp_path / ACTOR, tmp_path / "out", "--like", tmp_path / "template"), Setup(new), truth)


@pytest.mark.parametrize("setup", [Setup(1), Setup(2), Setup(2, tied=True)], ids=str)
def test_the_export_is_the_jobs_model_and_in_bf16_what_the_merger_writes(setup, tmp_path):
    actor = tmp_path / ACTOR
    truth = run_job(2, save, actor, setup)
    model = AutoModelForCausalLM.from_pretrained(convert(actor, tmp_path / "out", "--to", "hf"))
    assert_same(model.state_dict(), truth["model"])
    torch.testing.assert_close(logits(model), truth["logits"])
    theirs = load_file(merged(actor, tmp_path / "merged") / "model.safetensors")
    ours = convert(actor, tmp_path / "bf16", "--to", "hf", "--dtype", "bf16")
    assert_same(load_file(ours / "model.safetensors"), theirs)


def test_the_model_files_alone_are_exported_too(tmp_path):
    actor = tmp_path / ACTOR
    truth = run_job(2, save, actor, Setup())
    out = convert(actor / MODEL_FILES, tmp_path / "out", "--to", "hf", "--config", actor / "huggingface")
    assert_same(load_file(out / "model.safetensors"), truth["model"])


def test_the_merger_reads_our_files(tmp_path):
    truth = run_job(2, save, tmp_path / ACTOR, Setup())
    out = convert(tmp_path / ACTOR, tmp_path / "out", "--shards", 3)
    theirs = load_file(merged(out, tmp_path / "merged") / "model.safetensors")
    assert_same(theirs, {name: value.bfloat16() for name, value in truth["model"].items()})


@pytest.mark.parametrize("version", [1, 2])
def test_an_exported_adapter_gives_the_logits_of_the_job(version, tmp_path):
    truth = run_job(2, save, tmp_path / ACTOR, Setup(version, lora=True))
    out = convert(tmp_path / ACTOR, tmp_path / "out", "--to", "hf")
    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(out), out / "lora_adapter")
    torch.testing.assert_close(logits(model), truth["logits"])
    theirs = merged(tmp_path / ACTOR, tmp_path / "merged")
    ours = convert(tmp_path / ACTOR, tmp_path / "bf16", "--to", "hf", "--dtype", "bf16")
    for name in "model.safetensors", "lora_adapter/adapter_model.safetensors":
        assert_same(load_file(ours / name), load_file(theirs / name))
