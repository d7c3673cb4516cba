"""JAX writes safetensors, and loads those of reshard."""

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from network import Network, arrays_of, bits, by_rows, network_with
from program import ROOT, convert
from safetensors.flax import load_file, save_file


@pytest.fixture
def saved(tmp_path):
    network = Network(seed=0)
    save_file(jax.device_put(arrays_of(network), by_rows(4)), tmp_path / "flax.safetensors")
    return tmp_path / "flax.safetensors", network


def test_a_flax_network_gives_the_same_logits_after_the_way_through_shards(saved, tmp_path):
    path, network = saved
    shards = convert(path, tmp_path / "shards", "--to", "dcp", "--shards", 3)
    arrays = load_file(convert(shards, tmp_path / "out") / "model.safetensors")
    assert bits(arrays) == bits(arrays_of(network))
    np.testing.assert_array_equal(network_with(arrays).logits(), network.logits())


def test_a_cast_to_bf16_rounds_as_jax_does(saved, tmp_path):
    path, network = saved
    arrays = load_file(convert(path, tmp_path / "out", "--dtype", "bf16") / "model.safetensors")
    assert bits(arrays) == bits({name: array.astype(jnp.bfloat16) for name, array in arrays_of(network).items()})


def test_a_torch_checkpoint_goes_onto_a_mesh_and_through_orbax_to_another(tmp_path):
    case = ROOT / "tests/data/meta/tp2"
    arrays = load_file(convert(case / "input", tmp_path / "out", "--dtype", "bf16") / "model.safetensors")
    wanted = {name: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=by_rows(2)) for name, a in arrays.items()}
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", jax.device_put(arrays, by_rows(4)))
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "orbax", wanted)
    expected = load_file(case / "expected/model.safetensors")
    assert {array.sharding for array in restored.values()} == {by_rows(2)}
    assert bits(restored) == bits({name: array.astype(jnp.bfloat16) for name, array in expected.items()})
