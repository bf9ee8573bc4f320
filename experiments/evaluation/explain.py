"""Explains RSA's decision in a round: the literal listener's probabilities and the speaker's alternative messages."""

from collections import defaultdict
from itertools import product
from typing import TypeGuard

import torch
from torch import Tensor

from refgame.agents import Listener, PragmaticListener, PragmaticSpeaker
from refgame.agents.adapters import group_texts_by_round
from refgame.agents.base import Agent, is_deterministic
from refgame.agents.rollout import RoundBatch, compute_batch_size
from refgame.games import Messages
from refgame.games.records import Record

from .plan import EvaluationPlan

_MAX_SHOWN_ALTERNATIVES = 3


def has_literal_base(listener: Agent) -> TypeGuard[PragmaticListener]:
    """Return whether `listener` is an RSA wrapper around a built-in listener, which can safely be queried again.

    It must be deterministic, because the explanation calls it again.
    """
    return (
        isinstance(listener, PragmaticListener) and isinstance(listener.base, Listener) and is_deterministic(listener)
    )


@torch.no_grad()
def compute_literal_log_probs(listener: PragmaticListener, round_batch: RoundBatch, messages: Messages) -> Tensor:
    """Return the `[round, candidate]` log probabilities that the base of `listener` gives for `messages`."""
    dice = round_batch.dice.fork("listener")
    return listener.compute_base_log_probs(round_batch.rounds.context, messages, dice)[:, 0]


def add_alternatives(plan: EvaluationPlan, episodes: dict[int, Record]) -> None:
    """Add RSA's alternatives in place to `episodes`, records of `plan` by line index in `episodes.jsonl`.

    Alternatives are not recorded, so they are regenerated from each episode's `Dice`. Repeated games are skipped.
    """
    if plan.schedule.repetition_labels:
        return
    plan.to(torch.device("cpu"))
    pairs = list(product(plan.speakers.values(), plan.listeners.values()))
    for pair_index, (speaker, listener) in enumerate(pairs):
        # The file has one line for each pair of each round.
        line_indices = [line_index for line_index in episodes if line_index % len(pairs) == pair_index]
        if not line_indices:
            continue
        rounds, dice = plan.sample_rounds(torch.tensor(line_indices) // len(pairs))
        for group_rows, group_rounds in rounds.even_parts():
            batch_size = compute_batch_size([speaker, listener], group_rounds.context, plan.device)
            for batch_rows in torch.arange(len(group_rounds)).split(batch_size):
                rows = group_rows[batch_rows]
                round_batch = RoundBatch(plan.game, group_rounds[batch_rows], dice[rows])
                batch_episodes = [episodes[line_indices[row]] for row in rows]
                if isinstance(speaker, PragmaticSpeaker) and is_deterministic(speaker):
                    add_speaker_alternatives(batch_episodes, rank_speaker_alternatives(speaker, round_batch))
                if has_literal_base(listener):
                    add_listener_alternatives(batch_episodes, listener, round_batch)


@torch.no_grad()
def rank_speaker_alternatives(speaker: PragmaticSpeaker, round_batch: RoundBatch) -> list[dict[str, float]]:
    """Return the probability of each of the `speaker`'s alternatives by text, best first, for each round.

    The probabilities of duplicate alternatives are summed, but their rank is that of a single copy.
    """
    speaker_view = round_batch.speaker_view
    dice = round_batch.dice.fork("speaker")
    alternatives, log_probs = speaker.score_alternatives(speaker_view.context, speaker_view.target, dice)
    rankings = []
    for texts, round_log_probs in zip(group_texts_by_round(alternatives), log_probs, strict=True):
        probabilities: dict[str, float] = defaultdict(float)
        for index, probability in _rank_by_probability(round_log_probs):
            probabilities[texts[index]] += probability
        rankings.append(dict(probabilities))
    return rankings


def add_speaker_alternatives(episodes: list[Record], rankings: list[dict[str, float]]) -> None:
    """Set `passed_over` in each of `episodes` to the best messages of its entry in `rankings` that were not sent."""
    for episode, ranking in zip(episodes, rankings, strict=True):
        sent_text = episode.get("sent", episode["message"])
        episode["passed_over"] = [text for text in ranking if text != sent_text][:_MAX_SHOWN_ALTERNATIVES]


@torch.no_grad()
def add_listener_alternatives(episodes: list[Record], listener: PragmaticListener, round_batch: RoundBatch) -> None:
    """Set `rival` and `alternatives` in each of `episodes` that has `literal` probabilities.

    `rival` is the index of the unchosen candidate with the highest literal probability. `alternatives` maps up to two
    messages that identify the rival better than the received message does to their literal probabilities `[candidate]`.
    """
    context = round_batch.rounds.context
    dice = round_batch.dice.fork("listener")
    messages = listener.generate_alternatives(context, dice).messages.rearrange_batch("r s m -> r (s m)")
    literal_log_probs = listener.compute_base_log_probs(context, messages, dice)  # [round, message, candidate]
    for episode, texts, log_probs in zip(episodes, group_texts_by_round(messages), literal_log_probs, strict=True):
        if "literal" not in episode:
            continue
        unchosen_indices = [index for index in range(context.size) if index != episode["choice"]]
        rival_index = max(unchosen_indices, key=episode["literal"].__getitem__)
        episode["rival"] = rival_index
        indices_by_text: dict[str, int] = {}  # in descending order of the rival's probability
        for index, probability in _rank_by_probability(log_probs[:, rival_index]):
            if texts[index] != episode["message"] and probability > episode["literal"][rival_index]:
                indices_by_text.setdefault(texts[index], index)
        best_texts = list(indices_by_text)[: 3 * _MAX_SHOWN_ALTERNATIVES]
        shortest_texts = sorted(best_texts, key=len)[:2]  # they must fit on a card in the report
        episode["alternatives"] = {text: log_probs[indices_by_text[text]].exp().tolist() for text in shortest_texts}


def _rank_by_probability(log_probs: Tensor) -> list[tuple[int, float]]:
    """Return the index and probability of each finite entry of the vector `log_probs`, in descending order."""
    sorted_log_probs, indices = log_probs.sort(descending=True)
    finite_indices = indices[sorted_log_probs > -torch.inf]
    return list(zip(finite_indices.tolist(), sorted_log_probs.exp().tolist(), strict=False))
