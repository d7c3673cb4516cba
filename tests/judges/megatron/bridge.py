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
from megatron.core.utils import unwrap_model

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


def model_of(folder, has_weights=True, tp=1, pp=1, ep=1, **settings):
    """What Bridge makes of a model folder."""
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
    if has_builder:
        return bridge.get_model(config, load_weights=has_weights, wrap_with_ddp=False, mixed_precision_wrapper=None)
    config.finalize()
    return config.provide_distributed_model(wrap_with_ddp=False, use_cpu_initialization=True)


def weights_of(model):
    (chunk,) = unwrap_model(model)
    return {
        name: value.clone()
        for name, value in chunk.state_dict().items()
        if isinstance(value, torch.Tensor) and "_extra_state" not in name
    }
