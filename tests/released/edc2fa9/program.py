"""program.py SRC FOLDER: uses every name of the Python package, and prints what it learns."""

import sys

import numpy
import torch
import torch.distributed.checkpoint as dcp
from mpi4py import MPI

import reshard
from reshard.dcp import StorageReader

source, out = sys.argv[1], f"{sys.argv[2]}/resharded"
done = reshard.convert(
    source=source, destination=out, comm=MPI.COMM_WORLD, progress=lambda done, total: None, shards=3, no_sync=True
)
print(done["format"], done["shards"], done["already_done"], isinstance(reshard.__version__, str))
print(reshard.inspect(source=out, comm=None, from_="xla-fsdp")["shards"])
print(reshard.verify(a=source, b=out, comm=None, progress=None)["ok"], reshard.verify(out)["ok"])

checkpoint = reshard.open(path=out, framework="numpy", comm=None)
print(isinstance(checkpoint, reshard.Checkpoint), checkpoint.format, checkpoint.step, len(checkpoint))
print([group["lr"] for group in checkpoint.param_groups], isinstance(checkpoint.state, dict))
name = min(key for key, tensor in checkpoint.items() if len(tensor.shape) == 2 and not tensor.slot)
moment = checkpoint[f"{name}.exp_avg"]
print(isinstance(moment, reshard.LazyTensor), moment.key, moment.name, moment.slot, moment.dtype, moment.shape)
print(repr(moment.tied_to), moment[1, :2].tolist(), numpy.asarray(moment).shape, checkpoint.bytes_read > 0)
print(reshard.open(out, "torch", only="model", include=[name])[name][..., 0][:2].tolist())

tree = {"weights": {name: torch.zeros(moment.shape)}}
dcp.load(tree, storage_reader=StorageReader(out, model_at="weights", optimizer_at="adam"))
print(tree["weights"][name][:2, 0].tolist())

try:
    reshard.open("absent")
except reshard.Error as error:
    print(error.kind, error.path)
