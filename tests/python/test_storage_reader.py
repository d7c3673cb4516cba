"""A real FSDP2 job loads straight from a real DeepSpeed job's files."""

import fsdp2
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import zero
from cases import case
from jobs import run_job
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from trees import assert_same

from reshard.dcp import StorageReader


def resume_from(folder):
    run, reader = fsdp2.Run(seed=1), StorageReader(folder)
    model, optimizer = get_state_dict(run.model, run.optimizer)
    tree = {"model": model, "optim": optimizer, "global_steps": 0, "lr_scheduler": {"last_epoch": 0}}
    metadata = reader.checkpoint.bytes_read
    dcp.load(tree, storage_reader=reader)
    set_state_dict(run.model, run.optimizer, model_state_dict=tree["model"], optim_state_dict=tree["optim"])
    run.step, run.scheduler.last_epoch = tree["global_steps"], tree["lr_scheduler"]["last_epoch"]
    own = 3 * sum(parameter.to_local().nbytes for parameter in run.model.parameters())
    assert reader.checkpoint.bytes_read - metadata == own, f"rank {dist.get_rank()} fetched more than its slices"
    return run.snapshot(), run.train(3)


def test_3_ranks_load_weights_and_optimizer_from_4_shards_of_zero_3(tmp_path):
    state, losses = run_job(4, zero.save_midway, zero.config(3, sub_group_size=300), tmp_path)
    arrived, next_losses = run_job(3, resume_from, tmp_path)
    assert_same(arrived, state)
    assert next_losses == pytest.approx(losses, rel=1e-5)


def test_a_bare_model_loads_and_a_wrong_name_or_shape_is_refused():
    stored = case("xla-fsdp/torchacc-flat-adamw-w4")
    model = {name: torch.zeros_like(tensor) for name, tensor in stored.expected("model").items()}
    dcp.load(model, storage_reader=StorageReader(stored.input, model_at=""))
    stored.assert_model(model)
    for wrong, message in [("other", "Missing key"), (next(iter(model)), "Size mismatch")]:
        with pytest.raises(dcp.CheckpointException, match=message):
            dcp.load({wrong: torch.zeros(1, 1, 1)}, storage_reader=StorageReader(stored.input, model_at=""))
