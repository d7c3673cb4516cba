"""Tiny models of MaxText, built, run, trained and exported by MaxText itself on CPUs."""

import os
import re
import subprocess
import sys
from pathlib import Path

os.environ.update(DECOUPLE_GCLOUD="TRUE", JAX_PLATFORMS="cpu")

import jax
import jax.numpy as jnp
import maxtext
import numpy as np
from flax import nnx
from maxtext.common import checkpointing
from maxtext.configs import pyconfig
from maxtext.utils import model_creation_utils

TOKENS = np.array([[3, 1, 14, 15, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2]])
SMALL = {
    "hardware": "cpu",
    "skip_jax_distributed_system": True,
    "attention": "dot_product",
    "override_model_config": True,
    "base_emb_dim": 8,
    "base_num_query_heads": 4,
    "base_num_kv_heads": 2,
    "head_dim": 6,
    "base_mlp_dim": 12,
    "base_num_decoder_layers": 3,
    "vocab_size": 16,
    "max_target_length": 16,
    "max_prefill_predict_length": 8,
    "per_device_batch_size": 1,
    "dtype": "float32",
    "matmul_precision": "highest",
    "enable_dropout": False,
    "log_config": False,
}


def words_of(settings):
    return [str(Path(maxtext.__file__).parent / "configs/base.yml")] + [
        f"{k}={v}" for k, v in (SMALL | settings).items()
    ]


def model_with(settings):
    made = model_creation_utils.from_pretrained(pyconfig.initialize(["", *words_of({"run_name": "a"} | settings)]))
    return made[0] if isinstance(made, tuple) else made


def logits_of(model):
    positions = jnp.arange(TOKENS.shape[1])[None]
    return np.asarray(model(jnp.asarray(TOKENS), positions, jnp.ones_like(positions), enable_dropout=False))


def save_random_model(folder, settings):
    """Returns its logits. Noise is added to every weight, since the norms start out equal."""
    model, chance = model_with(settings), np.random.default_rng(0)
    weights = jax.tree.map(
        lambda a: a + 0.2 * chance.standard_normal(a.shape, dtype=np.float32), nnx.state(model, nnx.Param)
    )
    nnx.update(model, weights)
    checkpointing.save_params_to_path(str(folder), {"params": weights.to_pure_dict()})
    return logits_of(model)


def run_module(name, settings, *more, devices=1):
    variables = os.environ | {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"}
    command = [sys.executable, "-m", name, *words_of(settings), *more]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout + result.stderr


def export(checkpoint, folder, settings):
    """By MaxText's own exporter, which wants a tokenizer to copy."""
    tokenizer = folder.with_name("tokenizer")
    tokenizer.mkdir()
    (tokenizer / "tokenizer.json").write_text(
        '{"version": "1.0", "added_tokens": [], "model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}}'
    )
    (tokenizer / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    paths = {"load_parameters_path": checkpoint / "items", "base_output_directory": folder}
    flags = "--override_model_architecture=True", f"--hf_model_path={tokenizer}"
    run_module("maxtext.checkpoint_conversion.to_huggingface", settings | paths, *flags)
    return folder


def train(run, steps, settings, devices):
    """Goes on from the newest step of the run, if there is one. Returns the losses, as they are printed."""
    training = {
        "base_output_directory": run.parent,
        "run_name": run.name,
        "dataset_type": "synthetic",
        "steps": steps,
        "learning_rate": 0.01,
        "learning_rate_schedule_steps": 10,
        "per_device_batch_size": 4 // devices,
        "async_checkpointing": False,
        "checkpoint_period": 1,
        "enable_tensorboard": False,
        "enable_goodput_recording": False,
        "monitor_goodput": False,
    }
    said = run_module("maxtext.trainers.pre_train.train", settings | training, devices=devices)
    return {int(step): float(loss) for step, loss in re.findall(r"completed step: (\d+),.*? loss: ([\d.]+)", said)}
