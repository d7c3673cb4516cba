"""Lightning's Trainer with ModelParallelStrategy, which is FSDP2, on CPU."""

import lightning
import torch
import torch.distributed as dist
from jobs import global_loss
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy
from tiny_llama import gathered, logits, loss_at, new_model
from torch.distributed.fsdp import fully_shard

STEPS = 3


class Module(lightning.LightningModule):
    def __init__(self, seed):
        super().__init__()
        self.save_hyperparameters()
        self.model, self.losses = new_model(seed), []

    def configure_model(self):
        for module in [*self.model.model.layers, self.model]:
            fully_shard(module, mesh=self.device_mesh["data_parallel"], reshard_after_forward=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 20)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def training_step(self, _):
        loss = loss_at(self.model, self.global_step)
        self.losses.append(global_loss(loss))
        return loss


class SaveMidway(lightning.Callback):
    def __init__(self, folder):
        self.folder, self.truth = folder, None

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == STEPS:
            trainer.save_checkpoint(self.folder)
            self.truth = gathered(module, trainer.optimizers[0]) | {"logits": logits(module.model)}


class StartedRanks(LightningEnvironment):
    """The ranks and their process group are there already."""

    creates_processes_externally = True
    main_port = 0


def fit(module, callbacks=(), checkpoint=None):
    world = dist.get_world_size()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world,
        strategy=ModelParallelStrategy(data_parallel_size=world, tensor_parallel_size=1),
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


def save(folder):
    """Returns the tensors and logits at the save, and the losses that follow it."""
    saver = SaveMidway(folder)
    losses = fit(Module(seed=0), [saver])
    return saver.truth | {"losses": losses[STEPS:]}


def resume(folder):
    return fit(Module(seed=1), checkpoint=folder)
