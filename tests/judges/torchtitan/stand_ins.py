"""What torchtitan's Trainer needs in order to run without a GPU. Import this before any other part of torchtitan."""

import collections
from types import SimpleNamespace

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
    return attend(query, key, value, mask, scale=scale, enable_gqa=enable_gqa), AuxOutput()


utils.device_type, utils.device_module = "cpu", Cpu()
utils.get_local_device = lambda: torch.device("cpu")
torch.compiler.set_stance("force_eager")
