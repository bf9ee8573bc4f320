"""Resolution of the `device` setting."""

import torch

from .errors import InputError, require_choice


def resolve_device(name: str | torch.device, is_small: bool = False) -> torch.device:
    """Return the device for `name`, which is `auto`, `cpu`, `cuda` or a `torch.device`.

    `auto` selects CUDA if it is available, unless `is_small`: a workload of many tiny operations is faster on the CPU.
    """
    if isinstance(name, torch.device):
        return name
    require_choice("device", name, ["auto", "cpu", "cuda"])
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device=cuda, but PyTorch finds no CUDA device here")
    if name == "auto":
        name = "cuda" if not is_small and torch.cuda.is_available() else "cpu"
    return torch.device(name)
