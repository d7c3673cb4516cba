"""What torchtitan's Trainer needs in order to run without a GPU. Import this before any other part of torchtitan."""

import collections
import contextlib
from types import SimpleNamespace
from unittest import mock

import torch
from torch.nn.attention.flex_attention import AuxOutput, create_mask
from torchtitan.tools import utils


class Cpu:
    """torch.cpu, with the calls about a GPU's memory that it lacks."""

    def __getattr__(self, name):
        return getattr(torch.cpu, name)

    def get_device_name(self, _):
        return "cpu"

    def get_device_properties(self, _):
        return SimpleNamespace(total_memory=2**30)

    def memory_stats(self, _):
        return collections.defaultdict(int)

    def empty_cache(self):
        pass

    def reset_peak_memory_stats(self):
        pass


def dense_attention(query, key, value, *, block_mask, scale, enable_gqa, **_):
    """Flex attention has no backward pass on the CPU."""
    mask = create_mask(block_mask.mask_mod, 1, 1, query.shape[2], key.shape[2], device="cpu")
    attend = torch.nn.functional.scaled_dot_product_attention
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores = (query @ keys.mT * (scale or query.shape[-1] ** -0.5)).masked_fill(~mask, -torch.inf)
    return attend(query, key, value, mask, scale=scale, enable_gqa=enable_gqa), AuxOutput(lse=scores.logsumexp(-1))


def grouped_product(rows, weights, offs):
    runs = rows[: offs[-1]].tensor_split(offs[:-1].tolist())
    products = torch.cat([run @ weight for run, weight in zip(runs, weights, strict=True)])
    return torch.nn.functional.pad(products, (0, 0, 0, len(rows) - len(products)))


@contextlib.contextmanager
def experts_in_float32():
    """torchtitan always multiplies them in bfloat16, whose rounding would hide small mistakes."""
    with (
        mock.patch.object(torch, "_grouped_mm", grouped_product),
        mock.patch.object(torch.Tensor, "bfloat16", lambda self: self),
    ):
        yield


utils.device_type, utils.device_module = "cpu", Cpu()
utils.get_local_device = lambda: torch.device("cpu")
torch.compiler.set_stance("force_eager")
