"""The commands. Keywords are their options, and each returns what it prints with --json."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reshard import _core
from reshard._arguments import Communicator, Option, Path, handle_of, pairs_of

Progress = Callable[[int, int], object]


def _run(
    name: str, paths: list[Path], options: Mapping[str, Option], comm: Communicator | None, progress: Progress | None
) -> dict[str, Any]:
    answer = _core.run(
        name.encode(), [os.fsencode(path) for path in paths], pairs_of(options), handle_of(comm), progress
    )
    return dict(json.loads(answer))


def _listed(sources: Path | Sequence[Path]) -> list[Path]:
    return [sources] if isinstance(sources, str | os.PathLike) else list(sources)


def inspect(
    source: Path, *, comm: Communicator | None = None, progress: Progress | None = None, **options: Option
) -> dict[str, Any]:
    """Describes a checkpoint or a run."""
    return _run("inspect", [source], options, comm, progress)


def convert(
    source: Path,
    destination: Path,
    *,
    comm: Communicator | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> dict[str, Any]:
    """Rewrites a checkpoint. `progress` gets the bytes that are done, and those of the whole."""
    return _run("convert", [source, destination], options, comm, progress)


def average(
    sources: Path | Sequence[Path],
    destination: Path,
    *,
    comm: Communicator | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> dict[str, Any]:
    """Writes the mean of several checkpoints, or with `last=N` that of a run's last steps."""
    return _run("average", [*_listed(sources), destination], options, comm, progress)


def verify(
    a: Path | Sequence[Path],
    b: Path | None = None,
    *,
    comm: Communicator | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> dict[str, Any]:
    """Checks one checkpoint, or compares two. A difference raises nothing: look at `ok` and `findings`.

    With `average=True`, `a` has the sources of the average `b`.
    """
    paths = _listed(a) + ([] if b is None else [b])
    if options.pop("average", False):
        return _run("verify_average", paths, options, comm, progress)
    if len(_listed(a)) != 1:
        raise TypeError("verify takes several sources only with average=True")
    return _run("verify", paths, options, comm, progress)
