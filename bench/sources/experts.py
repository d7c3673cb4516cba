"""Has torch save a Qwen3-MoE as a job has it, with its experts stacked: experts.py FOLDER BYTES"""

import sys

import torch
import torch.distributed.checkpoint as dcp
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

EXPERTS, WIDTH, INNER = 128, 1024, 192

if __name__ == "__main__":
    folder, layers = sys.argv[1], round(int(sys.argv[2]) / (EXPERTS * 3 * WIDTH * INNER * 2))
    sizes = {"hidden_size": WIDTH, "moe_intermediate_size": INNER, "num_experts": EXPERTS, "vocab_size": 8192}
    config = Qwen3MoeConfig(**sizes, num_hidden_layers=layers, architectures=["Qwen3MoeForCausalLM"], dtype="bfloat16")
    with torch.device("meta"):
        outline = Qwen3MoeForCausalLM(config).state_dict()
    state = {name: torch.rand(tensor.shape, dtype=torch.bfloat16) for name, tensor in outline.items()}
    dcp.save({"model": state}, checkpoint_id=folder, no_dist=True)
    config.save_pretrained(folder)
