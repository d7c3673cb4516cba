"""Compares what frameworks load."""

import numpy as np
import torch


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    return torch.empty(plain.numel(), dtype=plain.dtype).copy_(plain.reshape(-1)).view(torch.uint8)


def assert_same(found, expected, where="", exact_types=False):
    """Tensors must be equal bit for bit. `exact_types` also compares classes and the order of keys."""
    if exact_types:
        assert type(found) is type(expected), where
    if isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
        assert torch.equal(bits(found), bits(expected)), where
    elif isinstance(expected, dict):
        assert (list(found) == list(expected)) if exact_types else (set(found) == set(expected)), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}[{key!r}]", exact_types)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), where
        for index, item in enumerate(expected):
            assert_same(found[index], item, f"{where}[{index}]", exact_types)
    elif isinstance(expected, np.ndarray):
        assert found.dtype == expected.dtype and np.array_equal(found, expected), where
    else:
        assert found == expected, where


def moments(optimizer_state):
    """{parameter: {slot: tensor}} as {parameter.slot: tensor}, without the steps."""
    return {
        f"{name}.{slot}": value
        for name, slots in optimizer_state.items()
        for slot, value in slots.items()
        if slot != "step"
    }
