"""Orbax restores what reshard writes, and an optax job goes on from it."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from network import Network
from orbax.checkpoint import v1
from program import ROOT, convert, report
from safetensors.flax import load_file

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int16, np.uint32, np.int8, np.uint8, np.complex64]
DTYPES += [getattr(ml_dtypes, f"float8_{kind}") for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]


def sharding_on(grid, array):
    mesh = Mesh(np.array(jax.devices()[: np.prod(grid)]).reshape(grid), ["a", "b"])
    axes = [name if length % size == 0 else None for name, size, length in zip("ab", grid, array.shape, strict=False)]
    return NamedSharding(mesh, PartitionSpec(*axes))


def on_mesh(grid, tree):
    return jax.tree.map(lambda a: jax.device_put(a, sharding_on(grid, a)) if isinstance(a, jax.Array) else a, tree)


def bits(tree):
    def of_leaf(leaf):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return str(leaf.dtype), of_leaf(jax.random.key_data(leaf))
        return (str(leaf.dtype), leaf.shape, np.asarray(leaf).tobytes()) if hasattr(leaf, "dtype") else repr(leaf)

    return jax.tree.structure(tree), [of_leaf(leaf) for leaf in jax.tree.leaves(tree)]


def save(folder, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, tree)
    return folder


def restore(folder, target=None):
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(folder, target)


def mixed_tree():
    """`large` is written as several chunks, the last of which is padded."""
    chance = np.random.default_rng(0)

    def noise(shape, dtype):
        return jnp.asarray(np.frombuffer(chance.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape))

    return {
        "dtypes": {np.dtype(dtype).name: noise((4, 6), dtype) for dtype in DTYPES} | {"bool": jnp.arange(4) > 1},
        "large": noise((1028, 8200), np.float32),
        "list": [noise((8,), np.float32), None, {"haiku/~/linear": noise((2, 2, 2), np.float32)}],
        "empty": {},
        "key": jax.random.key(7),
        "numbers": (3, 0.5, True),
        "step": jnp.int32(5),
    }


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize("through", [None, "safetensors"])
def test_orbax_restores_a_rewritten_tree_bit_for_bit_on_another_mesh(through, ranks, tmp_path):
    tree = mixed_tree()
    source = save(tmp_path / "in", on_mesh((4, 1), tree))
    source = convert(source, tmp_path / "between", "--to", through) if through else source
    out = convert(source, tmp_path / "out", "--to", "orbax", ranks=ranks)
    target = on_mesh((2, 2), tree)
    restored = restore(out, target)
    assert bits(restored) == bits(tree)
    assert restored["large"].sharding == target["large"].sharding
    assert bits(restore(out)["large"]) == bits(tree["large"])
    assert bits(v1.load(out, target, checkpointable_name=None)) == bits(tree)


def test_texts_and_keys_that_are_numbers_are_kept(tmp_path):
    tree = {"name": "a 'run' \u00e9", "layers": {0: np.arange(3.0), 1: np.arange(4.0)}}
    ocp.PyTreeCheckpointer().save(tmp_path / "in", tree)
    out = convert(tmp_path / "in", tmp_path / "out", "--to", "orbax")
    assert bits(ocp.PyTreeCheckpointer().restore(out)) == bits(ocp.PyTreeCheckpointer().restore(tmp_path / "in"))


@pytest.mark.parametrize("protocol", list(ocp.options.AtomicityMode))
def test_a_manager_restores_a_torch_checkpoint_by_its_names(protocol, tmp_path):
    case = ROOT / "tests/data/meta/tp2"
    convert(case / "input", tmp_path / "run/7", "--to", "orbax", "--item", "default")
    options = ocp.CheckpointManagerOptions(atomicity_options=ocp.options.AtomicityOptions(mode=protocol))
    with ocp.CheckpointManager(tmp_path / "run", options=options) as manager:
        assert manager.latest_step() == 7
        leaves = jax.tree.leaves_with_path(manager.restore(7, args=ocp.args.StandardRestore()))
    found = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    assert bits(found) == bits(load_file(case / "expected/model.safetensors"))


OPTIMIZERS = {
    "adamw": optax.chain(optax.clip_by_global_norm(1), optax.adamw(optax.cosine_decay_schedule(0.1, 10))),
    "sgd": optax.sgd(0.1, momentum=0.9),
    "adafactor": optax.adafactor(0.1, min_dim_size_to_factor=2),
    "accumulating": optax.MultiSteps(optax.inject_hyperparams(optax.adam)(0.1), 2),
}


def new_state(optimizer, seed):
    first, second = jax.random.split(jax.random.key(seed))
    params = {"layers": [{"w": jax.random.normal(key, (8, 8)), "b": jnp.zeros(8)} for key in (first, second)]}
    return {"params": params, "opt_state": optimizer.init(params), "step": jnp.int32(0), "rng": first}


def train(optimizer, state, steps):
    """On one device, so that sums have one order whatever the mesh that the state was restored on."""

    def loss_of(params, batch):
        hidden = batch
        for layer in params["layers"]:
            hidden = jnp.tanh(hidden @ layer["w"] + layer["b"])
        return jnp.mean((hidden - batch[:, ::-1]) ** 2)

    state, losses = jax.device_put(state, jax.devices()[0]), []
    for _ in range(steps):
        rng, key = jax.random.split(state["rng"])
        loss, gradients = jax.value_and_grad(loss_of)(state["params"], jax.random.normal(key, (4, 8)))
        updates, opt_state = optimizer.update(gradients, state["opt_state"], state["params"])
        params = optax.apply_updates(state["params"], updates)
        state = {"params": params, "opt_state": opt_state, "step": state["step"] + 1, "rng": rng}
        losses.append(float(loss))
    return state, losses


def save_step(run, number, state):
    with ocp.CheckpointManager(run) as manager:
        items = {"state": ocp.args.StandardSave(state), "data": ocp.args.JsonSave({"position": number})}
        manager.save(number, args=ocp.args.Composite(**items), custom_metadata={"of": run.name})
    return run / str(number)


@pytest.mark.parametrize("way", ["directly", "through torch", "like a template"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optax_job_goes_on_with_the_same_losses(name, way, tmp_path):
    optimizer = OPTIMIZERS[name]
    state, _ = train(optimizer, new_state(optimizer, 0), 3)
    source, fresh = save_step(tmp_path / "old", 3, on_mesh((4, 1), state)), on_mesh((1, 2), new_state(optimizer, 1))
    source = convert(source, tmp_path / "torch", "--to", "torch") if way == "through torch" else source
    words = ("--like", save_step(tmp_path / "fresh", 0, fresh)) if way == "like a template" else ("--to", "orbax")
    convert(source, tmp_path / "new/3", *words)
    with ocp.CheckpointManager(tmp_path / "new") as manager:
        wanted = ocp.args.Composite(state=ocp.args.StandardRestore(fresh), data=ocp.args.JsonRestore())
        restored = manager.restore(manager.latest_step(), args=wanted)
        assert manager.metadata(3).custom_metadata == {"of": "old"}
    assert restored.data == {"position": 3}
    assert bits(restored.state) == bits(state)
    assert train(optimizer, restored.state, 4)[1] == train(optimizer, state, 4)[1]


def test_the_optimizer_of_flax_nnx_has_our_slots_and_comes_back(tmp_path):
    network = Network(seed=0)
    optimizer = nnx.Optimizer(network, optax.adam(0.1), wrt=nnx.Param)
    optimizer.update(network, nnx.grad(lambda network: network.logits().sum())(network))
    state = {"model": nnx.state(network), "optimizer": nnx.state(optimizer)}
    plain = convert(save(tmp_path / "in", state), tmp_path / "plain")
    assert load_file(plain / "optimizer.safetensors")["model.hidden.kernel.value.step"] == 1
    out = convert(plain, tmp_path / "out", "--to", "orbax")
    assert bits(restore(out, jax.tree.map(jnp.zeros_like, state))) == bits(state)
    assert report("verify", tmp_path / "in", out)["ok"]


def test_a_list_that_loses_an_item_is_restored(tmp_path):
    source = save(tmp_path / "in", new_state(OPTIMIZERS["sgd"], 0))
    out = convert(source, tmp_path / "out", "--to", "orbax", "--exclude", "params.layers.0.*")
    first, second = restore(out)["params"]["layers"]
    assert first is None and bits(second) == bits(restore(source)["params"]["layers"][1])


def test_a_schedule_goes_on_from_the_optimizers_count_whatever_the_folder_is_called(tmp_path):
    old, new = optax.adam(0.1), optax.adam(optax.cosine_decay_schedule(0.1, 10))
    source = save_step(tmp_path / "old", 500, train(old, new_state(old, 0), 2)[0] | {"step": 2})
    out = convert(source, tmp_path / "out", "--like", save_step(tmp_path / "fresh", 0, new_state(new, 1)))
    state = restore(out / "state", new_state(new, 1))
    assert [int(count) for count in (state["step"], *(part.count for part in state["opt_state"]))] == [2, 2, 2]


def test_weights_fill_a_template_whose_optimizer_starts_afresh(tmp_path):
    fresh = new_state(OPTIMIZERS["adafactor"], 1)
    state, _ = train(OPTIMIZERS["adamw"], new_state(OPTIMIZERS["adamw"], 0), 2)
    words = "--like", save(tmp_path / "fresh", fresh), "--reset", "optimizer"
    restored = restore(convert(save(tmp_path / "in", state), tmp_path / "out", *words), fresh)
    assert bits(restored) == bits(state | {"opt_state": fresh["opt_state"]})
