"""Lets `torch.distributed.checkpoint.load` read any format, with no conversion."""

import io
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, TensorProperties

import reshard
from reshard._arguments import Communicator, Option, Path

__all__ = ["StorageReader"]


def _with_adam_defaults(group: dict[str, Any]) -> dict[str, Any]:
    """The loader insists on every option of its own optimizer, and other frameworks save fewer."""
    if "betas" not in group:
        return group
    return {**torch.optim.Adam([torch.zeros(1)]).defaults, **group, "betas": tuple(group["betas"])}


def _describe(tensor: reshard.LazyTensor) -> Any:
    """It is one chunk, so that each rank asks for exactly its own slice."""
    size = torch.Size(tensor.shape)
    chunk = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return dcp.TensorStorageMetadata(TensorProperties(getattr(torch, tensor.dtype)), size, [chunk])


class StorageReader(dcp.StorageReader):  # type: ignore[misc]
    """Shows a checkpoint as `{model_at: ..., optimizer_at: ..., <its other state>}`, in the form of `get_state_dict`.

    An empty `model_at` puts the model at the top. The options are those of `reshard.open`.
    """

    def __init__(
        self,
        path: Path,
        *,
        model_at: str = "model",
        optimizer_at: str = "optim",
        comm: Communicator | None = None,
        **options: Option,
    ) -> None:
        self._model_at, self._optimizer_at = model_at, optimizer_at
        self._comm, self._options = comm, options
        self.reset(path)

    def reset(self, checkpoint_id: Path | None = None) -> None:
        if checkpoint_id is None:
            return
        self.checkpoint = reshard.open(checkpoint_id, "torch", comm=self._comm, **self._options)
        groups = [_with_adam_defaults(group) for group in self.checkpoint.param_groups]
        self._values = flatten_state_dict({**self.checkpoint.state, self._optimizer_at: {"param_groups": groups}})[0]
        self._tensors = {}
        for key, tensor in self.checkpoint.items():
            place = f"{self._optimizer_at}.state" if tensor.slot else self._model_at
            self._tensors[f"{place}.{key}" if place else key] = tensor

    def read_metadata(self, *_: object, **__: object) -> Any:
        items = {key: dcp.BytesStorageMetadata() for key in self._values}
        return dcp.Metadata(items | {key: _describe(tensor) for key, tensor in self._tensors.items()})

    def read_data(self, plan: Any, planner: Any) -> Any:
        for item in plan.items:
            key = item.storage_index.fqn
            if key in self._tensors and item.type.name == "TENSOR":
                box = zip(item.storage_offsets, item.lengths, strict=True)
                target = planner.resolve_tensor(item).detach()
                target.copy_(self._tensors[key][tuple(slice(first, first + count) for first, count in box)])
                planner.commit_tensor(item, target)
            else:
                torch.save(self._values[key], saved := io.BytesIO())
                planner.load_bytes(item, io.BytesIO(saved.getvalue()))
        done = torch.futures.Future()
        done.set_result(None)
        return done

    def set_up_storage_reader(self, *_: object, **__: object) -> None:
        pass

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: Any) -> Any:
        return plans

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Path) -> bool:
        return True
