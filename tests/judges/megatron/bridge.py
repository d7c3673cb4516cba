"""Megatron-Bridge on CPU: its own mappings, models, and code that saves and loads.

Empty modules stand in for the packages that it imports and that these paths do not use.
"""

import importlib.abc
import importlib.machinery
import sys
import types
from unittest import mock

import engine
import stand_ins
import torch
from megatron.core import parallel_state
from megatron.core.num_microbatches_calculator import init_num_microbatches_calculator
from megatron.core.utils import unwrap_model
from training import BATCH, snapshot_of, take_step

UNUSED = "transformer_engine", "modelopt", "datasets", "diffusers", "timm", "open_clip", "qwen_vl_utils", "torchvision"


class Empty(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, type(name, (), {}) if name[0].isupper() else mock.MagicMock())
        return getattr(self, name)


class EmptyPackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, *_):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.split(".")[0] in UNUSED else None

    def create_module(self, spec):
        return Empty(spec.name)

    def exec_module(self, _):
        pass


def start(tp=1, pp=1, ep=1):
    """For the rest of this process, which should be a forked rank."""
    stand_ins.install()
    engine.install()
    sys.meta_path.append(EmptyPackages())
    sys.modules["megatron.bridge.diffusion.models"] = Empty("models")
    parallel_state.initialize_model_parallel(tp, pp, expert_model_parallel_size=ep)
    return importlib.import_module("megatron.bridge")


def model_of(folder, has_weights=True, ddp=None, tp=1, pp=1, ep=1, **settings):
    """What Bridge makes of a model folder, and its config. `ddp` has the settings of a job that trains it."""
    bridge = start(tp, pp, ep).AutoBridge.from_hf_pretrained(folder)
    has_builder = bridge._model_bridge.USE_MODEL_CONFIG_FOR_CONVERSION
    config = bridge.get_model_config() if has_builder else bridge.to_megatron_provider(load_weights=has_weights)
    for key, value in {
        "tensor_model_parallel_size": tp,
        "pipeline_model_parallel_size": pp,
        "expert_model_parallel_size": ep,
        "pipeline_dtype": config.params_dtype,
        "use_cpu_initialization": True,
        "gradient_accumulation_fusion": False,
        "apply_rope_fusion": False,
        "moe_permute_fusion": False,
        "gdn_kernel_backend": "torch",
        **settings,
    }.items():
        setattr(config, key, value)
    options = {"wrap_with_ddp": ddp is not None}
    if ddp is not None:
        config.bf16, config.params_dtype, config.pipeline_dtype = True, torch.bfloat16, torch.bfloat16
        options["ddp_config"] = importlib.import_module(
            "megatron.bridge.training.config"
        ).DistributedDataParallelConfig(**ddp)
        options["ddp_config"].finalize()
    if has_builder:
        return bridge.get_model(config, load_weights=has_weights, **options), config
    config.finalize()
    return config.provide_distributed_model(use_cpu_initialization=True, **options), config


class Run:
    """A job with Bridge's default optimizer layout. As in `training.Run`, each gradient follows from its own weight."""

    def __init__(self, folder, save=None, load=None, **settings):
        ddp = {"use_distributed_optimizer": True, "grad_reduce_in_fp32": True}
        self.model, model_config = model_of(folder, load is None, ddp, **settings)
        configs, state, optim, self.checkpointing = (
            importlib.import_module(f"megatron.bridge.training.{name}")
            for name in ("config", "state", "optim", "checkpointing")
        )
        schedule = configs.SchedulerConfig(start_weight_decay=0.1, end_weight_decay=0.1, lr_decay_style="cosine")
        schedule.lr_warmup_steps, schedule.lr_decay_steps, schedule.wd_incr_steps = 48, 1200, 1200
        self.state = state.GlobalState()
        self.state.cfg = config = configs.ConfigContainer(
            model=model_config,
            train=configs.TrainingConfig(global_batch_size=BATCH, micro_batch_size=1, train_iters=100),
            optimizer=configs.OptimizerConfig(
                lr=0.01, min_lr=0.001, bf16=True, clip_grad=0, use_distributed_optimizer=True
            ),
            ddp=self.model[0].ddp_config,
            scheduler=schedule,
            dataset=None,
            logger=configs.LoggerConfig(),
            tokenizer=None,
            checkpoint=configs.CheckpointConfig(save=save and str(save), load=load and str(load), async_save=False),
        )
        init_num_microbatches_calculator(0, None, BATCH, 1, 1)
        self.optimizer, self.scheduler = optim.setup_optimizer(
            config.optimizer, schedule, self.model, use_gloo_process_groups=True
        )
        (self.gpt,) = unwrap_model(self.model)
        if load:
            self.checkpointing.load_checkpoint(self.state, self.model, self.optimizer, self.scheduler)

    def train(self, steps):
        for _ in range(steps):
            self.state.train_state.step += 1
            self.state.train_state.consumed_train_samples += BATCH
            take_step(self.gpt, self.optimizer, self.scheduler, self.state.train_state.step)
        return self

    def save(self):
        self.checkpointing.save_checkpoint(self.state, self.model, self.optimizer, self.scheduler, 0)

    def snapshot(self):
        counts = self.state.train_state.step, self.scheduler.num_steps, self.state.train_state.consumed_train_samples
        return snapshot_of(self.gpt, self.optimizer) | {"counts": counts}


def weights_of(model):
    (chunk,) = unwrap_model(model)
    return {
        name: value.clone()
        for name, value in chunk.state_dict().items()
        if isinstance(value, torch.Tensor) and "_extra_state" not in name
    }
