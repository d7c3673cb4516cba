"""The Llama of fsdp2.py, training under Composer."""

import os

import fsdp2
import torch
from composer import Trainer
from composer.models import ComposerModel
from composer.optim import DecoupledAdamW, LinearScheduler
from composer.utils import dist


class Wrapped(ComposerModel):
    def __init__(self, seed):
        super().__init__()
        self.model = fsdp2.llama(seed)

    def forward(self, batch):
        return self.model(batch, labels=batch)

    def loss(self, outputs, batch):
        return outputs.loss


def trainer(seed, **options):
    os.environ.update(NODE_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    model = Wrapped(seed)
    tokens = torch.randint(fsdp2.VOCABULARY, (120, 8), generator=torch.Generator().manual_seed(0))
    loader = torch.utils.data.DataLoader(tokens, 12 // dist.get_world_size(), sampler=dist.get_sampler(tokens))
    optimizer = DecoupledAdamW(model.parameters(), lr=0.01)
    quiet = {"progress_bar": False, "log_to_console": False, "run_name": "run", "seed": 3}
    return Trainer(
        model=model,
        train_dataloader=loader,
        optimizers=optimizer,
        schedulers=LinearScheduler(t_max="10ba"),
        max_duration="6ba",
        device="cpu",
        **quiet,
        **options,
    )
