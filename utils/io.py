"""Atomic file writes, and JSON, PyTorch and safetensors files. JSON and PyTorch files store a format version."""

import io
import json
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import safetensors.torch
import torch
from torch import Tensor

from .errors import InputError

FORMAT_VERSION = 1  # stored under the key "format"


def write_atomic(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`, so that `path` is never incomplete."""
    temporary_path = path.with_name(f"{path.name}.{uuid4().hex[:8]}.partial")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def append_or_truncate(path: Path, content: bytes, sync: bool = False) -> None:
    """Append `content` to `path`, with `fsync` if `sync`. On an error such as a full disk, restore the file's size."""
    original_size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
    except OSError:
        os.truncate(path, original_size)
        raise


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    """Write `content` and the format version to `path` atomically. Values that JSON lacks are written as strings."""
    text = json.dumps({"format": FORMAT_VERSION, **content}, indent=indent, ensure_ascii=False, default=str)
    write_atomic(path, text.encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the content that `write_json` wrote to `path`."""
    try:
        content = json.loads(path.read_bytes())
    except json.JSONDecodeError, UnicodeDecodeError:
        raise InputError(f"{path} is corrupt, or was not written by refgame") from None
    return _strip_format_version(path, content)


def write_torch_file(path: Path, content: dict[str, Any]) -> None:
    """Write `content` and the format version to `path` atomically, with `torch.save`.

    `content` may hold only numbers, strings, tensors and containers of them, which load without executing code.
    """
    buffer = io.BytesIO()
    torch.save({"format": FORMAT_VERSION, **content}, buffer)
    write_atomic(path, buffer.getvalue())


def read_torch_file(path: Path) -> dict[str, Any]:
    """Return the content that `write_torch_file` wrote to `path`, with its tensors on the CPU."""
    try:
        content = torch.load(io.BytesIO(path.read_bytes()), "cpu", weights_only=True)
    except RuntimeError, pickle.UnpicklingError, EOFError, ValueError, OSError:
        raise InputError(f"{path} is truncated or corrupt") from None
    return _strip_format_version(path, content)


def _strip_format_version(path: Path, content: Any) -> dict[str, Any]:
    """Validate and remove the key "format" of `content`, which was read from `path`, and return `content`."""
    if not isinstance(content, dict) or "format" not in content:
        raise InputError(f"{path} is corrupt, or was not written by refgame")
    version = content.pop("format")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this refgame reads format {FORMAT_VERSION}: upgrade refgame"
        )
    return content


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Write `tensors` to `path` atomically, in the safetensors format."""
    cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_atomic(path, safetensors.torch.save(cpu_tensors))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors of the safetensors file at `path`, on the CPU."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError:
        raise InputError(f"{path} is truncated or corrupt") from None
