"""What the benchmark converts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scenario:
    sample: str  # The options of `reshard sample` that make the source. {half} is half of its size.
    convert: str
    selection: str = ""  # The options that `convert` and `verify` share.


XLA = "--to xla-fsdp --shards 8"
HUGE_TENSOR = XLA + " --only model --largest {half}"

SCENARIOS = {
    "consolidate": Scenario(XLA, "--to torch"),
    "reshard": Scenario(XLA, "--shards 4"),
    "consolidate-huge-tensor": Scenario(HUGE_TENSOR, "--to torch"),
    "reshard-huge-tensor": Scenario(HUGE_TENSOR, "--shards 4"),
}
