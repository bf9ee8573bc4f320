"""Applies a function to recorded rounds in batches, on worker threads and with a progress bar."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from refgame.agents.base import Agent, get_agent_thread_count
from refgame.agents.rollout import compute_batch_size
from refgame.games import Dice, Rounds
from refgame.utils.parallel import thread_map
from refgame.utils.progress import show_progress


def map_round_batches[Result](
    function: Callable[[Rounds, Dice], Result],
    rounds: Rounds,
    agents: Sequence[Agent],
    *,
    seed: int,
    device: torch.device,
    description: str,
    passes_per_round: int = 1,
) -> tuple[list[Result], Tensor]:
    """Return the result of `function` for each batch of `rounds`, and the `[round]` indices in batch order.

    A batch has one context size, so the order is that of `rounds` only if their context size is constant.

    Args:
        function: called without gradients, with a batch on `device` and the same random streams as in `play`.
        rounds: the rounds to split.
        agents: those that `function` calls. They determine the batch size and the thread count.
        seed: of the random streams.
        device: where `agents` run.
        description: the label of the progress bar.
        passes_per_round: the messages or alternative sets that `function` computes per round; divides the batch size.
    """
    batches = []
    for round_indices, group in rounds.even_parts():
        batch_size = compute_batch_size(agents, group.context, device) // passes_per_round + 1
        batches += [(round_indices[rows], group, rows) for rows in torch.arange(len(group)).split(batch_size)]

    @torch.no_grad()
    def process_batch(batch: tuple[Tensor, Rounds, Tensor]) -> Result:
        round_indices, group, rows = batch
        return function(group[rows].to(device), Dice.for_episodes(seed, round_indices, device))

    results = []
    with show_progress(description, len(batches)) as advance_progress:
        for result in thread_map(process_batch, batches, get_agent_thread_count(agents, device)):
            results.append(result)
            advance_progress(1)
    return results, torch.cat([round_indices for round_indices, _, _ in batches])
