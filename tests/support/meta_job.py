"""Meta's own Llama 3 code, over fairscale on CPU."""

import json

import torch
import torch.distributed as dist
from fairscale.nn.model_parallel.initialize import initialize_model_parallel
from llama_models.checkpoint import maybe_reshard_state_dict
from llama_models.llama3.args import ModelArgs
from llama_models.llama3.model import Transformer

PARAMS = {"dim": 32, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 64, "multiple_of": 8}
PARAMS |= {"ffn_dim_multiplier": 0.6, "norm_eps": 1e-3, "rope_theta": 500.0}


def build(params):
    initialize_model_parallel(dist.get_world_size())
    return Transformer(ModelArgs(**params, max_seq_len=32, max_batch_size=2))


def save(folder, tokens, **changes):
    """Returns the logits."""
    model = build(PARAMS | changes)
    for seed, (name, parameter) in enumerate(model.named_parameters()):
        torch.manual_seed(seed if "norm" in name else seed + 100 * dist.get_rank())
        torch.nn.init.normal_(parameter, "norm" in name, 0.2)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), folder / f"consolidated.{dist.get_rank():02}.pth")
    if dist.get_rank() == 0:
        (folder / "params.json").write_text(json.dumps(PARAMS | changes))
    return model(tokens, 0)


def load(folder):
    """This rank's slices, by Meta's own resharding if the job has another size."""
    params = json.loads((folder / "params.json").read_text())
    model = build(params)
    model.load_state_dict(maybe_reshard_state_dict(list(folder.glob("*.pth")), params["n_kv_heads"]))
    torch.set_default_dtype(torch.float32)
    return model


def logits(folder, tokens):
    return load(folder)(tokens, 0)
