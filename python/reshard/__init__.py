"""Read, convert and verify sharded training checkpoints of any format. `reshard.dcp` loads them into a running job."""

from reshard._checkpoint import Checkpoint, LazyTensor, open
from reshard._commands import average, convert, inspect, verify
from reshard._core import version as __version__
from reshard._error import Error

__all__ = ["Checkpoint", "Error", "LazyTensor", "__version__", "average", "convert", "inspect", "open", "verify"]
