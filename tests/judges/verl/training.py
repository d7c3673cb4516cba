"""verl's own wrapping and checkpoint manager, on CPU. No Ray cluster is started."""

from dataclasses import dataclass

import peft
import torch
import torch.distributed as dist
from jobs import global_loss, my_batch
from tiny_llama import VOCABULARY, gathered, logits, loss_at, new_model
from tokenizers import Tokenizer, models
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
from transformers import AutoModelForTokenClassification, PreTrainedTokenizerFast
from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager
from verl.utils.fsdp_utils import apply_fsdp2, get_fsdp_wrap_policy

STEPS = 3
MODEL_FILES = "model_world_size_2_rank_{rank}.pt"


@dataclass
class Setup:
    version: int = 2
    fsdp_size: int | None = None
    lora: bool = False
    tied: bool = False
    original_parameters: bool = False
    critic: bool = False

    def __str__(self):
        return "-".join(f"{key}={value}" for key, value in vars(self).items() if value)


def new_tokenizer():
    words = models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0")
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="0", eos_token="2")


def unwrapped_model(setup, seed):
    model = new_model(seed, num_hidden_layers=2, tie_word_embeddings=setup.tied)
    if setup.critic:
        model.config.update({"num_labels": 1, "classifier_dropout": 0.0})
        model.config.architectures = ["LlamaForTokenClassification"]
        return AutoModelForTokenClassification.from_config(model.config)
    if setup.lora:
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=6, target_modules=["q_proj", "v_proj"])
        return peft.get_peft_model(model, config)
    return model


def wrapped_model(setup, seed):
    model, world = unwrapped_model(setup, seed), dist.get_world_size()
    if setup.fsdp_size:
        mesh = init_device_mesh("cpu", (world // setup.fsdp_size, setup.fsdp_size), mesh_dim_names=["ddp", "fsdp"])
    else:
        mesh = init_device_mesh("cpu", (world,), mesh_dim_names=["fsdp"])
    if setup.version == 2:
        apply_fsdp2(model, {"mesh": mesh, "reshard_after_forward": True}, {})
        return model
    return FullyShardedDataParallel(
        model,
        auto_wrap_policy=get_fsdp_wrap_policy(model, {}, is_lora=setup.lora),
        device_id=torch.device("cpu"),
        sharding_strategy=ShardingStrategy.HYBRID_SHARD if setup.fsdp_size else ShardingStrategy.FULL_SHARD,
        device_mesh=mesh,
        use_orig_params=setup.original_parameters,
    )


class Run:
    def __init__(self, setup, seed=0):
        self.setup = setup
        self.model = wrapped_model(setup, seed)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 1 - step / 20)
        self.manager = FSDPCheckpointManager(self.model, self.optimizer, self.scheduler, new_tokenizer())

    def loss(self):
        step = self.scheduler.last_epoch
        if self.setup.critic:
            return (self.model(my_batch(step, VOCABULARY)).logits - 1).square().mean()
        return loss_at(self.model, step)

    def train(self):
        losses = []
        for _ in range(STEPS):
            loss = self.loss()
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()
            losses.append(global_loss(loss))
        return losses


def save(folder, setup):
    """Returns the tensors and logits at the save, and the losses that follow."""
    run = Run(setup)
    run.train()
    run.manager.save_checkpoint(str(folder), global_step=STEPS)
    return gathered(run.model, run.optimizer) | {"logits": logits(run.model), "losses": run.train()}


def resume(folder, setup):
    run = Run(setup, seed=1)
    run.manager.load_checkpoint(str(folder))
    return run.train()


def save_run(run, setup):
    """A step of PPO's trainer around an actor and a critic. Returns what `save` does for each."""
    step = run / f"global_step_{STEPS}"
    truth = {"actor": save(step / "actor", setup), "critic": save(step / "critic", Setup(setup.version, critic=True))}
    if dist.get_rank() == 0:
        torch.save({"_num_yielded": STEPS}, step / "data.pt")
        (run / "latest_checkpointed_iteration.txt").write_text(str(STEPS))
    return truth
