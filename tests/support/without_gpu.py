"""Lets code that takes a GPU for granted run on the CPU. Only the device changes."""

import torch
from torch.overrides import TorchFunctionMode


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if function is torch.Tensor.cuda:
            return arguments[0]
        if function is torch.device and arguments == ("cuda:cpu",):
            return function("cpu")
        if function is torch.Tensor.type and len(arguments) == 1 and not options:
            return function(*arguments).replace("torch.", "torch.cuda.")
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "cpu"
        return function(*arguments, **options)


def pretend():
    """For the rest of this process, which should be a forked rank."""
    if isinstance(torch.overrides._get_current_function_mode(), _OnCpu):
        return
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    _OnCpu().__enter__()
