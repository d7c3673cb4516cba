"""PyTorch's torch_checkpointing saves a set of files for each item, and loads ours without a resharder."""

import pytest
import torch
import torch.distributed as dist
from jobs import global_loss, run_job
from program import convert
from tiny_llama import loss_at, new_model
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch_checkpointing import CheckpointManager
from torch_checkpointing.storage.filesystem import LocalFileSystemStorageConfig


def train(folder, resumes):
    model = fully_shard(new_model(int(resumes)), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    config = CheckpointManager.Config.with_sync_save()
    config.storage_config = LocalFileSystemStorageConfig(use_direct_io=False)  # Its writes are not aligned for ext4.
    manager, losses = config.build(), []
    for step in range(3 * resumes, 6):
        if step == 3:
            weights, state = get_state_dict(model, optimizer)
            items = {"model": weights, "optimizer": state, "step": 0 if resumes else step}
            if resumes:
                items = manager.load(folder, into=items)
                assert items["step"] == step
                set_state_dict(model, optimizer, model_state_dict=items["model"], optim_state_dict=items["optimizer"])
            else:
                manager.save(str(folder), items)
        loss = loss_at(model, step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(global_loss(loss))
    return losses[-3:]


def test_a_step_goes_on_at_other_sizes(tmp_path):
    losses = run_job(3, train, tmp_path / "in", False)
    for world in 4, 2:
        out = convert(tmp_path / "in", tmp_path / f"on{world}", "--shards", world)
        assert run_job(world, train, out, True) == pytest.approx(losses, abs=1e-5)
