"""A small GPT under megatron-core, on CPU.

The wheel lacks `megatron.training`, so `save` and `load` here make the calls that its checkpointing makes.

The first weights follow from their global names, and each gradient from its own weight. So jobs of all layouts hold
the same numbers after the same steps, bit for bit, and no two tensors are alike.
"""

import contextlib
import multiprocessing
import warnings
import zlib
from argparse import Namespace
from dataclasses import dataclass, field, replace

import like_transformer_engine
import torch
import torch.distributed as dist
import without_gpu
from jobs import run_job
from trees import assert_same

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # It misses Transformer Engine and Apex.
    from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
    from megatron.core.dist_checkpointing.dict_utils import nested_values
    from megatron.core.dist_checkpointing.mapping import ShardedObject, ShardedTensor, apply_factories
    from megatron.core.dist_checkpointing.strategies import filesystem_async
    from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec
    from megatron.core.optimizer import DistributedOptimizer, OptimizerConfig, get_megatron_optimizer
    from megatron.core.transformer import TransformerConfig
    from megatron.core.transformer.module import Float16Module
    from megatron.core.transformer.moe import moe_utils

moe_utils.te_general_gemm = None  # The router asks for it, but it is defined only with Transformer Engine.


def _keep_step(self, parameter, tensors, fill=DistributedOptimizer._set_main_param_and_optimizer_states):
    """The fused Adam of real jobs has no step for each parameter, so the loader fails on that of torch's Adam."""
    fill(self, parameter, tensors | {"step": self._get_main_param_and_optimizer_states(parameter)["step"]})


DistributedOptimizer._set_main_param_and_optimizer_states = _keep_step

TRACKER = "latest_checkpointed_iteration.txt"

# Under the names that they have in Megatron's `args`.
DEFAULTS = {
    "num_layers": 4,
    "hidden_size": 16,
    "ffn_hidden_size": 24,
    "num_attention_heads": 8,
    "group_query_attention": True,
    "num_query_groups": 4,
    "kv_channels": 4,
    "vocab_size": 60,
    "make_vocab_size_divisible_by": 16,
    "max_position_embeddings": 32,
    "position_embedding_type": "rope",
    "rotary_base": 500,
    "normalization": "RMSNorm",
    "norm_epsilon": 1e-3,
    "swiglu": True,
    "add_bias_linear": False,
    "add_qkv_bias": False,
    "qk_layernorm": False,
    "window_size": None,
    "use_rope_scaling": False,
    "rope_scaling_factor": 8.0,
    "untie_embeddings_and_output_weights": True,
    "num_experts": None,
    "moe_ffn_hidden_size": None,
    "moe_router_topk": 2,
    "moe_router_pre_softmax": False,
    "moe_layer_freq": 1,
    "moe_grouped_gemm": False,
    "moe_shared_expert_intermediate_size": None,
    "transformer_impl": "local",
    "bf16": True,
    "use_distributed_optimizer": True,
    "accumulate_allreduce_grads_in_fp32": True,
    "overlap_grad_reduce": False,
    "ddp_bucket_size": None,
    "decoupled_lr": None,
    "tensor_model_parallel_size": 1,
    "pipeline_model_parallel_size": 1,
    "expert_model_parallel_size": 1,
    "expert_tensor_parallel_size": None,
    "virtual_pipeline_model_parallel_size": None,
    "decoder_first_pipeline_num_layers": None,
    "decoder_last_pipeline_num_layers": None,
    "account_for_embedding_in_pipeline_split": False,
    "account_for_loss_in_pipeline_split": False,
    "pipeline_model_parallel_layout": None,
}


