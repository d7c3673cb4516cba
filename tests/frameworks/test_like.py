"""A live run moves between real frameworks."""

import functools

import fsdp2
import pytest
import torch
import zero
from jobs import run_job
from program import convert, notes, refusal
from trees import assert_same

ZERO_3 = zero.config(3, sub_group_size=300)


def save_fsdp2_template(folder):
    run = fsdp2.Run(seed=7)
    run.train(1)
    run.save(folder)


def save_zero_template(settings, folder):
    zero.save_midway(settings, folder, steps=1, seed=7)


def go_on_under_fsdp2(folder, next_folder):
    run = fsdp2.Run(seed=1)
    run.load(folder)
    arrived = run.snapshot(), run.train(2)
    run.save(next_folder)
    return *arrived, run.snapshot()


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    run_job(3, save_fsdp2_template, folder / "fsdp2")
    run_job(4, save_zero_template, ZERO_3, folder / "zero3")
    return folder


def test_a_run_moves_from_zero_3_to_fsdp2_and_back_in_the_middle_of_a_decay(templates, tmp_path):
    def uninterrupted():
        run = zero.Run(ZERO_3, seed=0)
        run.train(5)
        run.engine.save_checkpoint(tmp_path / "zero")
        return run.snapshot(), run.train(5)

    state, losses = run_job(4, uninterrupted)
    assert state["rates"] == [0.0075, 0.0075]

    there = convert(tmp_path / "zero", tmp_path / "there", "--like", templates / "fsdp2")
    arrived, first_losses, left = run_job(3, go_on_under_fsdp2, there, tmp_path / "step7")
    assert_same(arrived, state)

    back = convert(tmp_path / "step7", tmp_path / "back", "--like", templates / "zero3")
    assert (back / "latest").read_text() == "global_step7"
    returned, last_losses = run_job(4, zero.resume, ZERO_3, back)
    assert_same(returned, left)
    assert first_losses + last_losses == pytest.approx(losses, rel=1e-5)


def test_a_run_changes_its_zero_stage(tmp_path):
    state, losses = run_job(2, zero.save_midway, ZERO_3, tmp_path / "in")
    round_robin = zero.config(2, round_robin_gradients=True)
    run_job(2, save_zero_template, round_robin, tmp_path / "template")
    out = convert(tmp_path / "in", tmp_path / "out", "--like", tmp_path / "template", "--shards", 3)
    resumed_state, resumed_losses = run_job(3, zero.resume, round_robin, out)
    assert_same(resumed_state, state)
    assert resumed_losses == pytest.approx(losses, rel=1e-5)


@pytest.mark.parametrize("stage", [2, 3])
def test_without_a_template_the_default_arrangement_fits_a_job_in_the_models_order(stage, tmp_path):
    state, _ = run_job(2, fsdp2.save_midway, tmp_path / "in")
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "deepspeed", "--zero-stage", stage)
    assert "--like" in notes(out, "guessed")

    def resume():
        run = zero.Run(zero.config(stage), seed=1)
        run.engine.load_checkpoint(str(out), load_lr_scheduler_states=False)
        return run.snapshot()

    assert_same(run_job(2, resume), state)


def test_the_position_of_deepspeeds_own_scheduler_is_carried_both_ways(templates, tmp_path):
    warm_up = ZERO_3 | {"scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 10}}}
    run_job(2, functools.partial(zero.save_midway, steps=4), warm_up, tmp_path / "in")
    there = convert(tmp_path / "in", tmp_path / "there", "--like", templates / "fsdp2")
    assert (
        torch.load(convert(there, tmp_path / "whole", "--to", "torch") / "state.pt")["state"]["scheduler"]["last_epoch"]
        == 4
    )
    back = convert(there, tmp_path / "back", "--like", tmp_path / "in")
    name = "global_step4/zero_pp_rank_0_mp_rank_00_model_states.pt"
    assert (
        torch.load(back / name, weights_only=False)["lr_scheduler"]
        == torch.load(tmp_path / "in" / name, weights_only=False)["lr_scheduler"]
    )


def test_a_model_alone_keeps_neither_the_templates_moments_nor_a_silence(templates, tmp_path):
    weights = fsdp2.llama(seed=3).state_dict()
    torch.save(weights, tmp_path / "model.pt")
    message = refusal(tmp_path / "model.pt", tmp_path / "out", "--like", templates / "fsdp2")
    resets = message.split("add ")[-1].split()
    assert set(resets) == {"--reset", "optimizer", "lr", "scheduler", "step"}
    out = convert(tmp_path / "model.pt", tmp_path / "out", "--like", templates / "fsdp2", *resets)
    state, _ = run_job(2, fsdp2.resume, out)
    assert_same(state["weights"], dict(weights))
    assert not any(value.any() for slots in state["state"].values() for value in slots.values())
