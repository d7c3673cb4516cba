"""The Llama of fsdp2.py, training under DeepSpeed."""

import os
import sys

os.environ.update(DS_ACCELERATOR="cpu", TORCH_COMPILE_DISABLE="1")

import deepspeed
import deepspeed.comm.torch
import deepspeed.runtime.zero.muon.muon_optimizer  # Takes seconds, which each forked rank would spend again.
import fsdp2
import torch
import torch.distributed as dist
from deepspeed.runtime.zero import GatheredParameters
from jobs import global_loss, my_batch

# DeepSpeed would compile a shared-memory transport here. Without it, it uses gloo.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None


def config(stage, bf16=False, **zero_options):
    sizes = {"reduce_bucket_size": 5000, "allgather_bucket_size": 5000}
    return {"zero_optimization": {"stage": stage, **sizes, **zero_options}, "bf16": {"enabled": bf16}}


def make_engine(settings, seed, frozen):
    model = fsdp2.llama(seed)
    for name in frozen:
        model.get_parameter(name).requires_grad = False
    optimizer = fsdp2.adamw(model)
    own = None if "scheduler" in settings else fsdp2.linear_decay(optimizer)
    batch = {"train_batch_size": 12, "gradient_clipping": 0.0, "zero_allow_untested_optimizer": True}
    return deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=own, config=batch | settings)[0]


class Run:
    def __init__(self, settings, seed=0, frozen=(), engine=None):
        self.engine = engine or make_engine(settings, seed, frozen)
        self.stage = settings["zero_optimization"]["stage"]

    def train(self, steps):
        losses = []
        for _ in range(steps):
            tokens = my_batch(self.engine.global_steps, fsdp2.VOCABULARY)
            loss = self.engine(tokens, labels=tokens).loss
            self.engine.backward(loss)
            self.engine.step()
            losses.append(global_loss(loss))
        return losses

    def flat_state(self):
        """For each flat tensor of stages 1 and 2: its master, its parameters, and their offsets."""
        zero = self.engine.optimizer
        parts = zero.single_partition_of_fp32_groups, zero.round_robin_bit16_groups, zero.round_robin_bit16_offsets
        return zip(*parts, strict=True)

    def gather(self, parameter, slot):
        """DeepSpeed's own accessors are wrong under round_robin_gradients, so stages 1 and 2 go by the live buffers."""
        if self.stage == 3 or not hasattr(self.engine.optimizer, "round_robin_bit16_groups"):
            if slot is None:
                return deepspeed.utils.safe_get_full_fp32_param(parameter).clone()
            return deepspeed.utils.safe_get_full_optimizer_state(parameter, slot).clone()
        for master, members, offsets in self.flat_state():
            for member, offset in zip(members, offsets, strict=True):
                if member is parameter:
                    part = master.detach() if slot is None else self.engine.optimizer.optimizer.state[master][slot]
                    dist.all_gather(parts := [torch.empty_like(part) for _ in range(dist.get_world_size())], part)
                    return torch.cat(parts)[offset : offset + parameter.numel()].view(parameter.shape)

    def snapshot(self):
        """As fsdp2.Run gives it."""
        inner = self.engine.optimizer.optimizer
        (step,) = {float(state["step"]) for state in inner.state.values()}
        weights, state = {}, {}
        for name, parameter in self.engine.module.named_parameters():
            with GatheredParameters([parameter], enabled=self.stage == 3):
                weights[name] = parameter.detach().clone()
            if parameter.requires_grad:
                weights[name] = self.gather(parameter, None)
                state[name] = {slot: self.gather(parameter, slot) for slot in ["exp_avg", "exp_avg_sq"]}
                state[name]["step"] = torch.tensor(step)
        return {"weights": weights, "state": state, "rates": [group["lr"] for group in inner.param_groups]}


def save_midway(settings, folder, steps=3, frozen=(), seed=0, **client_state):
    run = Run(settings, seed, frozen)
    run.train(steps)
    run.engine.save_checkpoint(folder, client_state=client_state)
    return run.snapshot(), run.train(3)


def resume(settings, folder, frozen=()):
    run = Run(settings, 1, frozen)
    assert run.engine.load_checkpoint(str(folder))[0] is not None
    return run.snapshot(), run.train(3)
