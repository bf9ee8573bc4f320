"""Converts stored agents to half precision, for shipping: python scripts/halve_weights.py DIRECTORY"""

import sys
from pathlib import Path

import torch

from refgame.utils.io import read_tensors, write_tensors

HALF_MAX = torch.finfo(torch.half).max


def halve_weights(path: Path) -> None:
    """Rewrite the safetensors file `path`. Vectors stay exact, since a feature scale can be outside half's range."""
    tensors = read_tensors(path)
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.dim() > 1:
            tensors[name] = tensor.clamp(-HALF_MAX, HALF_MAX).half()
    write_tensors(path, tensors)


if __name__ == "__main__":
    for role in ("speaker", "listener"):
        for path in Path(sys.argv[1]).rglob(f"{role}.safetensors"):
            halve_weights(path)
