"""A small Flax network in fp32 and bf16, on a mesh of CPU devices."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)


class Network(nnx.Module):
    def __init__(self, seed):
        rngs, noise = nnx.Rngs(seed), nnx.initializers.normal()
        self.embed = nnx.Embed(20, 8, param_dtype=jnp.bfloat16, rngs=rngs)
        self.hidden = nnx.Linear(8, 12, bias_init=noise, rngs=rngs)
        self.head = nnx.Linear(12, 20, bias_init=noise, param_dtype=jnp.bfloat16, rngs=rngs)

    def logits(self):
        return self.head(nnx.gelu(self.hidden(self.embed(jnp.arange(20)))))


def arrays_of(network):
    return {".".join(path): variable[...] for path, variable in nnx.to_flat_state(nnx.state(network))}


def network_with(arrays):
    network = Network(seed=1)
    for path, variable in nnx.to_flat_state(nnx.state(network)):
        variable.set_value(arrays[".".join(path)])
    return network


def by_rows(devices):
    return NamedSharding(Mesh(np.array(jax.devices()[:devices]), ["rows"]), PartitionSpec("rows"))


def bits(arrays):
    return {name: (array.dtype, array.shape, np.asarray(array).tobytes()) for name, array in arrays.items()}
