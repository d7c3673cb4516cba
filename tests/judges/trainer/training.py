"""transformers' Trainer and accelerate, on CPU. accelerate is told that the ranks are accelerators, or it would use
neither FSDP nor DeepSpeed."""

import os
import sys

os.environ.update(DS_ACCELERATOR="cpu", TORCH_COMPILE_DISABLE="1")

import accelerate
import deepspeed.comm.torch  # noqa: F401
import torch
import torch.distributed as dist
import transformers
from accelerate import utils
from accelerate.state import PartialState
from jobs import global_loss
from tiny_llama import VOCABULARY, loss_at, new_model

STEPS = 3
SAVED = f"checkpoint-{STEPS}"
BATCH = 12


def pretend(kind):
    PartialState._prepare_backend = lambda *_: ("gloo", kind)
    PartialState.set_device = lambda state: setattr(state, "device", torch.device("cpu"))
    torch.cuda.current_device = lambda: "cpu"
    barrier = dist.barrier
    dist.barrier = lambda *words, device_ids=None, **more: barrier(*words, **more)
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None


def settings_of(job):
    """`job` is ddp, fsdp-full, fsdp-sharded or zero<stage>."""
    if job == "ddp":
        return {}
    if job.startswith("fsdp"):
        return {"fsdp": True, "fsdp_config": {"version": 2, "state_dict_type": f"{job[5:].upper()}_STATE_DICT"}}
    sizes = ["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping"]
    zero = {"stage": int(job[-1]), "reduce_bucket_size": 5000, "allgather_bucket_size": 5000}
    return {"deepspeed": dict.fromkeys(sizes, "auto") | {"zero_optimization": zero}}


def sample(index):
    tokens = torch.randint(VOCABULARY, (8,), generator=torch.Generator().manual_seed(index))
    return {"input_ids": tokens, "labels": tokens}


def new_mixture(seed, num_hidden_layers):
    torch.manual_seed(seed)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 8, "moe_intermediate_size": 8, "intermediate_size": 8}
    counts = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts": 2, "num_experts_per_tok": 2}
    config = transformers.Qwen3MoeConfig(**sizes, **counts, num_hidden_layers=num_hidden_layers)
    return transformers.Qwen3MoeForCausalLM(config)


def train(job, run, checkpoint=None, seed=0, make=new_model):
    """Saves after STEPS steps unless it resumes, and returns the losses of as many more."""
    pretend(utils.DistributedType.MULTI_CPU if job == "ddp" else utils.DistributedType.MULTI_GPU)
    arguments = transformers.TrainingArguments(
        str(run),
        per_device_train_batch_size=BATCH // dist.get_world_size(),
        max_steps=2 * STEPS,
        save_steps=STEPS,
        logging_steps=1,
        learning_rate=0.01,
        weight_decay=0.1,
        max_grad_norm=0.0,
        optim="adamw_torch",
        disable_tqdm=True,
        dataloader_pin_memory=False,
        **settings_of(job),
    )
    model = make(seed + bool(checkpoint), num_hidden_layers=2)
    trainer = transformers.Trainer(model, arguments, train_dataset=[sample(index) for index in range(10 * BATCH)])
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry][STEPS:]


def accelerated(folder, models, use_dcp, resumes):
    """The same for a loop of accelerate's with FSDP2, in which each model has its optimizer."""
    pretend(utils.DistributedType.MULTI_GPU)
    plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=2, state_dict_type="SHARDED_STATE_DICT", auto_wrap_policy="transformer_based_wrap"
    )
    accelerator, pairs, losses = accelerate.Accelerator(fsdp_plugin=plugin), [], []
    for seed in range(models):
        model = new_model(seed + 10 * resumes)
        pairs.append(accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01)))
    for step in range(STEPS * resumes, 2 * STEPS):
        if step == STEPS and use_dcp:
            (accelerator.load_state if resumes else accelerator.save_state)(folder)
        for index, (model, optimizer) in enumerate(pairs):
            if step == STEPS and not use_dcp:
                for_model = utils.load_fsdp_model if resumes else utils.save_fsdp_model
                for_optimizer = utils.load_fsdp_optimizer if resumes else utils.save_fsdp_optimizer
                for_model(plugin, accelerator, model, folder, index, use_dcp=False)
                for_optimizer(plugin, accelerator, optimizer, model, folder, index, use_dcp=False)
            loss = loss_at(model, step)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(global_loss(loss))
    return losses[-STEPS * models :]
