"""Stores the safetensors file of a Flax network."""

import jax
import numpy as np
import safetensors.flax
import safetensors.numpy
from network import Network, arrays_of, by_rows
from storing import new_case

with new_case(
    "safetensors/flax-bf16",
    ["jax", "flax", "safetensors"],
    world_size=1,
    truth="the network's arrays in memory, before they were sharded",
    step=None,
    load_path="input/flax.safetensors",
    about="fp32 and bf16 arrays of a Flax network, saved by safetensors.flax from a mesh of 4 devices",
) as (saved, expected):
    arrays = arrays_of(Network(seed=0))
    saved.mkdir()
    safetensors.flax.save_file(jax.device_put(arrays, by_rows(4)), saved / "flax.safetensors")
    safetensors.numpy.save_file(jax.tree.map(np.asarray, arrays), expected / "model.safetensors")
