"""The model of the judges whose frameworks train one of transformers'."""

import torch
from jobs import my_batch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from transformers import LlamaConfig, LlamaForCausalLM
from trees import moments

VOCABULARY = 19  # No job's size divides it.
TOKENS = torch.arange(12).reshape(2, 6)


def new_model(seed=0, num_hidden_layers=1, **settings):
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=8,
        intermediate_size=10,
        num_hidden_layers=num_hidden_layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        architectures=["LlamaForCausalLM"],
        **settings,
    )
    model = LlamaForCausalLM(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)  # Or the norms would all be alike.
    return model


def loss_at(model, step):
    tokens = my_batch(step, VOCABULARY)
    return model(tokens, labels=tokens).loss


@torch.no_grad()
def logits(model):
    return model(TOKENS).logits


def gathered(model, optimizer):
    """A copy of the whole weights and moments, named as in a case's expected files. It is collective."""
    weights, state = get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True))
    parts = {"model": weights, "optimizer": moments(state["state"])}
    return {part: {name: value.clone() for name, value in tensors.items()} for part, tensors in parts.items()}