@dataclass(frozen=True)
class Job:
    tp: int = 1
    pp: int = 1
    ep: int = 1
    dp: int = 1
    changes: dict = field(default_factory=dict)

    @property
    def world(self):
        return self.tp * self.pp * self.ep * self.dp

    def at(self, tp=1, pp=1, ep=1, dp=1, **changes):
        return replace(self, tp=tp, pp=pp, ep=ep, dp=dp, changes=self.changes | changes)

    def args(self):
        args = Namespace(**DEFAULTS | self.changes, world_size=self.world, data_parallel_size=self.ep * self.dp)
        args.tensor_model_parallel_size, args.pipeline_model_parallel_size = self.tp, self.pp
        args.expert_model_parallel_size = self.ep
        args.expert_tensor_parallel_size = args.expert_tensor_parallel_size or self.tp
        multiple = args.make_vocab_size_divisible_by * self.tp
        args.padded_vocab_size = -(-args.vocab_size // multiple) * multiple
        args.params_dtype = torch.bfloat16 if args.bf16 else torch.float32
        return args


def config_of(args):
    fields = TransformerConfig.__dataclass_fields__
    return TransformerConfig(
        **{key: value for key, value in vars(args).items() if key in fields and key != "moe_grouped_gemm"},
        layernorm_epsilon=args.norm_epsilon,
        gated_linear_unit=args.swiglu,
        activation_func=torch.nn.functional.silu if args.swiglu else torch.nn.functional.gelu,
        num_moe_experts=args.num_experts,
        num_layers_in_first_pipeline_stage=args.decoder_first_pipeline_num_layers,
        num_layers_in_last_pipeline_stage=args.decoder_last_pipeline_num_layers,
        pipeline_dtype=args.params_dtype,
        use_cpu_initialization=True,
        perform_initialization=False,
    )


def build_chunk(args, config, chunk):
    chunks, stage = args.virtual_pipeline_model_parallel_size, parallel_state.get_pipeline_model_parallel_rank()
    virtual = {"vp_stage": chunk} if chunks else {}
    model = GPTModel(
        config,
        get_gpt_decoder_block_spec(config, False, args.normalization, **virtual),
        args.padded_vocab_size,
        args.max_position_embeddings,
        pre_process=(stage, chunk) == (0, 0),
        post_process=(stage + 1, chunk + 1) == (args.pipeline_model_parallel_size, chunks or 1),
        parallel_output=False,
        share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
        position_embedding_type=args.position_embedding_type,
        rotary_base=args.rotary_base,
        rope_scaling=args.use_rope_scaling,
        rope_scaling_factor=args.rope_scaling_factor,
        **virtual,
    )
    return Float16Module(config, model).module if args.bf16 else model


def fill(model, args, seed):
    """The vocabulary's padding is zero, as it is after Megatron's own resharding."""
    shards = model.sharded_state_dict(metadata={"dp_cp_group": parallel_state.get_data_parallel_group(True)})
    apply_factories(shards)
    for shard in nested_values(shards):
        if not isinstance(shard, ShardedTensor):
            continue
        generator = torch.Generator().manual_seed(zlib.crc32(shard.key.encode()) + seed)
        whole = torch.zeros(shard.global_shape)
        is_padded = shard.key in ("embedding.word_embeddings.weight", "output_layer.weight")
        whole[: args.vocab_size if is_padded else None].normal_(0, 0.3, generator=generator)
        shard.data.data.copy_(whole[shard.global_slice()] + ("norm" in shard.key))


class Run:
    def __init__(self, args, seed=0):
        without_gpu.pretend()
        self.args, self.iteration = args, 0
        if not parallel_state.is_initialized():
            parallel_state.initialize_model_parallel(
                args.tensor_model_parallel_size,
                args.pipeline_model_parallel_size,
                args.virtual_pipeline_model_parallel_size,
                expert_model_parallel_size=args.expert_model_parallel_size,
                expert_tensor_parallel_size=args.expert_tensor_parallel_size,
            )
            tensor_parallel.get_cuda_rng_tracker().fork = lambda *_: contextlib.nullcontext()  # Nothing is drawn.
        self.config = config_of(args)
        self.chunks = [build_chunk(args, self.config, i) for i in range(args.virtual_pipeline_model_parallel_size or 1)]
        for chunk in self.chunks:
            fill(chunk, args, seed)
            if args.transformer_impl != "local":
                like_transformer_engine.rearrange(chunk, args.moe_grouped_gemm)

    def with_optimizer(self):
        args = self.args
        buffers = DistributedDataParallelConfig(
            use_distributed_optimizer=args.use_distributed_optimizer,
            grad_reduce_in_fp32=args.accumulate_allreduce_grads_in_fp32,
            overlap_grad_reduce=args.overlap_grad_reduce,
            bucket_size=args.ddp_bucket_size,
        )
        wrapped = [DistributedDataParallel(self.config, buffers, chunk, i > 0) for i, chunk in enumerate(self.chunks)]
        options = {key: getattr(args, key) for key in ("bf16", "params_dtype", "use_distributed_optimizer")}
        config = OptimizerConfig(lr=0.01, min_lr=0.0, decoupled_lr=args.decoupled_lr, clip_grad=0.0, **options)
        self.optimizer = get_megatron_optimizer(config, wrapped)
        for group in self.optimizer.param_groups:  # As Megatron's scheduler does.
            group.update(lr=group["max_lr"], weight_decay=0.1 * group["wd_mult"])
        return self

    def parameters(self):
        return {(i, name): value for i, chunk in enumerate(self.chunks) for name, value in chunk.named_parameters()}

    def train(self, steps):
        for _ in range(steps):
            self.iteration += 1
            for parameter in self.parameters().values():
                parameter.main_grad.copy_((parameter.detach().float() * (36 + self.iteration)).frac())
            for optimizer in self.optimizer.chained_optimizers:
                optimizer.prepare_grads()
                optimizer.step_with_ready_grads()
        return self

    @torch.no_grad()
    def logits(self, tokens):
        """Of a job with one stage, without the padding."""
        count = tokens.shape[1]
        mask = torch.ones(1, 1, count, count, dtype=torch.bool).triu(1)
        if self.args.window_size:
            mask = None  # Megatron makes its own.
        positions = torch.arange(count).expand_as(tokens)
        return self.chunks[0].eval()(tokens, positions, mask)[..., : self.args.vocab_size]

    def snapshot(self):
        """All that this rank holds."""
        groups = [
            {
                "options": {key: value for key, value in group.items() if key not in ("params", "step")},
                "masters": [master.detach().clone() for master in group["params"]],
                "state": [
                    {k: v.clone() for k, v in part.optimizer.state[master].items()} for master in group["params"]
                ],
            }
            for part in self.optimizer.chained_optimizers
            for group in part.optimizer.param_groups
        ]
        return {"weights": {key: value.detach().clone() for key, value in self.parameters().items()}, "groups": groups}

    def model_keys(self):
        return ["model"] if len(self.chunks) == 1 else [f"model{i}" for i in range(len(self.chunks))]

    def rank_folder(self, folder):
        name = f"mp_rank_{parallel_state.get_tensor_model_parallel_rank():02}"
        if self.args.pipeline_model_parallel_size > 1:
            name += f"_{parallel_state.get_pipeline_model_parallel_rank():03}"
        if self.args.expert_model_parallel_size > 1:
            name += f"_{parallel_state.get_expert_model_parallel_rank():03}"
        return folder / name

    def sharded_state(self, metadata, has_optimizer=True, is_loading=False):
        metadata = metadata | {"dp_cp_group": parallel_state.get_data_parallel_group(True)}
        chunks = zip(self.model_keys(), self.chunks, strict=True)
        state = {key: chunk.sharded_state_dict(metadata=metadata) for key, chunk in chunks}
        if has_optimizer:
            state["optimizer"] = self.optimizer.sharded_state_dict(state, is_loading=is_loading, metadata=metadata)
        return state

    def sharded_rng(self, rng):
        sizes = self.args.pipeline_model_parallel_size, self.args.tensor_model_parallel_size
        place = parallel_state.get_pipeline_model_parallel_rank(), parallel_state.get_tensor_model_parallel_rank()
        if self.args.expert_model_parallel_size == 1:
            return ShardedObject("rng_state", rng, sizes, place, replica_id=parallel_state.get_data_parallel_rank())
        sizes, place = (*sizes, self.args.data_parallel_size), (*place, parallel_state.get_data_parallel_rank())
        return ShardedObject("rng_state", rng, sizes, place)

    def save(self, root, form, **metadata):
        """`form` is "legacy", or the sharding type of a torch_dist checkpoint's optimizer."""
        folder = root / f"iter_{self.iteration:07}"
        folder.mkdir(parents=True, exist_ok=True)
        args = Namespace(**vars(self.args), ckpt_format="torch" if form == "legacy" else "torch_dist")
        common = {"args": args, "checkpoint_version": 3.0, "iteration": self.iteration}
        common["opt_param_scheduler"] = {"num_steps": 12 * self.iteration}
        rng = [{"torch_rng_state": torch.tensor([dist.get_rank()], dtype=torch.uint8)}]
        if form == "legacy":
            own = self.rank_folder(folder)
            own.mkdir(exist_ok=True)
            if args.use_distributed_optimizer:
                self.optimizer.save_parameter_state(own / "distrib_optim.pt")
            if parallel_state.get_expert_data_parallel_rank() == 0:
                models = {key: chunk.state_dict() for key, chunk in zip(self.model_keys(), self.chunks, strict=True)}
                state = common | models | {"optimizer": self.optimizer.state_dict(), "rng_state": rng}
                torch.save(state, own / "model_optim_rng.pt")
        else:
            metadata = {"singleton_local_shards": False, "chained_optim_avoid_prefix": True} | metadata
            if args.use_distributed_optimizer:
                metadata["distrib_optim_sharding_type"] = form
            state = common | self.sharded_state(metadata) | {"rng_state": self.sharded_rng(rng)}
            dist_checkpointing.save(state, folder, content_metadata=metadata)
        dist.barrier()
        if dist.get_rank() == 0:
            (root / TRACKER).write_text(str(self.iteration))
        return self

    @torch.no_grad()
    def load(self, root, has_optimizer=True, unchains=False):
        """`unchains`: from ep 2 to ep 1, Megatron reshards the tensors, but looks for the groups in the wrong place."""
        tracked = (root / TRACKER).read_text()
        folder = root / (tracked if tracked == "release" else f"iter_{int(tracked):07}")
        is_legacy = not dist_checkpointing.check_is_distributed_checkpoint(folder)
        if is_legacy:
            state = torch.load(self.rank_folder(folder) / "model_optim_rng.pt", weights_only=False)
            for key in "tensor_model_parallel_size", "pipeline_model_parallel_size", "padded_vocab_size":
                assert getattr(state["args"], key) == getattr(self.args, key)
        else:
            metadata = dist_checkpointing.load_content_metadata(folder)
            state = dist_checkpointing.load(self.sharded_state(metadata, has_optimizer, is_loading=True), folder)
        for key, chunk in zip(self.model_keys(), self.chunks, strict=True):
            chunk.load_state_dict(state[key], strict=True)
        if has_optimizer:
            saved = state["optimizer"]
            if unchains:
                saved = saved[0] | {"param_state": saved["param_state"]}
            self.optimizer.load_state_dict(saved)
            if is_legacy and self.args.use_distributed_optimizer:
                self.optimizer.load_parameter_state(self.rank_folder(folder) / "distrib_optim.pt")
            self.iteration = state["iteration"]
            for part in self.optimizer.chained_optimizers:  # For torch's Adam, the loader shares one tensor among all.
                for slots in part.optimizer.state.values():
                    slots["step"] = slots["step"].clone()
        return self


def _save(job, root, forms, metadata):
    with multiprocessing.get_context("fork").Manager() as manager:
        filesystem_async._results_queue = manager.Queue()  # Or each rank would start a new Python, only to hold it.
        run = Run(job.args()).with_optimizer().train(2)
        for form in forms:
            run.save(root / form, form, **metadata)


def save(job, root, *forms, **metadata):
    """Trains for two steps, and saves under `root` in each form."""
    run_job(job.world, _save, job, root, forms, metadata)
    return [root / form for form in forms]


def _assert_resumes(job, roots, own, unchains):
    def resumed(root, **how):
        # Megatron cannot ask for the state of torch's Adam before that has taken a step.
        return Run(job.args(), seed=1).with_optimizer().train(1).load(root, **how)

    truth = resumed(own, unchains=unchains) if own else Run(job.args()).with_optimizer().train(2)
    loaded, later = truth.snapshot(), truth.train(1).snapshot()
    for root in roots:
        run = resumed(root)
        assert_same(run.snapshot(), loaded, str(root))
        assert_same(run.train(1).snapshot(), later, str(root))


def assert_resumes(job, *roots, own=None, unchains=False):
    """Each rank must get from each root what Megatron's own resharding gets from `own`, or else what a job has that
    ran in this layout from the start: weights, masters, moments, steps and groups."""
    run_job(job.world, _assert_resumes, job, roots, own, unchains)
