"""Stand-ins for Transformer Engine's layers and for Mamba's kernels, which hybrids and towers need and a CPU lacks.

They have the originals' parameters, in the same order. Megatron's own code builds, cuts, runs and saves the rest.
"""

import importlib
import sys

import torch
from megatron.core.extensions import transformer_engine
from megatron.core.extensions.transformer_engine_spec_provider import TESpecProvider
from megatron.core.models import backends
from megatron.core.models.gpt import gpt_layer_specs
from megatron.core.models.hybrid import hybrid_layer_specs
from megatron.core.ssm import mamba_mixer
from megatron.core.ssm.gated_delta_net import common, gdn
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import multi_token_prediction
from megatron.core.transformer.moe import moe_layer
from megatron.core.transformer.utils import make_sharded_tensors_for_checkpoint
from megatron.training.models import hybrid
from stand_ins import Attention
from torch.nn import functional


class WithExtraState:
    def get_extra_state(self):
        return None

    def set_extra_state(self, _):
        pass


def add_norm(module, prefix, size, config):
    for name in ("weight", "bias") if config.normalization == "LayerNorm" else ("weight",):
        module.register_parameter(prefix + name, torch.nn.Parameter(torch.zeros(size, dtype=config.params_dtype)))


def normed(values, module, prefix):
    config = module.config
    weight = getattr(module, f"{prefix}weight") + config.layernorm_zero_centered_gamma
    if config.normalization == "RMSNorm":
        return functional.rms_norm(values, weight.shape, weight, config.layernorm_epsilon)
    return functional.layer_norm(
        values, weight.shape, weight, getattr(module, f"{prefix}bias"), config.layernorm_epsilon
    )


class Norm(WithExtraState, torch.nn.Module):
    def __init__(self, config, hidden_size, *_, **__):
        super().__init__()
        self.config = config
        add_norm(self, "", hidden_size, config)

    def forward(self, values):
        return normed(values, self, "")


class NormAndColumns(ColumnParallelLinear):
    def __init__(self, input_size, *words, config, **options):
        super().__init__(input_size, *words, config=config, **options)
        add_norm(self, "layer_norm_", input_size, config)
        for name in "weight", "bias":
            self._parameters[name] = self._parameters.pop(name)

    def forward(self, values):
        return super().forward(normed(values, self, "layer_norm_"))


class Linear(WithExtraState, torch.nn.Linear):
    parallel_mode = None

    def __init__(self, inputs, outputs, *, config, bias, **_):
        super().__init__(inputs, outputs, bias, dtype=config.params_dtype)

    def forward(self, values):
        return super().forward(values), None


class GroupedColumns(WithExtraState, torch.nn.Module):
    axis = 0

    def __init__(self, count, inputs, outputs, *, config, bias, skip_bias_add, pg_collection, **_):
        super().__init__()
        self.count, self.groups, self.use_bias, self.skips_bias = count, pg_collection, bias, skip_bias_add
        self.tp_group, shape = pg_collection.expt_tp, [outputs, inputs]
        shape[self.axis] //= self.tp_group.size()
        for expert in range(count):
            for name, own_shape in [("weight", shape), ("bias", shape[:1])][: 1 + bias]:
                parameter = torch.nn.Parameter(torch.zeros(own_shape, dtype=config.params_dtype))
                parameter.allreduce = config.expert_model_parallel_size == 1
                self.register_parameter(f"{name}{expert}", parameter)

    def forward(self, values, counts):
        biases = [getattr(self, f"bias{expert}", None) for expert in range(self.count)]
        outputs = [
            functional.linear(rows, getattr(self, f"weight{expert}"), None if self.skips_bias else biases[expert])
            for expert, rows in enumerate(values.split(list(map(int, counts))))
        ]
        return torch.cat(outputs), biases if self.use_bias and self.skips_bias else None

    def sharded_state_dict(self, prefix, sharded_offsets, metadata):
        """All experts share a key, along one more axis."""
        shards, ranks = {}, self.groups.ep
        for expert in range(self.count):
            own = {name: getattr(self, f"{name}{expert}") for name in ("weight", "bias")[: 1 + self.use_bias]}
            place = len(sharded_offsets), ranks.rank() * self.count + expert, ranks.size() * self.count
            axes = {"weight": 1} if self.axis else {"weight": 0, "bias": 0}
            for name, shard in make_sharded_tensors_for_checkpoint(
                own | {"_extra_state": None}, prefix, axes, (*sharded_offsets, place), tp_group=self.tp_group,
                dp_cp_group=metadata["dp_cp_group"],
            ).items():  # fmt: skip
                shard.replica_id = (*shard.replica_id[:2], self.groups.expt_dp.rank())
                shards[name + ("" if expert == 0 and name.endswith("state") else str(expert))] = shard
        return shards


