"""Lightning's Trainer on CPU, with the strategy fsdp2 (ModelParallelStrategy), ddp or zero<stage>."""

import os
import sys

os.environ.update(DS_ACCELERATOR="cpu", TORCH_COMPILE_DISABLE="1")

import deepspeed.comm.torch  # noqa: F401
import lightning
import torch
import torch.distributed as dist
from jobs import global_loss
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, ModelParallelStrategy
from tiny_llama import gathered, logits, loss_at, new_model
from torch.distributed.fsdp import fully_shard

STEPS = 3


class Module(lightning.LightningModule):
    def __init__(self, seed):
        super().__init__()
        self.save_hyperparameters()
        self.model, self.losses = new_model(seed), []

    def configure_model(self):
        for module in [*self.model.model.layers, self.model] if self.device_mesh else []:
            fully_shard(module, mesh=self.device_mesh["data_parallel"], reshard_after_forward=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 20)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def training_step(self, _):
        loss = loss_at(self.model, self.global_step)
        self.losses.append(global_loss(loss))
        return loss


class WithTwoOptimizers(Module):
    def __init__(self, seed):
        super().__init__(seed)
        self.automatic_optimization = False

    def configure_optimizers(self):
        matrices, vectors = ([one for one in self.parameters() if one.dim() == axes] for axes in (2, 1))
        return torch.optim.SGD(matrices, lr=0.1, momentum=0.9), torch.optim.AdamW(vectors, lr=0.01)

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        first, second = self.optimizers()
        first.step()
        second.optimizer.step()  # Not through Lightning, which would count it as a further step.
        self.zero_grad()


class SaveMidway(lightning.Callback):
    def __init__(self, folder):
        self.folder, self.truth = folder, {}

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == STEPS:
            trainer.save_checkpoint(self.folder)
            if module.device_mesh and module.automatic_optimization:
                self.truth = gathered(module, trainer.optimizers[0]) | {"logits": logits(module.model)}


class StartedRanks(LightningEnvironment):
    """The ranks and their process group are there already."""

    creates_processes_externally = True
    main_port = 0


def strategy_of(kind, world):
    if kind == "fsdp2":
        return ModelParallelStrategy(data_parallel_size=world, tensor_parallel_size=1)
    if kind == "ddp":
        return DDPStrategy()
    # Lightning allows DeepSpeed only on GPUs, though DeepSpeed runs without.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    strategies = sys.modules[DeepSpeedStrategy.__module__]
    strategies.CUDAAccelerator = lightning.pytorch.accelerators.CPUAccelerator
    strategies._validate_device_index_selection = lambda _: None
    DeepSpeedStrategy.root_device = torch.device("cpu", 0)
    sizes = {"allgather_bucket_size": 5000, "reduce_bucket_size": 5000, "logging_batch_size_per_gpu": 1}
    return DeepSpeedStrategy(stage=int(kind[-1]), overlap_comm=False, process_group_backend="gloo", **sizes)


def fit(module, kind, callbacks=(), checkpoint=None):
    world = dist.get_world_size()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world,
        strategy=strategy_of(kind, world),
        plugins=[StartedRanks()],
        callbacks=list(callbacks),
        max_steps=2 * STEPS,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    trainer.fit(module, torch.utils.data.DataLoader(range(100)), ckpt_path=checkpoint)
    return module.losses


def save(folder, kind="fsdp2", seed=0, callbacks=(), make=Module):
    """Returns the losses that follow the save, and with FSDP2 the tensors and logits at it."""
    saver = SaveMidway(folder)
    losses = fit(make(seed), kind, [*callbacks, saver])
    return saver.truth | {"losses": losses[STEPS:]}


def resume(folder, kind="fsdp2", make=Module):
    return fit(make(seed=1), kind, checkpoint=folder)
