"""What megatron.training needs in order to run without a GPU and Transformer Engine. Its checkpointing is untouched."""

import contextlib
import sys
from unittest import mock

import torch
import without_gpu
from megatron.core import optimizer, tensor_parallel
from megatron.core.models import backends
from megatron.core.models.common.embeddings import RotaryEmbedding
from megatron.core.optimizer import distrib_optimizer
from megatron.core.transformer import multi_latent_attention, multi_token_prediction
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.moe import moe_utils
from megatron.training import arguments
from torch.distributed.device_mesh import DeviceMesh


class FusedAdam(torch.optim.Optimizer):
    """AdamW with the state of Transformer Engine's: the step is in the group, and not with each parameter.

    With remainders, `master_param` is the low half of the master's bits, and the weight is the high half, rounded.
    """

    def __init__(
        self, params, lr, betas, eps, weight_decay, bias_correction=True, master_weights=False,
        store_param_remainders=False, master_weight_dtype=None, exp_avg_dtype=None, exp_avg_sq_dtype=None,
        use_decoupled_grad=False, **_,
    ):  # fmt: skip
        options = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        super().__init__(params, options | {"weight_decay": weight_decay})
        self.has_remainders = master_weights and store_param_remainders
        self.gradient = "decoupled_grad" if use_decoupled_grad else "grad"

    def load_state_dict(self, saved):
        """torch would cast the state to the dtype of its parameter."""
        super().load_state_dict(saved)
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        for number, state in saved["state"].items() if self.has_remainders else ():
            self.state[parameters[number]] = dict(state)

    def get_unscaled_state(self, parameter, name):
        return self.state[parameter][name]

    def set_scaled_state(self, parameter, name, value):
        assert value.dtype == (torch.int16 if name == "master_param" else torch.float32)
        self.state[parameter][name] = value.clone()

    @torch.no_grad()
    def step(self):
        for group in filter(lambda group: group["params"], self.param_groups):
            group["step"] = group.get("step", 0) + 1
            for parameter in group["params"]:
                state, gradient = self.state[parameter], getattr(parameter, self.gradient)
                # Megatron-FSDP gives no gradient to a rank's empty shard, and still expects its state.
                gradient = (torch.zeros_like(parameter) if gradient is None else gradient).float()
                if not self.has_remainders:
                    self.update(parameter, gradient, state, group)
                    continue
                high = parameter.view(torch.int16)
                low = state.setdefault("master_param", torch.zeros_like(high))
                bits = (high.int() << 16) + low
                self.update(bits.view(torch.float32), gradient, state, group)
                low.copy_(bits)
                high.copy_((bits - low) >> 16)

    @staticmethod
    def update(master, gradient, state, group):
        (first, second), step = group["betas"], group["step"]
        mean = state.setdefault("exp_avg", torch.zeros_like(gradient))
        square = state.setdefault("exp_avg_sq", torch.zeros_like(gradient))
        mean.mul_(first).add_(gradient * (1 - first))
        square.mul_(second).add_(gradient * gradient * (1 - second))
        update = mean / (1 - first**step) / ((square / (1 - second**step)).sqrt() + group["eps"])
        master.sub_((update + master * group["weight_decay"]) * group["lr"])


class Attention(DotProductAttention):
    """Latent attention passes widths that only Transformer Engine's attention takes."""

    def __init__(self, *words, k_channels=None, v_channels=None, **options):
        super().__init__(*words, **options)
        if v_channels:
            self.hidden_size_per_partition = v_channels * self.num_attention_heads_per_partition


def rng_state(*_, **__):
    return torch.arange(16, dtype=torch.uint8)


def pretend_precision_aware():
    optimizer.is_te_min_version = optimizer.optimizer_config.is_te_min_version = lambda *_: True
    sys.modules["transformer_engine.pytorch.optimizers"] = mock.Mock(FusedAdam=FusedAdam)


def install():
    """For the rest of this process, which should be a forked rank."""
    without_gpu.pretend()
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = rng_state, mock.Mock()
    torch.cuda.Stream = torch.cuda.Event = torch.cuda.current_stream = mock.MagicMock()
    torch.cuda.empty_cache = torch.cuda.default_stream = mock.MagicMock()
    torch.cuda.stream = contextlib.nullcontext
    mesh_of_group = DeviceMesh.from_group
    DeviceMesh.from_group = lambda group, device_type, *words, **options: mesh_of_group(group, "cpu", *words, **options)
    arguments.get_device_arch_version = lambda: 10
    # Its cache is keyed by CUDA device.
    RotaryEmbedding._get_cached_emb = lambda self, length, offset, *_: self._get_emb_and_scale(length, offset)

    backends.LocalSpecProvider.core_attention = lambda _: Attention
    moe_utils.te_general_gemm = None
    # These two ask whether something is of a class of Transformer Engine's.
    multi_token_prediction.is_inference_column_parallel_linear = lambda _: False
    multi_latent_attention.QuantizedTensor = ()

    tracker = tensor_parallel.get_cuda_rng_tracker()
    tracker.fork = contextlib.nullcontext  # Nothing is drawn.
    tracker.get_states, tracker.set_states = lambda: {"model-parallel-rng": rng_state()}, mock.Mock()
    tensor_parallel.convert_cuda_rng_state = lambda state, **_: state

    optimizer.Adam = distrib_optimizer.Adam = FusedAdam
    optimizer.USING_PYTORCH_OPTIMIZER = False
    distrib_optimizer.USING_TE_OPTIMIZER = distrib_optimizer.HAVE_APEX_OR_TE = True