class GroupedRows(GroupedColumns):
    axis = 1


class GatedNorm(torch.nn.Module):
    def sharded_state_dict(self, prefix, sharded_offsets, metadata):
        return make_sharded_tensors_for_checkpoint(
            self.state_dict(keep_vars=True),
            prefix,
            {"weight": 0},
            sharded_offsets,
            tp_group=self.tp_group,
            dp_cp_group=metadata["dp_cp_group"],
        )

    def __init__(self, size, eps, group_size, dtype, **_):
        super().__init__()
        self.weight, self.eps, self.group_size = torch.nn.Parameter(torch.ones(size, dtype=dtype)), eps, group_size

    def forward(self, values):
        groups = values.unflatten(-1, (-1, self.group_size))
        return functional.rms_norm(groups, [self.group_size], eps=self.eps).flatten(-2) * self.weight


def convolve_and_scan(projected, kernel, bias, step_bias, rates, *, D, headdim, ngroups, **_):
    """Mamba-2's recurrence, one token at a time."""
    heads, length = len(rates), projected.shape[1]
    gate, mixed, steps = projected.split([heads * headdim, len(kernel), heads], -1)
    mixed = functional.conv1d(mixed.mT, kernel[:, None], bias, padding=kernel.shape[1] - 1, groups=len(kernel))
    width = (len(kernel) - heads * headdim) // 2
    inputs, *keys = functional.silu(mixed[..., :length].mT).split([heads * headdim, width, width], -1)
    into, out_of = (key.unflatten(-1, (ngroups, -1)).repeat_interleave(heads // ngroups, 2) for key in keys)
    inputs, steps = inputs.unflatten(-1, (heads, headdim)), functional.softplus(steps + step_bias)
    state, outputs = 0, []
    for at in range(length):
        step = steps[:, at, :, None, None]
        state = state * (step * rates[:, None, None]).exp() + step * inputs[:, at, ..., None] * into[:, at, :, None]
        outputs.append((state * out_of[:, at, :, None]).sum(-1) + D[:, None] * inputs[:, at])
    return torch.stack(outputs, 1).flatten(-2) * functional.silu(gate)


def convolve(x, weight, bias, **_):
    mixed = functional.conv1d(x.mT, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight))
    return functional.silu(mixed[..., : x.shape[1]].mT), None


def install():
    """For the rest of this process, which should be a forked rank."""
    classes = {
        "LayerNormImpl": Norm,
        "TELinear": Linear,
        "TELayerNormColumnParallelLinear": NormAndColumns,
        "TEColumnParallelLinear": ColumnParallelLinear,
        "TERowParallelLinear": RowParallelLinear,
        "TEDotProductAttention": Attention,
        "TEColumnParallelGroupedLinear": GroupedColumns,
        "TERowParallelGroupedLinear": GroupedRows,
    }
    for name, own in classes.items():
        if name.startswith("TE") and not own.__module__.startswith("megatron"):
            own.__name__ = name  # Megatron-Bridge tells by that how a module is cut.
    for module in [module for name, module in sys.modules.items() if name.startswith("megatron.")]:
        vars(module).update({name: own for name, own in classes.items() if name in vars(module)})
    for module in gpt_layer_specs, moe_layer, multi_token_prediction:
        module.HAVE_TE, module.TESpecProvider = True, TESpecProvider
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    transformer_engine.TENorm.__new__ = lambda _, *words, **options: Norm(*words, **options)
    TESpecProvider.REQUIRES = None
    TESpecProvider.layer_norm = lambda *_, **__: Norm
    TESpecProvider.activation_func = backends.LocalSpecProvider.activation_func

    common.HAVE_FLA, common.l2norm, gdn.causal_conv1d = True, common.torch_l2norm, convolve
    mamba_mixer.HAVE_MAMBA_SSM, mamba_mixer.ExtendedRMSNorm = True, GatedNorm
    mamba_mixer.mamba_split_conv1d_scan_combined = convolve_and_scan
    importlib.reload(hybrid_layer_specs)
    hybrid.default_hybrid_stack_spec = hybrid_layer_specs.hybrid_stack_spec
