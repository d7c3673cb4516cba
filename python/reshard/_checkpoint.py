"""A checkpoint as a mapping of tensors that are read when they are sliced."""

import io
import math
import operator
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy

from reshard import _core
from reshard._arguments import Communicator, Option, Path, handle_of, pairs_of

Framework = Literal["numpy", "torch"]


def _box_of(index: object, shape: tuple[int, ...]) -> tuple[list[range], list[int]]:
    """The positions that are asked for along each axis, and the shape of the result."""
    parts: list[Any] = list(index) if isinstance(index, tuple) else [index]
    at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    given = parts[:at] + parts[at + 1 :]
    if len(given) > len(shape):
        raise IndexError(f"{len(given)} indices for a tensor of shape {shape}")
    given[at:at] = [slice(None)] * (len(shape) - len(given))
    ranges, result = [], []
    for part, size in zip(given, shape, strict=True):
        if isinstance(part, slice):
            ranges.append(range(size)[part])
            result.append(len(ranges[-1]))
        elif isinstance(part, bool) or not hasattr(part, "__index__"):
            raise TypeError(f"expected integers, slices or ... as indices, found {part!r}")
        else:
            position = range(size)[operator.index(part)]
            ranges.append(range(position, position + 1))
    return ranges, result


@dataclass(frozen=True, eq=False)
class LazyTensor:
    """Index it to read: `tensor[:]`, `tensor[4:8, 0]`, or `tensor[...]`, which also suits a scalar."""

    name: str
    slot: str  # For optimizer state: "exp_avg", "step" and so on.
    dtype: str
    shape: tuple[int, ...]
    tied_to: str
    _reader: "_core.Reader" = field(repr=False)
    _framework: Framework = field(repr=False)

    @property
    def key(self) -> str:
        return f"{self.name}.{self.slot}" if self.slot else self.name

    def _read(self, ranges: Sequence[range]) -> Any:
        """As bytes, with one more axis for those of an element."""
        origin = [min(along[0], along[-1]) if along else 0 for along in ranges]
        shape = [abs(along[-1] - along[0]) + 1 if along else 0 for along in ranges]
        data = numpy.empty([*shape, _core.bytes_per_element(self.dtype.encode())], numpy.uint8)
        _core.read(
            self._reader, self.key.encode(errors="surrogateescape"), origin, shape, data.ctypes.data, data.nbytes
        )
        return numpy.ascontiguousarray(data[tuple(slice(None, None, along.step) for along in ranges)])

    def _as_numpy(self, data: Any, shape: Sequence[int]) -> Any:
        try:
            dtype = numpy.dtype(getattr(ml_dtypes, self.dtype, self.dtype))
        except TypeError:
            raise TypeError(f"NumPy has no type {self.dtype}; open the checkpoint with framework='torch'") from None
        return data.reshape(-1).view(dtype).reshape(shape)

    def __getitem__(self, index: object) -> Any:
        ranges, shape = _box_of(index, self.shape)
        if self._framework == "numpy":
            return self._as_numpy(self._read(ranges), shape)
        import torch

        dtype = getattr(torch, self.dtype)
        if math.prod(shape) == 0:
            return torch.empty(shape, dtype=dtype)
        return torch.from_numpy(self._read(ranges).reshape(-1)).view(dtype).reshape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.asarray(self._as_numpy(self._read([range(size) for size in self.shape]), self.shape), dtype)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in ("OrderedDict", "encode", "bytes") or module not in ("collections", "_codecs", "__builtin__"):
            raise pickle.UnpicklingError(f"expected plain data, found {module}.{name}")
        return super().find_class(module, name)


class Checkpoint(Mapping[str, LazyTensor]):
    """Its keys are the model's names, and then `<name>.<slot>` for the optimizer's state."""

    def __init__(self, reader: "_core.Reader", framework: Framework) -> None:
        self._reader = reader
        self.format, self.step, rows = _core.describe(reader)
        tensors = (
            LazyTensor(name, slot, dtype, tuple(shape), tied_to, reader, framework)
            for name, slot, dtype, shape, tied_to in rows
        )
        self._tensors = {tensor.key: tensor for tensor in tensors}

    def __getitem__(self, key: str) -> LazyTensor:
        return self._tensors[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<reshard.Checkpoint: {self.format}, step {self.step}, {len(self)} tensors>"

    @cached_property
    def _plain(self) -> Any:
        return _PlainUnpickler(io.BytesIO(_core.plain_state(self._reader))).load()

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The optimizer's, with names in `params`."""
        return list(self._plain["param_groups"])

    @property
    def state(self) -> dict[Any, Any]:
        """The rest of what was saved, but for entries that hold tensors or objects."""
        return dict(self._plain["state"])

    @property
    def bytes_read(self) -> int:
        """By this process so far, metadata included."""
        return _core.bytes_read(self._reader)


def open(
    path: Path, framework: Framework = "numpy", *, comm: Communicator | None = None, **options: Option
) -> Checkpoint:
    """Reads the metadata alone. With `comm`, its ranks share that work; reading slices is never collective."""
    if framework not in ("numpy", "torch"):
        raise ValueError(f"expected the framework 'numpy' or 'torch', found {framework!r}")
    return Checkpoint(_core.open(os.fsencode(path), pairs_of(options), handle_of(comm)), framework)
