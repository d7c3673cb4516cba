"""A small Llama under torchtitan's Trainer, on CPU, with its own data loader, optimizer and checkpointer."""

from stand_ins import dense_attention, experts_in_float32  # isort: skip

import contextlib
import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor, distribute_tensor
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data import ConcatThenSplitPackingConfig, GrainDataLoader, SingleDatasetConfig
from torchtitan.components.data.text_datasets import TextProcessor
from torchtitan.components.loss import CrossEntropyLoss
from torchtitan.components.optim import AdamW, LRSchedulersContainer, Optim, OptimizersContainer
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.config import DebugConfig, TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import ComplexRoPE
from torchtitan.models.common.attention import FlexInnerAttention
from torchtitan.models.llama3 import flavors
from torchtitan.trainer import Trainer

STEPS, VOCABULARY, WIDTH, HEADS, CONTEXT = 3, 20, 8, 2, 16

FlexInnerAttention._compiled_flex_attn = dense_attention


class Numbers(BaseTokenizer):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseTokenizer.Config):
        pass

    def __init__(self, config, tokenizer_path):
        super().__init__()

    def encode(self, text, **_):
        return [int(word) for word in text.split()]

    def decode(self, tokens):
        return " ".join(map(str, tokens))

    def get_vocab_size(self):
        return VOCABULARY


class Texts:
    def build(self):
        rows = np.random.default_rng(0).integers(VOCABULARY, size=(60, 9))
        return [{"text": " ".join(map(str, row))} for row in rows]


def model_config(parallelism):
    """torchtitan's own debug model, made smaller."""
    config = flavors.build_model_config("debugmodel", seq_len=CONTEXT, attn_backend="flex", parallelism=parallelism)
    config.dim = config.tok_embeddings.embedding_dim = config.norm.normalized_shape = WIDTH
    config.vocab_size = config.tok_embeddings.num_embeddings = VOCABULARY
    config.lm_head.in_features, config.lm_head.out_features = WIDTH, VOCABULARY
    config.local_compile_regions = []
    config.layers = flavors._build_llama3_layers(
        n_layers=1,
        dim=WIDTH,
        n_heads=HEADS,
        n_kv_heads=1,
        hidden_dim=10,
        rope=ComplexRoPE.Config(dim=WIDTH // HEADS, max_context_length=CONTEXT, theta=500),
        attn_backend="flex",
        enable_sp=parallelism.enable_sequence_parallel,
    )
    return config


class Run:
    """It loads the newest step in `folder`, if there is one."""

    def __init__(self, folder, seed=0, model=None, like_megatron=False, **checkpointing):
        parallelism = ParallelismConfig()
        adam = {"weight_decay": 0.0} if like_megatron else {}
        texts = SingleDatasetConfig(source=Texts(), processor=TextProcessor.Config())
        self.trainer = Trainer.Config(
            model=model or model_config(parallelism),
            parallelism=parallelism,
            tokenizer=Numbers.Config(),
            hf_assets_path=None,
            dataloader=GrainDataLoader.Config(dataset=ConcatThenSplitPackingConfig(dataset=texts)),
            loss=CrossEntropyLoss.Config(global_vocab_size=model.vocab_size if model else VOCABULARY),
            optim=Optim.Config(
                optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=0.01, **adam)]),
                lr_scheduler=LRSchedulersContainer.Config(warmup_steps=0 if like_megatron else 4),
            ),
            training=TrainingConfig(
                num_tokens_per_microbatch_per_dp_rank=2 * CONTEXT,
                max_context_length=CONTEXT,
                steps=100 if like_megatron else 20,
                mixed_precision_param="float32",
                disable_cuda_graphs=True,
            ),
            dump_folder=str(folder.parent),
            checkpointer=CheckpointManager.Config(
                folder=folder.name, interval=1 if model else STEPS, keep_latest_k=0, **checkpointing
            ),
            debug=DebugConfig(seed=seed),
        ).build()
        self.engine = self.trainer.engine
        for module in self.engine.model_parts[0].modules():
            if isinstance(module, FSDPModule):
                module.set_force_sum_reduction_for_comms(True)  # gloo has no scaled sum.
        self.engine.load_checkpoint()
        self.batches = self.trainer.microbatch_generator(self.trainer.dataloader)

    def train(self):
        """Returns this rank's losses."""
        losses = []
        for _ in range(STEPS):
            self.trainer.train_step(self.batches)
            losses.append(self.engine.loss.item())
        return losses

    @torch.no_grad()
    def fill(self, seed):
        """With weights that are large enough for any mistake to show."""
        model = self.engine.model_parts[0]
        biases = [(name, bias) for name, bias in model.named_buffers() if "expert_bias" in name]
        for name, value in [*model.named_parameters(), *biases]:
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()) + seed)
            new = torch.randn(value.shape, generator=generator) * 0.3 + ("norm" in name)
            is_cut = isinstance(value, DTensor)
            value.copy_(distribute_tensor(new, value.device_mesh, value.placements) if is_cut else new)
        return self

    def step_by_weights(self, steps):
        """Each gradient follows from its own weight, as in the judge megatron, and a step counts as its 12 samples."""
        states = self.engine.checkpointer.states
        for _ in range(steps):
            self.engine.num_completed_steps += 1
            self.engine.ntokens_seen += 12 * CONTEXT // torch.distributed.get_world_size()
            for parameter in self.engine.model_parts[0].parameters():
                parameter.grad = (parameter.detach() * (36 + self.engine.num_completed_steps)).frac()
            for optimizer in states["optimizer"].optimizers:
                optimizer.step()
                optimizer.zero_grad()
            states["lr_scheduler"].step()
        return self

    def forward(self):
        """The tokens of the next batch's first text, and their logits. The job cannot go on afterwards."""
        found = []

        def stop(_, inputs, output):
            found.extend([inputs[0].flatten()[:8], output.detach().flatten(0, -2)[:8]])
            raise InterruptedError

        self.engine.model_parts[0].register_forward_hook(stop)
        with experts_in_float32(), contextlib.suppress(InterruptedError):
            self.trainer.train_step(self.batches)
        return found

    def snapshot(self):
        """A copy of all that torchtitan saves, but for the data loader. It is collective."""
        states = self.engine.checkpointer.states
        return {
            part: {key: whole(value) for key, value in states[part].state_dict().items()}
            for part in ("model", "optimizer", "lr_scheduler", "train_state")
        }


def whole(value):
    value = value.full_tensor() if isinstance(value, DTensor) else value
    return value.detach().clone() if torch.is_tensor(value) else value


def save(folder):
    """Returns the state at the save, and the losses that follow it."""
    run = Run(folder)
    run.train()
    run.engine.save_checkpoint()
    return {"state": run.snapshot(), "losses": run.train()}
