"""Has torch save an actor on 8 ranks, in the files of verl's FSDP2 backend: actor.py FOLDER BYTES [model]"""

import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from tokenizers import Tokenizer, models
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

WORLD, WIDTH = 8, 1024
LAYER_BYTES = 4 * 16 * WIDTH * WIDTH


def save(rank: int, meeting: str, folder: Path, shapes: dict[str, torch.Size], has_optimizer: bool) -> None:
    dist.init_process_group("gloo", init_method=f"file://{meeting}/file", rank=rank, world_size=WORLD)
    mesh = init_device_mesh("cpu", (WORLD,), mesh_dim_names=("fsdp",))
    torch.manual_seed(rank)

    def shard(shape: torch.Size) -> DTensor:
        return DTensor.from_local(torch.rand(shape[0] // WORLD, *shape[1:]), mesh, [Shard(0)])

    def write(kind: str, tree: object) -> None:
        torch.save(tree, folder / f"{kind}_world_size_{WORLD}_rank_{rank}.pt")

    write("model", {name: shard(shape) for name, shape in shapes.items()})
    write("extra_state", {"lr_scheduler": {"last_epoch": 9}})
    if has_optimizer:
        state = {
            i: {"step": torch.tensor(9.0), "exp_avg": shard(shape), "exp_avg_sq": shard(shape)}
            for i, shape in enumerate(shapes.values())
        }
        write("optim", {"state": state, "param_groups": [{"lr": 0.1, "params": list(state)}]})


def main(folder: Path, size: int, has_optimizer: bool) -> None:
    layers = max(round(size / (3 if has_optimizer else 1) / LAYER_BYTES) - 1, 1)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "vocab_size": 8 * WIDTH, "num_hidden_layers": layers}
    config = LlamaConfig.from_dict(sizes | {"architectures": ["LlamaForCausalLM"]})
    config.save_pretrained(folder / "huggingface")
    words = Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))  # verl's merger insists on one.
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "huggingface")
    (folder / "fsdp_config.json").write_text(json.dumps({"FSDP_version": 2, "world_size": WORLD}))
    with torch.device("meta"):
        shapes = {name: value.shape for name, value in LlamaForCausalLM(config).state_dict().items()}
    with tempfile.TemporaryDirectory() as meeting, multiprocessing.get_context("fork").Pool(WORLD) as pool:
        pool.starmap(save, [(rank, meeting, folder, shapes, has_optimizer) for rank in range(WORLD)], chunksize=1)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    main(Path(sys.argv[1]), int(sys.argv[2]), len(sys.argv) == 3)
