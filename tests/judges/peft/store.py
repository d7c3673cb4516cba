"""Stores an adapter's folder as peft saves it."""

from peft import get_peft_model_state_dict
from safetensors.torch import save_file
from storing import new_case
from tiny_llama import new_model
from training import with_adapter

with new_case(
    "peft/lora",
    ["peft", "transformers", "torch"],
    world_size=1,
    truth="get_peft_model_state_dict of the model in memory",
    step=None,
    about="A LoRA adapter of rank 2 on every linear layer, from save_pretrained, without its model card",
) as (saved, expected):
    model = with_adapter(new_model())
    model.save_pretrained(saved)
    (saved / "README.md").unlink()
    save_file(get_peft_model_state_dict(model), expected / "model.safetensors")
