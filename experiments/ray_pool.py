"""Runs independent training jobs in parallel processes, since small networks gain little from a second thread."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from refgame.utils.process_tuning import configure_process_memory
from refgame.utils.progress import show_progress

from .cluster import manage_actors, start_ray

_MAX_PROCESS_COUNT = 8  # each process uses about 1 GB of memory


class JobActor:
    """A Ray actor that runs jobs. A Ray task could only be stopped by `ray.cancel`, which can crash its caller."""

    def __init__(self, thread_count: int) -> None:
        configure_process_memory()
        torch.set_num_threads(thread_count)

    def run_job[Result](self, job_index: int, job: Callable[[], Result]) -> tuple[int, Result]:
        """Call `job`, and return `job_index` with its result."""
        return job_index, job()


def run_jobs_parallel[Result](title: str, jobs: Sequence[Callable[[], Result]], is_parallel: bool) -> list[Result]:
    """Start `jobs` in order, under a progress bar with `title`, and return their results in the same order.

    If `is_parallel` is False, or there is only one thread or one job, they run sequentially in this process.
    """
    process_count = min(torch.get_num_threads(), len(jobs), _MAX_PROCESS_COUNT) if is_parallel else 1
    results_by_index = {}
    with show_progress(title, len(jobs)) as advance_progress:
        if process_count > 1:
            indexed_results = _run_jobs_on_ray(jobs, process_count)
        else:
            indexed_results = enumerate(job() for job in jobs)
        for job_index, result in indexed_results:
            results_by_index[job_index] = result
            advance_progress(1)
    return [results_by_index[job_index] for job_index in range(len(jobs))]


def _run_jobs_on_ray[Result](jobs: Sequence[Callable[[], Result]], process_count: int) -> Iterator[tuple[int, Result]]:
    """Yield the index and result of each of `jobs` in order of completion."""
    start_ray()
    import ray

    # num_cpus=0: the actors divide this process's threads among them, regardless of Ray's CPU count.
    actor_class: Any = ray.remote(num_cpus=0)(JobActor)
    actors = [actor_class.remote(torch.get_num_threads() // process_count) for _ in range(process_count)]
    with manage_actors(actors):
        pool = ray.util.ActorPool(actors)
        yield from pool.map_unordered(lambda actor, indexed_job: actor.run_job.remote(*indexed_job), enumerate(jobs))
