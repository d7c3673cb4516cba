"""One conversion into each format that is written."""

from dataclasses import dataclass

from cases import case
from program import ROOT, convert


@dataclass
class Row:
    format: str
    source: str = "xla-fsdp/torchacc-flat-adamw-w4"
    options: tuple = ()

    def __str__(self):
        return self.format

    def copy_source(self, beside):
        return case(self.source).copy_to(beside.parent / "source")

    def write(self, destination, *more, **how):
        return convert(self.copy_source(destination), destination, "--to", self.format, *self.options, *more, **how)


ROWS = [
    Row("safetensors"),
    Row("torch"),
    Row("hdf5"),
    Row("xla-fsdp", options=("--shards", 3)),
    Row("dcp", options=("--shards", 3)),
    Row("deepspeed", "deepspeed/z3-fp32-w4-subgroups", ("--shards", 3)),
    Row("deepspeed", "deepspeed/z2-bf16-w4", ("--shards", 5)),
    Row("composer", "composer/tar_zero2_ws2", ("--shards", 3)),
    Row("composer", "composer/legacy_sharded2", ("--layout", "mono")),
    Row("composer", "composer/mono_gzip", ("--layout", "dcp", "--shards", 3)),
    Row("megatron", "megatron/legacy-tp2-pp2", ("--tp", 4, "--pp", 1)),
    Row("megatron", "megatron/flat-ep2-dp2", ("--tp", 2, "--ep", 1)),
    Row("meta", "meta/tp2", ("--tp", 4)),
    Row("smp", "hf/bin-sharded"),
    Row("per-rank", options=("--tp", 2, "--rules", ROOT / "tests/data/rows.json")),
    Row("per-rank", "per-rank/accelerate-w2", ("--shards", 3)),
    Row("verl", "verl/fsdp1-run-w2", ("--shards", 3)),
    Row("verl", "verl/fsdp2-actor-w2", ("--shards", 4)),
    Row("deepspeed", "deepspeed/z1-experts-w2", ("--shards", 4, "--ep", 4)),
    Row("deepspeed", "deepspeed/z2-muon-w2", ("--shards", 3)),
    Row("dcp", "dcp/slime-w2", ("--shards", 3)),
    Row("hf", "hf/bin-sharded", ("--max-shard-size", "20K")),
    Row("peft", "peft/lora"),
    Row("olmo", "olmo-local/w2-untied-torch21"),
    Row("olmo-legacy", "olmo-legacy/w2-untied-torch21", ("--shards", 5)),
    Row("orbax"),
    Row("orbax", "orbax/adam-run"),
]
