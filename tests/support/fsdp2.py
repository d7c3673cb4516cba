"""A small Llama that trains under FSDP2 and saves with DCP."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from jobs import global_loss, my_batch
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 67


def llama(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 22, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes))


def adamw(model):
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    others = [parameter for parameter in model.parameters() if parameter.dim() <= 1]
    return torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0.0}], lr=0.01)


def linear_decay(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 20)


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


class Run:
    def __init__(self, seed):
        self.model = llama(seed)
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in [*self.model.model.layers, self.model]:
            fully_shard(module, mesh=mesh)
        self.optimizer = adamw(self.model)
        self.scheduler = linear_decay(self.optimizer)
        self.step = 0

    def train(self, steps):
        losses = []
        for _ in range(steps):
            tokens = my_batch(self.step, VOCABULARY)
            loss = self.model(tokens, labels=tokens).loss
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()
            self.step += 1
            losses.append(global_loss(loss))
        return losses

    def tree(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optim": optimizer, "scheduler": self.scheduler.state_dict(), "step": self.step}

    def save(self, folder):
        dcp.save(self.tree(), checkpoint_id=folder)

    def load(self, folder):
        tree = self.tree()
        dcp.load(tree, checkpoint_id=folder)
        set_state_dict(self.model, self.optimizer, model_state_dict=tree["model"], optim_state_dict=tree["optim"])
        self.scheduler.load_state_dict(tree["scheduler"])
        self.step = tree["step"]

    def snapshot(self):
        named = dict(self.model.named_parameters())
        return {
            "weights": {name: whole(parameter) for name, parameter in named.items()},
            "state": {
                name: {slot: whole(value) for slot, value in self.optimizer.state[parameter].items()}
                for name, parameter in named.items()
            },
            "rates": [group["lr"] for group in self.optimizer.param_groups],
        }


def save_midway(folder, steps=3):
    """Returns the state at the save, and the losses that follow it."""
    run = Run(seed=0)
    run.train(steps)
    run.save(folder)
    return run.snapshot(), run.train(3)


def resume(folder):
    run = Run(seed=1)
    run.load(folder)
    return run.snapshot(), run.train(3)
