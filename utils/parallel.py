"""A thread pool for independent batches. Small networks gain more from it than from intra-op parallelism."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

_MAX_THREADS = 4  # additional threads would mostly wait for the GIL


def get_thread_count(device: torch.device) -> int:
    """Return the number of worker threads for `device`; 1 unless it is the CPU."""
    return min(torch.get_num_threads(), _MAX_THREADS) if device.type == "cpu" else 1


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computed on `thread_count` worker threads.

    PyTorch's intra-op threads are divided among the workers. To bound memory, at most `2 * thread_count + 1` items
    are pending at a time.
    """
    if thread_count == 1:
        yield from map(function, items)
        return
    torch_thread_count = torch.get_num_threads()
    futures: deque[Future[Result]] = deque()

    def initialize_worker() -> None:
        torch.get_num_threads()  # triggers PyTorch's lazy per-thread setup, which would override the next line
        torch.set_num_threads(torch_thread_count // thread_count)

    pool = ThreadPoolExecutor(thread_count, initializer=initialize_worker)
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(torch_thread_count)  # the workers also changed the default for new threads
