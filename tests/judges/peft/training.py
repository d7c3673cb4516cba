"""LoRA under peft and FSDP2, on CPU."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from jobs import global_loss
from peft import LoraConfig, get_peft_model
from tiny_llama import logits, loss_at, new_model
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

STEPS = 3


def with_adapter(base):
    """Both matrices start at random, so that the adapter changes the logits from the start."""
    return get_peft_model(base, LoraConfig(r=2, lora_alpha=6, target_modules="all-linear", init_lora_weights=False))


class Run:
    def __init__(self, seed=0):
        self.model = with_adapter(new_model(seed))
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in [*self.model.get_base_model().model.layers, self.model]:
            fully_shard(module, mesh=mesh, reshard_after_forward=True)
        self.optimizer = torch.optim.AdamW([p for p in self.model.parameters() if p.requires_grad], lr=0.01)

    def train(self, first):
        losses = []
        for step in range(first, first + STEPS):
            loss = loss_at(self.model, step)
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(global_loss(loss))
        return losses

    def state(self):
        return dict(zip(("model", "optimizer"), get_state_dict(self.model, self.optimizer), strict=True))


def save(folder):
    """Returns the logits at the save, and the losses that follow it."""
    run = Run()
    run.train(0)
    dcp.save(run.state(), checkpoint_id=folder)
    return {"logits": logits(run.model), "losses": run.train(STEPS)}


def resume(folder):
    run = Run(seed=1)
    state = run.state()
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(run.model, run.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return run.train(STEPS)
