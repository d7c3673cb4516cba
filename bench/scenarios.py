"""What the benchmark converts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scenario:
    make: str  # The command that makes {src}, of {size} bytes or twice {half}.
    convert: str
    selection: str = ""  # The options that `convert` and `verify` share.


SAMPLE = "{reshard} sample {src} --quiet --size {size}"
XLA = SAMPLE + " --to xla-fsdp --shards 8"
HUGE_TENSOR = XLA + " --only model --largest {half}"
DCP = "{python} {bench}/make_dcp.py {src} {size}"
OLMO = "{python} {bench}/make_olmo_legacy.py {src}"  # One model, whose size on disk grows with the number of shards.

SCENARIOS = {
    "consolidate": Scenario(XLA, "--to torch"),
    "reshard": Scenario(XLA, "--shards 4"),
    "consolidate-huge-tensor": Scenario(HUGE_TENSOR, "--to torch"),
    "reshard-huge-tensor": Scenario(HUGE_TENSOR, "--shards 4"),
    "transpose": Scenario(SAMPLE + " --to torch", "--to torch", "--rules {bench}/transpose.json"),
    "transpose-shards": Scenario(XLA, "--to torch", "--rules {bench}/transpose.json"),
    "dcp-rows": Scenario(DCP + " 0", "--to torch"),
    "dcp-columns": Scenario(DCP + " 1", "--to torch"),
    "zero3": Scenario(SAMPLE + " --to deepspeed --shards 8", "--shards 6"),
    "olmo-64": Scenario(OLMO + " 64", "--to olmo"),
    "olmo-256": Scenario(OLMO + " 256", "--to olmo"),
    "olmo-1024": Scenario(OLMO + " 1024", "--to olmo"),
}
