"""The archives of tests/data/pretraining, and what torch's own reader finds in a checkpoint."""

import json
import tarfile

import torch
import torch.distributed.checkpoint as dcp
from cases import DATA
from program import convert
from safetensors.torch import load_file
from trees import assert_same


def unpack(name, folder, group="pretraining"):
    """Returns `input/`. Beside it lie `expected/` and `config/`, where the case has them."""
    with tarfile.open(DATA / f"{group}/{name}.tar.xz") as archive:
        archive.extractall(folder / name, filter="data")
    return folder / name / "input"


def expected(source, part="model"):
    return load_file(source.parent / f"expected/{part}.safetensors")


def weights(folder):
    return load_file(folder / "model.safetensors")


def export_words(source):
    return "--to", "hf", "--config", source.parent / "config"


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def assert_state(checkpoint, source, *words):
    """It has the masters and moments that are expected of `source`."""
    whole = convert(checkpoint, checkpoint.with_suffix(".whole"), *words)
    assert_same(weights(whole), expected(source))
    moments = {key: value for key, value in load_file(whole / "optimizer.safetensors").items() if value.dim()}
    assert_same(moments, expected(source, "optimizer"))


def items_by_torch(folder):
    return dcp.FileSystemReader(folder).read_metadata().state_dict_metadata


def tensors_by_torch(folder):
    items = items_by_torch(folder).items()
    tensors = {key: torch.empty(it.size, dtype=it.properties.dtype) for key, it in items if hasattr(it, "size")}
    dcp.load(tensors, checkpoint_id=folder, no_dist=True)
    return tensors
