"""Runs an `EvaluationPlan` in this process or on Ray, and streams its episodes and checkpoints to disk."""

import os
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import torch

from refgame.agents.base import get_agent_thread_count
from refgame.experiments.run_folder import RunFolder
from refgame.experiments.settings import RaySettings
from refgame.games import InputError
from refgame.utils.checkpoint_store import NULL_CHECKPOINT_STORE, CheckpointStore
from refgame.utils.devices import resolve_device
from refgame.utils.io import append_or_truncate
from refgame.utils.parallel import thread_map
from refgame.utils.progress import show_progress

from .batch_scheduler import BatchScheduler
from .blocks import CHECKPOINT_INTERVAL_SECONDS, BlockResult, find_unfinished_block, get_checkpoint_name, play_block
from .chat_budget import print_request_count
from .plan import EvaluationPlan
from .totals import EvaluationTotals
from .workers import run_blocks_on_workers

_CHECKPOINT_NAME = "played"
# Checkpoints of release 0.2.0 do not store `min_cluster_count`. Their counts are grouped with this value.
_LEGACY_MIN_CLUSTER_COUNT = 10


def run_evaluation(
    plan: EvaluationPlan, settings: RaySettings, run_folder: RunFolder | None = None
) -> EvaluationTotals:
    """Play all episodes of `plan` on the device or workers in `settings`, and return their totals.

    With a `run_folder`, the episodes are recorded there, and the run continues from its checkpoint if it has one.
    """
    plan.should_record_episodes = run_folder is not None
    checkpointer = _ProgressCheckpointer(plan, run_folder)
    start_episode = checkpointer.totals.episode_count if checkpointer.totals else 0
    remaining_count = plan.episode_count - start_episode
    if plan.has_chat_model:
        print_request_count(plan.count_chat_requests(remaining_count))
    with ExitStack() as stack:
        stack.callback(checkpointer.save_checkpoint)
        if settings.workers:
            blocks = stack.enter_context(
                run_blocks_on_workers(plan, settings.workers, settings.device, settings.ray_address, start_episode)
            )
        else:
            checkpoint_store = run_folder.logbook if run_folder else NULL_CHECKPOINT_STORE
            plan.to(resolve_device(settings.device))
            blocks = stack.enter_context(closing(_run_blocks_in_process(plan, start_episode, checkpoint_store)))
        advance_progress = stack.enter_context(show_progress("playing", remaining_count))
        last_block_time = time.perf_counter()
        for block in blocks:
            advance_progress(block.totals.episode_count)
            last_block_time = checkpointer.add_block(block, last_block_time)
    assert checkpointer.totals
    return checkpointer.totals


def _run_blocks_in_process(
    plan: EvaluationPlan, start_episode: int, checkpoint_store: CheckpointStore
) -> Generator[BlockResult]:
    """Yield the blocks of `plan` from `start_episode` in order, starting with any unfinished in `checkpoint_store`."""
    thread_count = get_agent_thread_count(plan.agents, plan.device) if plan.game.is_thread_safe else 1
    resumed_blocks = []
    while unfinished_block := find_unfinished_block(checkpoint_store, start_episode):
        resumed_blocks.append(unfinished_block)
        start_episode = unfinished_block.stop
    scheduler = BatchScheduler(plan, plan.device, start_episode, thread_count, has_checkpoints=True)
    play_episodes = partial(play_block, plan, checkpoint_store=checkpoint_store)
    for block in thread_map(play_episodes, chain(resumed_blocks, scheduler), thread_count):
        scheduler.update_block_size(block.totals)
        yield block


class _Progress(NamedTuple):
    """The totals of the finished blocks, and the size of their records in `episodes.jsonl`.

    They are replaced in one assignment, so that a `KeyboardInterrupt` cannot leave them inconsistent.
    """

    totals: EvaluationTotals | None
    byte_count: int


class _ProgressCheckpointer:
    """Accumulates finished blocks, appends their records to `episodes.jsonl` and saves checkpoints periodically.

    The constructor loads any checkpoint in `run_folder`, and discards the records that were written after it.
    """

    def __init__(self, plan: EvaluationPlan, run_folder: RunFolder | None) -> None:
        self._plan = plan
        self._run_folder = run_folder
        self._last_save_time = -torch.inf
        self._progress = _Progress(None, 0)
        if not run_folder:
            return
        if checkpoint := run_folder.logbook.load_state(_CHECKPOINT_NAME):
            plan.min_cluster_count = checkpoint.get("min_cluster_count", _LEGACY_MIN_CLUSTER_COUNT)
            totals = EvaluationTotals.from_state_dict(checkpoint, plan.is_clustered)
            self._progress = _Progress(totals, checkpoint["bytes"])
        episodes_path = run_folder.episodes_path
        file_size = episodes_path.stat().st_size if episodes_path.exists() else 0
        if file_size < self._progress.byte_count:
            raise InputError(f"{episodes_path} has been truncated or removed since the run stopped")
        if file_size > self._progress.byte_count:
            os.truncate(episodes_path, self._progress.byte_count)

    @property
    def totals(self) -> EvaluationTotals | None:
        """The totals of the finished blocks; None before the first."""
        return self._progress.totals

    def add_block(self, block: BlockResult, last_block_time: float) -> float:
        """Record `block`, and return the current `perf_counter` time, which is the next call's `last_block_time`.

        The block's duration is set to the wall-clock time since `last_block_time`, so parallel work counts once.
        """
        previous_totals, byte_count = self._progress
        if self._run_folder:
            append_or_truncate(self._run_folder.episodes_path, block.records)
        current_time = time.perf_counter()
        block.totals.elapsed_seconds = current_time - last_block_time
        totals = previous_totals + block.totals if previous_totals else block.totals
        self._progress = _Progress(totals, byte_count + len(block.records))
        if current_time - self._last_save_time > CHECKPOINT_INTERVAL_SECONDS:
            self.save_checkpoint()
            if self._run_folder:  # the block's checkpoint of unfinished games is now obsolete
                start_episode = previous_totals.episode_count if previous_totals else 0
                self._run_folder.logbook.delete_state(get_checkpoint_name(start_episode))
        return current_time

    def save_checkpoint(self) -> None:
        """Save the current progress, if there is a `RunFolder` and at least one finished block."""
        if self._run_folder and self.totals:
            metadata = {"bytes": self._progress.byte_count, "min_cluster_count": self._plan.min_cluster_count}
            self._run_folder.logbook.save_state(_CHECKPOINT_NAME, self.totals.to_state_dict() | metadata)
        self._last_save_time = time.perf_counter()
