"""Makes a wide OLMo legacy checkpoint: olmo_legacy.py FOLDER WORLD.

Each file is what torch.save gives for torch's own classes, with the full list of shards in every tensor. Pickling that
a thousand times would take minutes. So it is done once for each pattern of shard sizes, with markers in place of the
numbers that depend on the rank.
"""

import io
import math
import pickle
import sys
import zipfile
from functools import cache
from pathlib import Path

import torch
from torch.distributed._shard.sharded_tensor import Shard, ShardedTensor, ShardedTensorMetadata, TensorProperties
from torch.distributed._shard.sharding_spec import ChunkShardingSpec, ShardMetadata

WIDTH = 1024
SHAPES = {
    "transformer.wte.weight": (50304, 256),  # The last ranks of 1,024 get none of these rows.
    "transformer.blocks.0.att_proj.weight": (3 * WIDTH, WIDTH),
    "transformer.blocks.0.attn_out.weight": (WIDTH, WIDTH),
    "transformer.blocks.0.ff_proj.weight": (4 * WIDTH, WIDTH),
    "transformer.blocks.0.ff_out.weight": (WIDTH, 2 * WIDTH),
    "transformer.ln_f.weight": (WIDTH,),
}
RANK_MARKER = 0x7A7A0000  # Added to a parameter's number from 1 on, it marks that parameter's first row.


def rows_of(rows: int, world: int, rank: int) -> range:
    return range(rows)[rank * math.ceil(rows / world) :][: math.ceil(rows / world)]


def shard_metadata(shape: tuple[int, ...], first_row: int, rows: int, rank: int) -> object:
    return ShardMetadata([first_row] + [0] * (len(shape) - 1), [rows, *shape[1:]], f"rank:{rank}/cpu")


class Sharded:
    """Pickles as a ShardedTensor does, without needing a process group."""

    def __init__(self, number: int, world: int, local_rows: int) -> None:
        self.shape = shape = list(SHAPES.values())[number]
        parts = [rows for rank in range(world) if (rows := rows_of(shape[0], world, rank))]
        listed = [shard_metadata(shape, rows.start, len(rows), rank) for rank, rows in enumerate(parts)]
        own = shard_metadata(shape, RANK_MARKER + 1 + number, local_rows, RANK_MARKER)
        metadata = ShardedTensorMetadata(listed, torch.Size(shape), TensorProperties(torch.float32))
        self.state = (
            [Shard(torch.rand(local_rows, *shape[1:]), own)] if local_rows else [],
            metadata,
            ShardedTensor.ProcessGroupState(RANK_MARKER, RANK_MARKER, world, world),
            ChunkShardingSpec(0, [shard.placement for shard in metadata.shards_metadata]),
            False,
        )

    def __reduce__(self) -> tuple[object, ...]:
        strides = torch.empty(self.shape, device="meta").stride()
        wrapper = (ShardedTensor, torch.float32, self.shape, strides, 0, torch.strided, torch.device("cpu"), False)
        rebuild = torch._utils._rebuild_wrapper_subclass
        return torch._tensor._rebuild_from_type_v2, (rebuild, ShardedTensor, wrapper, self.state)


@cache
def template(world: int, local_rows: tuple[int, ...]) -> dict[str, bytes]:
    def sharded(number: int) -> Sharded:
        return Sharded(number, world, local_rows[number])

    state = {
        name: {"step": torch.tensor(9.0), "exp_avg": sharded(number), "exp_avg_sq": sharded(number)}
        for number, name in enumerate(SHAPES)
    }
    tree = {
        "model": {name: sharded(number) for number, name in enumerate(SHAPES)},
        "optim": {"state": state, "param_groups": [{"params": list(SHAPES), "param_names": list(SHAPES)}]},
        "global_step": 9,
        "world_size": world,
        "rng": {"python": (3, tuple(range(RANK_MARKER, RANK_MARKER - 625, -1)), None), "torch": torch.get_rng_state()},
    }
    torch.save(tree, saved := io.BytesIO())
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith(".format_version")}


def save(path: Path, world: int, rank: int) -> None:
    rows = [rows_of(shape[0], world, rank) for shape in SHAPES.values()]
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in template(world, tuple(map(len, rows))).items():
            for offset, number in enumerate([rank, *(part.start for part in rows)] if name.endswith(".pkl") else []):
                marker = (RANK_MARKER + offset).to_bytes(4, "little")
                data = data.replace(pickle.BININT + marker, pickle.BININT + number.to_bytes(4, "little"))
            archive.writestr(name, data)


if __name__ == "__main__":
    folder, world = Path(sys.argv[1]), int(sys.argv[2])
    folder.mkdir()
    (folder / "config.yaml").write_text("sharded_checkpointer: torch_legacy\n")
    for rank in range(world):
        save(folder / f"rank{rank}.pt", world, rank)
