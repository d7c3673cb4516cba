"""A stand-in for NeMo 2.7's strategy: the same calls of megatron-core, with the same keys and default layout."""

import torch.distributed as dist
import yaml
from megatron.core import dist_checkpointing, parallel_state
from training import BATCH

FLAT = {
    "singleton_local_shards": False,
    "chained_optim_avoid_prefix": True,
    "distrib_optim_sharding_type": "dp_reshardable",
}


def shards_of(run, metadata, **options):
    metadata = metadata | {"dp_cp_group": parallel_state.get_data_parallel_group(True)}
    model = run.gpt.sharded_state_dict(prefix="module.", metadata=metadata)
    return {"state_dict": model, "optimizer": [run.optimizer.sharded_state_dict(model, metadata=metadata, **options)]}


def save(run, folder):
    for name in "weights", "context":
        (folder / name).mkdir(parents=True, exist_ok=True)
    counts = {"global_step": run.progress.iteration, "lr_schedulers": [run.scheduler.state_dict()]}
    dist_checkpointing.save(shards_of(run, FLAT) | counts, str(folder / "weights"), content_metadata=FLAT)
    if dist.get_rank() == 0:
        plain = {key: value for key, value in vars(run.gpt.config).items() if type(value) in (int, float, bool, str)}
        (folder / "context/model.yaml").write_text(
            yaml.dump(
                {
                    "config": plain
                    | {
                        "make_vocab_size_divisible_by": 16,
                        "vocab_size": 32,
                        "share_embeddings_and_output_weights": False,
                    }
                }
            )
        )


def load(run, folder):
    metadata = dist_checkpointing.load_content_metadata(str(folder / "weights"))
    saved = dist_checkpointing.load(shards_of(run, metadata, is_loading=True), str(folder / "weights"))
    run.gpt.load_state_dict({key.removeprefix("module."): value for key, value in saved["state_dict"].items()})
    run.optimizer.load_state_dict(saved["optimizer"][0])
    run.scheduler.load_state_dict(saved["lr_schedulers"][0])
    run.progress.iteration = saved["global_step"]
    run.progress.consumed_train_samples = saved["global_step"] * BATCH
    return run
