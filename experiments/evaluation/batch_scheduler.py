"""Divides an evaluation's episodes into blocks, each of which is played as one batch."""

import math

import torch

from refgame.agents.adapters import AgentAdapter
from refgame.agents.base import is_slow, iter_agent_modules
from refgame.agents.llm.base import find_prompted_agents

from .plan import EvaluationPlan
from .totals import EvaluationTotals

_MIN_LANGUAGE_MODEL_BLOCK_MESSAGES = 64


class BatchScheduler:
    """An iterator over the blocks of `plan`, as consecutive ranges of episode indices.

    Only complete blocks are written to disk. So with user code or a slow agent, the block size is adaptive: it starts
    at one episode and grows until a block takes about one second, up to 1/50 of a long run. An agent that processes
    whole batches may take as long for one input as for many, so its blocks may take three times as long as the fastest.

    Args:
        plan: the evaluation to divide.
        device: where the blocks are played, which limits their size.
        start_episode: the index of the first episode.
        worker_count: the number of threads or actors, each of which should get equally many blocks.
        has_checkpoints: whether unfinished repeated games are checkpointed, which allows larger blocks.
    """

    def __init__(
        self,
        plan: EvaluationPlan,
        device: torch.device,
        start_episode: int = 0,
        worker_count: int = 1,
        has_checkpoints: bool = False,
    ) -> None:
        self._next_episode = start_episode
        self._episode_count = plan.episode_count
        self._is_adaptive = plan.game.is_slow or is_slow(*plan.agents)

        size_limit = plan.get_max_block_size(device, has_checkpoints)
        block_count = worker_count * math.ceil(plan.episode_count / size_limit / worker_count)
        self._max_block_size = max(1, math.ceil(plan.episode_count / max(block_count, 1)))
        if self._is_adaptive:
            self._max_block_size = min(self._max_block_size, max(128, plan.episode_count // 50))

        adapters = [module for module in iter_agent_modules(*plan.agents) if isinstance(module, AgentAdapter)]
        self._has_batched_agent = bool(find_prompted_agents(*plan.agents)) or any(
            adapter.handle.is_batched(method) for adapter in adapters for method in ("speak", "listen", "score")
        )
        self._min_block_seconds = math.inf
        self._min_block_size = min(_compute_min_block_size(plan), self._max_block_size)
        self.block_size = self._min_block_size if self._is_adaptive else self._max_block_size

    def __iter__(self) -> BatchScheduler:
        return self

    def __next__(self) -> range:
        if self._next_episode >= self._episode_count:
            raise StopIteration
        block = range(self._next_episode, min(self._next_episode + self.block_size, self._episode_count))
        self._next_episode = block.stop
        return block

    def update_block_size(self, block_totals: EvaluationTotals) -> None:
        """Adapt `block_size` to the episode count and duration in `block_totals`, those of a finished block."""
        if not self._is_adaptive:
            return
        self._min_block_seconds = min(self._min_block_seconds, block_totals.elapsed_seconds)
        target_seconds = max(1.0, 3 * self._min_block_seconds) if self._has_batched_agent else 1.0
        target_size = int(block_totals.episode_count * target_seconds / block_totals.elapsed_seconds)
        growth_limit = 4 * block_totals.episode_count
        self.block_size = max(self._min_block_size, min(self._max_block_size, growth_limit, target_size))


def _compute_min_block_size(plan: EvaluationPlan) -> int:
    """Return 1, or if `hf:MODEL` plays, enough episodes to share each reading of its weights among many messages."""
    if not any(agent.is_language_model for agent in iter_agent_modules(*plan.agents)):
        return 1
    messages_per_round = max(agent.count_scored_messages(plan.example_rounds.context.size) for agent in plan.agents)
    return max(1, _MIN_LANGUAGE_MODEL_BLOCK_MESSAGES // (messages_per_round * plan.schedule.max_episode_length))
