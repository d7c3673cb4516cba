"""Real DeepSpeed with the 32-bit Adam of bitsandbytes, which saves its moments in a nested dict."""

import bitsandbytes
import fsdp2
import pytest
import zero
from jobs import run_job
from program import convert, run


def job(stage, seed):
    model = fsdp2.llama(seed)
    settings = zero.config(stage) | {"train_batch_size": 12, "zero_allow_untested_optimizer": True}
    optimizer = bitsandbytes.optim.AdamW32bit(model.parameters(), lr=0.01)
    return zero.Run(settings, engine=zero.deepspeed.initialize(model=model, optimizer=optimizer, config=settings)[0])


def train_and_save(stage, load_from, save_to, more_steps=0):
    running = job(stage, seed=int(bool(load_from)))
    if load_from:
        running.engine.load_checkpoint(str(load_from))
    losses = running.train(3)
    running.engine.save_checkpoint(save_to)
    return losses + running.train(more_steps)


@pytest.mark.parametrize("stage", [2, 3])
def test_a_job_goes_from_2_ranks_to_3_and_back_with_the_losses_of_the_uninterrupted_run(stage, tmp_path):
    losses = run_job(2, train_and_save, stage, None, tmp_path / "2", 6)
    three = convert(tmp_path / "2", tmp_path / "for-3", "--shards", 3)
    run("verify", tmp_path / "2", three)
    assert run_job(3, train_and_save, stage, three, tmp_path / "3") == pytest.approx(losses[3:6], rel=1e-5)
    two = convert(tmp_path / "3", tmp_path / "for-2", "--shards", 2)
    assert run_job(2, train_and_save, stage, two, tmp_path / "last") == pytest.approx(losses[6:], rel=1e-5)
