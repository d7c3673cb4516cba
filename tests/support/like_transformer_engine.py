"""A stand-in for Transformer Engine, which needs a GPU.

It moves the parameters of Megatron's local layers to the names and the order that they have there. Such a model can be
trained by `megatron_job`, saved and loaded, but has no forward pass.
"""

import torch


class WithExtraState(torch.nn.Module):
    def __init__(self, parameters):
        super().__init__()
        for name, value in parameters:
            self.register_parameter(name, value)

    def get_extra_state(self):
        return None

    def set_extra_state(self, state):
        pass


def fuse(layer, norm, linear):
    own = {f"layer_norm_{name}": value for name, value in getattr(layer, norm).named_parameters()}
    linear._parameters = own | linear._parameters
    setattr(layer, norm, torch.nn.Identity())


def group(experts):
    grouped = torch.nn.Module()
    for linear in "linear_fc1", "linear_fc2":
        own = [getattr(expert, linear).named_parameters() for expert in experts.local_experts]
        grouped.add_module(linear, WithExtraState((f"{name}{i}", p) for i, of in enumerate(own) for name, p in of))
    return grouped


def rearrange(model, groups_experts):
    for layer in model.decoder.layers:
        layer.submodules_config.sharded_state_dict_keys_map = {}
        fuse(layer, "input_layernorm", layer.self_attention.linear_qkv)
        if not hasattr(layer.mlp, "experts"):
            fuse(layer, "pre_mlp_layernorm", layer.mlp.linear_fc1)
        elif groups_experts:
            layer.mlp.experts = group(layer.mlp.experts)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.RMSNorm | torch.nn.LayerNorm):
                setattr(parent, name, WithExtraState(child.named_parameters()))
