"""A small GPT under megatron.training, on CPU: its arguments, model builder, save_checkpoint and load_checkpoint.

The first weights follow from their global names, and each gradient from its own weight. So jobs of all layouts hold
the same numbers after the same steps, bit for bit.
"""

import sys
import zlib

import engine
import stand_ins
import torch
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import ShardedTensor, apply_factories
from megatron.core.enums import ModelType
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.utils import unwrap_model
from megatron.training import global_vars
from megatron.training.argument_utils import (
    gpt_config_from_args,
    hybrid_config_from_args,
    pretrain_cfg_container_from_args,
)
from megatron.training.arguments import parse_and_validate_args
from megatron.training.checkpointing import save_checkpoint
from megatron.training.initialize import initialize_megatron
from megatron.training.training import setup_model_and_optimizer

STEPS, BATCH, VOCABULARY = 2, 12, 32
TOKENS = torch.arange(12).reshape(2, 6)
RESHARDABLE = "--ckpt-format", "torch_dist", "--dist-ckpt-optim-fully-reshardable"
FLAT = "--ckpt-format", "torch_dist"
LEGACY = "--ckpt-format", "torch"
LLAMA = "--group-query-attention --num-query-groups 2 --swiglu --disable-bias-linear"
ARGUMENTS = f"""
    --num-layers 2 --hidden-size 8 --ffn-hidden-size 12 --num-attention-heads 4 --kv-channels 4
    --seq-length 16 --max-position-embeddings 16
    --position-embedding-type rope --rotary-base 500 --normalization RMSNorm --norm-epsilon 1e-3
    --untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0
    --tokenizer-type NullTokenizer --vocab-size {VOCABULARY} --make-vocab-size-divisible-by 16 --mock-data
    --micro-batch-size 1 --global-batch-size {BATCH} --train-iters 100 --eval-iters 0 --eval-interval 1000
    --lr 0.01 --min-lr 0.001 --lr-warmup-iters 4 --lr-decay-style cosine --weight-decay 0.1 --clip-grad 0
    --use-distributed-optimizer --save-interval 1 --no-one-logger
    --distributed-backend gloo --transformer-impl local --use-cpu-initialization --disable-jit-fuser
    --no-gradient-accumulation-fusion --no-persist-layer-norm --no-rope-fusion --no-masked-softmax-fusion
    --no-bias-swiglu-fusion --no-bias-dropout-fusion
"""


def take_step(model, optimizer, scheduler, number):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.main_grad.copy_((parameter.detach().float() * (36 + number)).frac())
    for part in optimizer.chained_optimizers:
        part.prepare_grads()
        part.step_with_ready_grads()
    scheduler.step(increment=BATCH)


def snapshot_of(model, optimizer):
    """What this rank holds."""
    groups = [
        {
            "step": group["step"],
            "lr": group["lr"],
            "masters": [master.detach() for master in group["params"]],
            "moments": [part.optimizer.state[master] for master in group["params"]],
        }
        for part in optimizer.chained_optimizers
        for group in part.optimizer.param_groups
        if group["params"]
    ]
    weights = {name: value.clone() for name, value in model.state_dict().items() if "_extra_state" not in name}
    return {"weights": weights, "groups": groups}


class Run:
    """It loads the checkpoint that `--load` names, as a training script does. Megatron allows one in each process."""

    def __init__(self, *words, model=LLAMA, tp=1, pp=1, ep=1):
        stand_ins.install()
        sizes = "--tensor-model-parallel-size", tp, "--pipeline-model-parallel-size", pp
        sizes += "--expert-model-parallel-size", ep
        sys.argv = ["pretrain_gpt.py", *ARGUMENTS.split(), *model.split(), *map(str, (*sizes, *words))]
        if "--use-precision-aware-optimizer" in sys.argv:
            stand_ins.pretend_precision_aware()
        if "transformer_engine" in sys.argv:
            engine.install()
        if "--hybrid-layer-pattern" in sys.argv:
            del sys.argv[1:3]  # The pattern counts the layers.
        args = parse_and_validate_args()
        config = pretrain_cfg_container_from_args(args, self.model_config(args))
        global_vars.set_run_config(config)
        has_copy = args.mtp_num_layers or not args.untie_embeddings_and_output_weights
        stage_of_copy = -2 if str(args.pipeline_model_parallel_layout).endswith("m|L") else -1
        # Without a GPU, initialize_megatron leaves this out.
        parallel_state.initialize_model_parallel(
            tp,
            pp,
            expert_model_parallel_size=ep,
            get_embedding_ranks=lambda ranks: sorted({ranks[0], ranks[stage_of_copy if has_copy else 0]}),
        )
        initialize_megatron(allow_no_cuda=True, training=True, skip_dependency_compilation=True)
        self.model, self.optimizer, self.scheduler = setup_model_and_optimizer(
            ModelType.encoder_or_decoder,
            cfg_container=config,
            pg_collection=ProcessGroupCollection.use_mpu_process_groups(),
        )
        (self.gpt,) = unwrap_model(self.model)
        self.progress = global_vars.get_train_state()

    @staticmethod
    def model_config(args):
        return (hybrid_config_from_args if args.hybrid_layer_pattern else gpt_config_from_args)(args)

    def fill(self):
        shards = self.gpt.sharded_state_dict(metadata={"dp_cp_group": parallel_state.get_data_parallel_group(True)})
        apply_factories(shards)
        for shard in nested_values(shards):
            if isinstance(shard, ShardedTensor):
                generator = torch.Generator().manual_seed(zlib.crc32(shard.key.encode()))
                whole = torch.randn(shard.global_shape, generator=generator) * 0.3 + ("norm" in shard.key)
                shape = (1,) * shard.prepend_axis_num + tuple(shard.local_shape)
                box = tuple(slice(start, start + size) for start, size in zip(shard.global_offset, shape, strict=True))
                shard.data.data.copy_(whole[box].reshape(shard.local_shape))
        self.optimizer.reload_model_params()
        return self

    def train(self, steps):
        for _ in range(steps):
            self.progress.iteration += 1
            self.progress.consumed_train_samples += BATCH
            take_step(self.gpt, self.optimizer, self.scheduler, self.progress.iteration)
        return self

    def save(self):
        save_checkpoint(self.progress.iteration, self.model, self.optimizer, self.scheduler, 0)

    def snapshot(self):
        counts = self.progress.iteration, self.scheduler.num_steps, self.progress.consumed_train_samples
        return snapshot_of(self.gpt, self.optimizer) | {"counts": counts}

    def masters_and_moments(self):
        """Of a job on one rank, named as in a case's expected files."""
        (part,), found = self.optimizer.chained_optimizers, {"model": {}, "optimizer": {}}
        for name, parameter in self.gpt.named_parameters():
            slots = part._get_main_param_and_optimizer_states(parameter)
            slots = {slot: value.detach().clone().view(parameter.shape) for slot, value in slots.items()}
            found["model"][name] = slots.pop("param")
            found["optimizer"] |= {f"{name}.{slot}": value for slot, value in slots.items()}
        return found

    @torch.no_grad()
    def logits(self):
        """Of a job on one rank."""
        count = TOKENS.shape[1]
        mask = torch.ones(1, 1, count, count, dtype=torch.bool).triu(1)
        mask = None if self.gpt.config.window_size else mask
        return self.gpt.eval()(TOKENS, torch.arange(count).expand_as(TOKENS), mask)[..., :VOCABULARY]


def trained(*words, **sizes):
    return Run(*words, **sizes).fill().train(STEPS)
