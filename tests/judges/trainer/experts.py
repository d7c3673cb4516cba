"""A mixture of DeepSpeed's own experts."""

import torch
import torch.distributed as dist
import zero
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from jobs import global_loss
from torch import nn

WIDTH, EXPERTS = 10, 4
BATCH = {"train_batch_size": 12, "gradient_clipping": 0.0, "zero_allow_untested_optimizer": True}


class Mixture(nn.Module):
    """No token is dropped or chosen at random, so the ranks' number does not change the result."""

    def __init__(self, degree):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)
        self.layers = nn.ModuleList(
            MoE(WIDTH, nn.Linear(WIDTH, WIDTH), EXPERTS, degree, capacity_factor=EXPERTS, use_rts=False) for _ in "ab"
        )

    def forward(self, x):
        x = self.first(x)
        for layer in self.layers:
            x = x + layer(x)[0]
        return x.square().mean()


def weights_of_all_ranks(model):
    """Each rank numbers its own experts from 0."""
    own = {}
    for name, value in model.state_dict().items():
        parts = name.split(".")
        if "deepspeed_experts" in parts:
            layer = model.layers[int(parts[1])]
            parts[5] = str(int(parts[5]) + dist.get_rank(layer.deepspeed_moe.ep_group) * layer.num_local_experts)
        own[".".join(parts)] = value.clone()
    dist.all_gather_object(ranks := [None] * dist.get_world_size(), own)
    return {name: value for rank in ranks for name, value in rank.items()}


def with_experts(settings, degree, folder, resumes, seed=0):
    torch.manual_seed(seed + dist.get_rank() + 10 * resumes)
    zero.deepspeed.init_distributed("gloo")
    model = Mixture(degree)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    groups = split_params_into_different_moe_groups_for_optimizer({"params": list(model.parameters()), "name": "all"})
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    engine = zero.deepspeed.initialize(model=model, optimizer=optimizer, config=BATCH | settings)[0]
    losses = []
    for step in range(3 * resumes, 6):
        if step == 3:
            (engine.load_checkpoint if resumes else engine.save_checkpoint)(folder)
            weights = weights_of_all_ranks(model)
        batch = torch.randn(96, WIDTH, generator=torch.Generator().manual_seed(step))
        loss = engine(batch.chunk(dist.get_world_size())[dist.get_rank()])
        engine.backward(loss)
        engine.step()
        losses.append(global_loss(loss))
    return {"weights": weights, "losses": losses[-3:]}
