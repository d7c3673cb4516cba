"""Sources with very many small things: many.py FOLDER files|columns|names COUNT, or experts BYTES"""

import io
import json
import pickle
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.distributed.checkpoint import metadata
from torch.distributed.checkpoint.filesystem import _StorageInfo

ROWS = 16


def files(folder: Path, count: int) -> None:
    """A model folder with one tensor in each file."""
    index = {f"layers.{i}.weight": f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)}
    for name, file in index.items():
        save_file({name: torch.rand(ROWS)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


def columns(folder: Path, count: int) -> None:
    """One DCP matrix with a chunk for each column, since no job of that many ranks can be run here."""
    chunks, places = [], {}
    with (folder / "__0_0.distcp").open("wb") as file:
        for column in range(count):
            torch.save(torch.rand(ROWS, 1), saved := io.BytesIO())
            chunks.append(metadata.ChunkStorageMetadata(torch.Size((0, column)), torch.Size((ROWS, 1))))
            place = _StorageInfo("__0_0.distcp", file.tell(), file.write(saved.getvalue()))
            places[metadata.MetadataIndex("weight", (0, column), column)] = place
    matrix = metadata.TensorStorageMetadata(metadata.TensorProperties(torch.float32), torch.Size((ROWS, count)), chunks)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata.Metadata({"weight": matrix}, storage_data=places)))


def names(folder: Path, count: int) -> None:
    """Two models that differ in a prefix."""
    for stem in "ab":
        tensors = {f"{stem}.layers.{i}.weight": torch.rand(ROWS) for i in range(count)}
        save_file(tensors, folder / f"{stem}.safetensors")


def experts(folder: Path, size: int) -> None:
    """Stacked as Qwen3-30B has them."""
    layer = torch.rand(1536, 2048, dtype=torch.bfloat16).repeat(32, 1, 1)
    layers = {f"layers.{i}.experts": layer.clone() for i in range(round(size / layer.nbytes))}
    save_file(layers, folder / "model.safetensors")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    makers = {"files": files, "columns": columns, "names": names, "experts": experts}
    makers[sys.argv[2]](Path(sys.argv[1]), int(sys.argv[3]))
