"""Plays blocks of episodes on Ray actors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from refgame.experiments.cluster import compute_gpu_fraction, manage_actors, put_in_object_store, start_ray
from refgame.utils.devices import resolve_device

from .batch_scheduler import BatchScheduler
from .blocks import BlockResult, play_block
from .plan import EvaluationPlan

_MAX_RETRIES = 20  # Ray detects a dead node only after a delay, so an actor's replacement can fail too
_STRAGGLER_TIMEOUT_SECONDS = 5.0  # after this long without a result, an idle actor also runs the oldest block
_SLOTS_PER_ACTOR = 2  # one running block and one queued block
_MAX_PENDING_BLOCKS_PER_ACTOR = 4  # bounds the memory of results that wait for an earlier block


class EvaluationActor:
    """A Ray actor that plays blocks. It loads the plan lazily, so that it also does so after a restart.

    `boxed_plan_ref` is a list that holds the plan's `ObjectRef`, since Ray would fetch a bare one on every call.
    """

    plan: EvaluationPlan | None = None

    def load_plan(self, boxed_plan_ref: list[Any], device: str) -> None:
        """Fetch the plan from the object store and move it to `device`, unless it is already loaded."""
        import ray

        if self.plan is None:
            self.plan = ray.get(boxed_plan_ref[0]).to(resolve_device(device))

    def play_episodes(self, boxed_plan_ref: list[Any], device: str, episodes: range) -> BlockResult:
        """Play `episodes` of the plan as one block on `device`."""
        self.load_plan(boxed_plan_ref, device)
        assert self.plan is not None
        return play_block(self.plan, episodes)


@contextmanager
def run_blocks_on_workers(
    plan: EvaluationPlan, worker_count: int, device: str | torch.device, address: str | None, start_episode: int = 0
) -> Iterator[Iterator[BlockResult]]:
    """Start Ray actors, and provide an iterator over the blocks of `plan`: in order and once each, despite failures.

    Args:
        plan: the evaluation to run. Its agents are moved to the CPU for serialization.
        worker_count: the number of actors, which are killed on exit.
        device: the `device=` setting.
        address: a cluster to join; None starts Ray on this machine.
        start_episode: the index of the first episode.
    """
    start_ray(address, worker_count)
    import ray

    gpu_fraction = compute_gpu_fraction(device, worker_count, address)
    actor_device = str(device).partition(":")[0] if gpu_fraction else "cpu"  # Ray assigns the GPU index
    scheduler = BatchScheduler(plan, torch.device("cuda" if gpu_fraction else "cpu"), start_episode, worker_count)
    boxed_plan_ref = [put_in_object_store(plan.to(torch.device("cpu")))]
    actor_class: Any = ray.remote(
        num_cpus=1,
        num_gpus=gpu_fraction,
        max_restarts=_MAX_RETRIES,
        max_task_retries=_MAX_RETRIES,
        scheduling_strategy="SPREAD",
    )(EvaluationActor)
    actors = [actor_class.remote() for _ in range(worker_count)]
    with manage_actors(actors):
        ray.get([actor.load_plan.remote(boxed_plan_ref, actor_device) for actor in actors])
        yield _iter_blocks_in_order(actors, scheduler, boxed_plan_ref, actor_device)


def _iter_blocks_in_order(
    actors: list[Any], scheduler: BatchScheduler, boxed_plan_ref: list[Any], device: str
) -> Iterator[BlockResult]:
    """Dispatch the blocks of `scheduler` to `actors`, and yield their results in episode order."""
    import ray

    free_slots = _SLOTS_PER_ACTOR * actors  # an actor appears once for each block that it can accept
    running_tasks: dict[Any, tuple[Any, range]] = {}  # result ref -> actor and block
    finished_refs: dict[range, Any] = {}  # block -> result ref
    pending_blocks: list[range] = []  # submitted but not yet yielded, in order
    max_pending_count = _MAX_PENDING_BLOCKS_PER_ACTOR * len(actors)

    def submit_block(actor: Any, episodes: range) -> None:
        result_ref = actor.play_episodes.remote(boxed_plan_ref, device, episodes)
        running_tasks[result_ref] = actor, episodes

    while True:
        while free_slots and len(pending_blocks) < max_pending_count:
            episodes = next(scheduler, None)
            if not episodes:
                break
            pending_blocks.append(episodes)
            submit_block(free_slots.pop(0), episodes)
        if not pending_blocks:
            return

        if pending_blocks[0] in finished_refs:
            # Fetching in order raises a block's error only after all earlier blocks have been yielded.
            block = ray.get(finished_refs.pop(pending_blocks.pop(0)))
            scheduler.update_block_size(block.totals)
            yield block
            continue

        ready_refs, _ = ray.wait(list(running_tasks), timeout=_STRAGGLER_TIMEOUT_SECONDS)
        if ready_refs:
            actor, episodes = running_tasks.pop(ready_refs[0])
            free_slots.append(actor)
            if episodes in pending_blocks:  # False for the second result of a block that was submitted twice
                finished_refs[episodes] = ready_refs[0]
        elif idle_actors := [actor for actor in free_slots if free_slots.count(actor) == _SLOTS_PER_ACTOR]:
            # The oldest block's actor may have no node to restart on, so submit that block again.
            free_slots.remove(idle_actors[0])
            submit_block(idle_actors[0], pending_blocks[0])
