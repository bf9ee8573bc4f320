"""The log-likelihood of each recorded message or choice under an agent, as a function of RSA's parameters."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.agents import PragmaticListener, PragmaticSpeaker, Speaker
from refgame.agents.adapters import SpeakerAdapter, use_response_cache
from refgame.agents.base import call_listen, call_score
from refgame.agents.nn.embeddings import compute_byte_penalty
from refgame.agents.rollout import RoundBatch
from refgame.agents.rsa.alternatives import compute_message_match_mask
from refgame.agents.rsa.wrapper import PragmaticAgent
from refgame.experiments.evaluation.batching import map_round_batches
from refgame.games import Dice, Game, InputError, Rounds
from refgame.games.rounds import gather_rows

# Limits of the check that a user-defined speaker's `score` is normalized.
_MAX_CHECKED_MESSAGES = 2000
_MAX_TOTAL_PROBABILITY = 1.02

_BatchScorer = Callable[[], Tensor]  # returns a batch's [round] log-likelihoods under the agent's current parameters


class AgentLogLikelihood:
    """A callable from RSA's parameter values to the log-likelihood of each recorded response.

    The constructor queries the base agent once and caches its outputs. A call repeats only the RSA computation.

    Args:
        game: the game of `rounds`.
        agent: a speaker to score the messages, or a listener to score the choices. Its RSA settings are not modified.
        rounds: the recorded rounds.
        initial_values: the values of the parameters to fit while the base agent is queried.
        seed: for the candidate order and the sampled alternatives.
        device: where the agent runs.
    """

    @torch.no_grad()
    def __init__(
        self,
        game: Game,
        agent: Any,
        rounds: Rounds,
        initial_values: Mapping[str, float],
        seed: int,
        device: torch.device,
    ) -> None:
        self._agent = _copy_rsa_wrappers(agent.to(device))
        self._set_parameters(initial_values)
        if isinstance(agent, Speaker) and not agent.has_normalized_scores and not isinstance(agent, PragmaticAgent):
            _require_normalized_scores(agent, game, rounds, device)

        def build_scorer(batch: Rounds, dice: Dice) -> _BatchScorer:
            round_batch = RoundBatch(game, batch.shuffle_candidates(dice.fork("order")), dice)
            if isinstance(agent, Speaker):
                return _build_message_scorer(self._agent, round_batch)
            return _build_choice_scorer(self._agent, round_batch)

        set_count = agent.settings["sets"] if isinstance(agent, PragmaticSpeaker) else 1
        with use_response_cache([agent], {}):
            self._batch_scorers, round_indices = map_round_batches(
                build_scorer,
                rounds,
                [agent],
                seed=seed,
                device=device,
                description="scoring",
                passes_per_round=set_count,
            )
        self._inverse_permutation = round_indices.argsort()

    @torch.no_grad()
    def __call__(self, values: Mapping[str, float]) -> np.ndarray:
        """Return the `[round]` log-likelihoods under `values`; -inf for a response that the agent never gives."""
        self._set_parameters(values)
        log_likelihoods = torch.cat([score_batch().cpu() for score_batch in self._batch_scorers])
        return log_likelihoods[self._inverse_permutation].double().numpy()

    def _set_parameters(self, values: Mapping[str, float]) -> None:
        """Set `values` at every level of the RSA recursion."""
        agent = self._agent
        while isinstance(agent, PragmaticAgent):
            agent.rsa = replace(agent.rsa, **values)  # type: ignore[arg-type]
            agent = agent.partner


def compute_lapse_log_likelihoods(rounds: Rounds, role: str) -> np.ndarray:
    """Return the `[round]` log-likelihood of a random response: random bytes for a speaker, else a uniform choice."""
    if role == "speaker":
        return -np.array([compute_byte_penalty(text) for text in rounds.require_messages()])
    context_sizes = np.full(len(rounds), rounds.context.size) if rounds.sizes is None else rounds.sizes.numpy()
    return -np.log(context_sizes)


def _require_normalized_scores(speaker: Speaker, game: Game, rounds: Rounds, device: torch.device) -> None:
    """Raise an `InputError` if the `speaker`'s probabilities of the recorded messages sum to over 1 in the first round.

    RSA normalizes an inflated `score`, but here it would win any comparison of likelihoods.
    """
    texts_by_tokens = {tuple(game.tokenize(text)): text for text in rounds.require_messages()}
    unique_texts = list(texts_by_tokens.values())[:_MAX_CHECKED_MESSAGES]
    [(_, first_round)] = rounds[:1].to(device).even_parts()
    messages = game.read(unique_texts).rearrange_batch("m 1 -> 1 m").to(device)
    total_probability = call_score(speaker, first_round.context, first_round.target, messages).exp().sum()
    if total_probability > _MAX_TOTAL_PROBABILITY:
        raise InputError(
            "this speaker's score is not a probability distribution: "
            f"the table's messages sum to {total_probability:.0%} in the first round"
        )


def _copy_rsa_wrappers(agent: Any) -> Any:
    """Return shallow copies of the RSA wrappers of `agent` around the same base, so that `agent` keeps its settings."""
    if not isinstance(agent, PragmaticAgent):
        return agent
    wrapper = copy(agent)
    wrapper._modules = {**agent._modules, "partner": _copy_rsa_wrappers(agent.partner)}
    return wrapper


def _build_choice_scorer(listener: Any, round_batch: RoundBatch) -> _BatchScorer:
    """Return a function that computes the `listener`'s log probability of each recorded choice in `round_batch`."""
    rounds = round_batch.rounds
    dice = round_batch.dice.fork("listener")
    messages = round_batch.recorded_messages
    if isinstance(listener, PragmaticListener) and listener.has_standard_formula:
        compute_log_probs = listener.make_likelihood_function(rounds.context, messages, dice)
        return lambda: gather_rows(compute_log_probs()[:, 0], rounds.require_choices())
    log_probs = call_listen(listener, rounds.context, messages, dice)[:, 0]  # [round, candidate]
    log_likelihoods = gather_rows(log_probs, rounds.require_choices())
    return lambda: log_likelihoods


def _build_message_scorer(speaker: Speaker, round_batch: RoundBatch) -> _BatchScorer:
    """Return a function that computes the `speaker`'s log probability of each recorded message in `round_batch`."""
    speaker_view = round_batch.speaker_view
    messages = round_batch.recorded_messages
    if isinstance(speaker, PragmaticSpeaker) and speaker.has_standard_formula:
        dice = round_batch.dice.fork("speaker")
        compute_log_probs = speaker.make_likelihood_function(speaker_view.context, speaker_view.target, messages, dice)
        return lambda: compute_log_probs()[:, 0]
    messages = speaker.canonicalize_messages(speaker_view.context, messages)
    log_likelihoods = call_score(speaker, speaker_view.context, speaker_view.target, messages)[:, 0]
    if isinstance(speaker, SpeakerAdapter) and speaker.handle.has_method("alternatives"):
        # A speaker that lists its alternatives never sends any other message.
        proposal = speaker.propose(speaker_view.context, 1, 1, round_batch.game.max_words, round_batch.dice)
        is_listed = compute_message_match_mask(messages, proposal.messages).flatten(1).any(1)
        log_likelihoods = log_likelihoods.where(is_listed, -torch.inf)
    return lambda: log_likelihoods
