"""Has torch save a DCP checkpoint on 8 ranks: dcp.py FOLDER BYTES AXIS [ITEMS]

AXIS is the one that is cut, and ITEMS the number of plain values beside the tensors.
"""

import multiprocessing
import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

WORLD, SIDE = 8, 2048


def save(rank: int, meeting: str, folder: str, size: int, axis: int, items: int = 0) -> None:
    dist.init_process_group("gloo", init_method=f"file://{meeting}/file", rank=rank, world_size=WORLD)
    mesh = init_device_mesh("cpu", (WORLD,))
    torch.manual_seed(rank)
    names = [f"layers.{layer}.weight" for layer in range(round(size / (3 * 4 * SIDE * SIDE)))]

    def matrix() -> object:
        shape = [SIDE // WORLD if i == axis else SIDE for i in range(2)]
        return DTensor.from_local(torch.rand(shape), mesh, [Shard(axis)])

    state = {name: {"step": torch.tensor(9.0), "exp_avg": matrix(), "exp_avg_sq": matrix()} for name in names}
    optimizer = {"state": state, "param_groups": [{"lr": 0.1, "params": names}]}
    extra = {f"item{i}": i for i in range(rank, items, WORLD)}
    dcp.save({"model": {name: matrix() for name in names}, "optim": optimizer, "extra": extra}, checkpoint_id=folder)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as meeting, multiprocessing.get_context("fork").Pool(WORLD) as pool:
        jobs = [(rank, meeting, sys.argv[1], *map(int, sys.argv[2:])) for rank in range(WORLD)]
        pool.starmap(save, jobs, chunksize=1)
