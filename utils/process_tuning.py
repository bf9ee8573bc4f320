"""Garbage collector and memory allocator settings that reduce run time. They do not affect results."""

import atexit
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def configure_process_memory() -> None:
    """Make garbage collection less frequent, and enable transparent huge pages for PyTorch on Linux.

    Call this only in refgame's own processes: a library must not change its host program's global settings.
    """
    gc.set_threshold(50_000)  # at the default, importing PyTorch alone triggers 0.25 seconds of collections
    atexit.register(_skip_final_collection)  # the collection at interpreter exit takes another 0.25 seconds
    if platform.system() == "Linux":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch allocates large tensors in 2 MB pages


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # Triton, PyTorch's CUDA compiler, would report each uncollected object as a leak
        gc.freeze()


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector inside the block.

    Allocating many small lists would otherwise trigger collections that traverse all of PyTorch's objects.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
