"""verl's folders, as its checkpoint manager saved them. Its judge has verl itself resume from such outputs."""

import json
import shutil

import pytest
import torch
from cases import case
from jobs import run_job
from pretraining import expected, unpack, weights
from program import convert, notes, refusal, run
from safetensors.torch import load_file
from trees import assert_same

RUN, ACTOR = case("verl/fsdp1-run-w2"), case("verl/fsdp2-actor-w2")
STEP = "global_step_3"


@pytest.mark.parametrize("inside", ["", STEP, f"{STEP}/actor"])
def test_a_run_a_step_and_a_role_export_the_actor(inside, tmp_path):
    out = convert(RUN.input / inside, tmp_path / "out", "--to", "hf")
    RUN.assert_model(weights(out))
    assert (out / "tokenizer.json").exists()


def test_a_run_keeps_its_pointer_its_critic_and_its_loader(tmp_path):
    out = convert(RUN.input, tmp_path / "out", "--shards", 3)
    assert (out / "latest_checkpointed_iteration.txt").read_text() == "3"
    assert (out / STEP / "data.pt").read_bytes() == (RUN.input / STEP / "data.pt").read_bytes()
    for role in "actor", "critic":
        run("verify", RUN.input / STEP / role, out / STEP / role, "--only", "model")
        assert json.loads((out / STEP / role / "fsdp_config.json").read_text())["world_size"] == 3
        assert len(list((out / STEP / role).glob("*_world_size_3_rank_?.pt"))) == 9


def test_the_flat_optimizer_of_fsdp1_comes_back_as_it_was(tmp_path):
    other = convert(RUN.input / STEP / "actor", tmp_path / "other", "--shards", 5)
    back = convert(other, tmp_path / "back", "--shards", 2)
    for name in "optim_world_size_2_rank_0.pt", "optim_world_size_2_rank_1.pt":
        assert_same(torch.load(back / name), torch.load(RUN.input / STEP / "actor" / name))


def test_torch_joins_the_dtensors_that_we_write(tmp_path):
    def whole():
        own = torch.load(out / f"pytorch_model_fsdp_0_rank{torch.distributed.get_rank()}.bin", weights_only=False)
        return {name: value.full_tensor() for name, value in own.items()}

    source = case("per-rank/accelerate-w2")  # It is of the torch that runs this test.
    out = convert(source.input, tmp_path / "out", "--shards", 3)
    source.assert_model(run_job(3, whole))


@pytest.mark.parametrize("kind", ["model", "optim", "extra_state"])
def test_a_file_that_one_rank_lacks_is_named(kind, tmp_path):
    source = ACTOR.copy_to(tmp_path / "in")
    (source / f"{kind}_world_size_2_rank_1.pt").unlink()
    assert f"{kind}_world_size_2_rank_1.pt" in refusal(source, tmp_path / "out", "--shards", 3)


def test_files_of_two_world_sizes_are_refused(tmp_path):
    source = ACTOR.copy_to(tmp_path / "in")
    shutil.copy(source / "model_world_size_2_rank_0.pt", source / "model_world_size_1_rank_0.pt")
    assert "two saves" in refusal(source, tmp_path / "out", "--to", "hf")


def test_hybrid_groups_must_divide_the_ranks(tmp_path):
    assert "groups of 2" in refusal(ACTOR.input, tmp_path / "out", "--shards", 3, "--fsdp-size", 2, status=2)


def test_the_critic_is_exported_by_its_key(tmp_path):
    out = convert(RUN.input, tmp_path / "out", "--to", "hf", "--model-key", "critic")
    assert "score.weight" in load_file(out / "model.safetensors")
    assert "optimizer" in notes(out, "dropped")


@pytest.mark.parametrize("folder", ["model", "."], ids=["current", "older"])
def test_the_weights_of_the_megatron_backend_are_exported(folder, tmp_path):
    """Megatron-Bridge's files, arranged as verl's source has them."""
    saved = unpack("bridge-0.8-qwen3_next", tmp_path)
    role = tmp_path / "run" / STEP / "actor" / folder
    shutil.copytree(saved / "iter_0000000", role / "dist_ckpt", ignore=shutil.ignore_patterns("*.yaml", "train_state*"))
    shutil.copytree(saved.parent / "expected", role / "huggingface", ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "run/latest_checkpointed_iteration.txt").write_text("3")
    assert_same(weights(convert(tmp_path / "run", tmp_path / "out", "--to", "hf")), expected(saved))
    assert "any data-parallel size" in refusal(tmp_path / "run", tmp_path / "other", "--tp", 1)


def test_a_run_gains_a_step(tmp_path):
    source = RUN.copy_to(tmp_path / "in")
    out = convert(source, tmp_path / "out", "--shards", 3)
    shutil.copytree(source / STEP, source / "global_step_10")
    convert(source, out, "--shards", 3, "--step", 10, "--latest")
    assert (out / "latest_checkpointed_iteration.txt").read_text() == "10" and (out / STEP / "actor").is_dir()
    assert "whole step" in refusal(
        source / STEP / "actor", out / "global_step_11/actor", "--shards", 3, "--latest", status=2
    )
