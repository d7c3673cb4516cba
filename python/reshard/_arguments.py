"""Python's arguments, as the library takes them."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

Path = str | os.PathLike[str]
Option = Path | bool | int | float | Sequence[Path | int | float] | None


class Communicator(Protocol):
    """Such as mpi4py's `MPI.COMM_WORLD`."""

    def py2f(self) -> int: ...


def handle_of(comm: Communicator | None) -> int | None:
    return None if comm is None else comm.py2f()


def pairs_of(options: Mapping[str, Option]) -> list[tuple[bytes, bytes]]:
    """`no_sync=True` is --no-sync, `from_="dcp"` is --from dcp, and a list repeats its option."""
    pairs = []
    for name, given in options.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is None or value is False:
                continue
            text = "" if value is True else value if isinstance(value, os.PathLike) else str(value)
            pairs.append((name.rstrip("_").replace("_", "-").encode(), os.fsencode(text)))
    return pairs
