"""verl's own FSDP2 wrapping and checkpoint manager, on CPU. No Ray cluster is started."""

import torch
import torch.distributed as dist
from tiny_llama import VOCABULARY, gathered, logits, loss_at, new_model
from tokenizers import Tokenizer, models
from torch.distributed.device_mesh import init_device_mesh
from transformers import PreTrainedTokenizerFast
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager
from verl.utils.fsdp_utils import apply_fsdp2

STEPS = 3
MODEL_FILES = "model_world_size_2_rank_{rank}.pt"


def new_tokenizer():
    words = models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0")
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="0", eos_token="2")


class Run:
    def __init__(self):
        self.model = new_model()
        mesh = init_device_mesh("cpu", (dist.get_world_size(),), mesh_dim_names=["fsdp"])
        apply_fsdp2(self.model, {"mesh": mesh, "reshard_after_forward": True}, {})
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 1 - step / 20)
        self.manager = FSDPCheckpointManager(self.model, self.optimizer, self.scheduler, new_tokenizer())

    def train(self):
        for _ in range(STEPS):
            loss_at(self.model, self.scheduler.last_epoch).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()


def save(folder):
    """Returns the tensors and logits at the save."""
    run = Run()
    run.train()
    run.manager.save_checkpoint(str(folder), global_step=STEPS)
    return gathered(run.model, run.optimizer) | {"logits": logits(run.model)}
