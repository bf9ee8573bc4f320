"""The base class of pragmatic agents, which generates the alternatives and runs the base agent on them.

The package's docstring defines the notation and the axes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from refgame.agents.base import Agent, Alternatives, Listener, Speaker, call_listen, call_score
from refgame.games import Context, Dice, Game, InputError, Messages
from refgame.games.channel import retokenize_messages, truncate_messages
from refgame.utils.errors import MAX_RSA_ALTERNATIVES, MAX_RSA_DEPTH, require_range

from .alternatives import FixedAlternativesProposer
from .settings import RSA

LOG_ZERO = -math.inf
_NEAR_ZERO_THRESHOLD = 1e-3  # of an absolute value; below it, `compute_log_mean_exp` uses expm1 and log1p


@dataclass(frozen=True)
class BaseLogProbs:
    """The table on which the recursion starts: the base agent's output. It does not depend on alpha or cost."""

    log_probs: Tensor  # [round, ..., message, candidate]: log L(t | u) of a listener, or log S(u | t) of a speaker
    word_counts: Tensor  # [round, ..., message]
    excluded_mask: Tensor | None  # [round, ..., message]: True for a message that a speaker's normalisation omits


class PragmaticAgent(Agent):
    """One step of the RSA recursion, as a wrapper around an agent of the other role.

    Args:
        partner: the agent that this one models: a base agent or another `PragmaticAgent`.
        proposer: the speaker that proposes the alternatives.
        max_words: the maximum number of words in an alternative.
        rsa: the RSA settings; by default, the game's.
    """

    is_thread_safe = True
    needs_alternatives = True  # False for L1, whose base speaker is already normalised over messages
    game: Game | None = None  # set by `bind_game`

    def __init__(self, partner: Agent, proposer: Speaker, max_words: int, rsa: RSA | None = None) -> None:
        super().__init__()
        if not isinstance(partner, Agent) or not isinstance(proposer, Speaker):
            raise InputError(
                "RSA needs a partner from load_listener or load_speaker and a proposer from load_speaker, "
                f"not {type(partner).__name__} and {type(proposer).__name__}"
            )
        if rsa is not None and rsa.proposer is not None:
            raise InputError(
                "RSA(proposer=...) is for agents that are loaded by name: here, pass the argument proposer"
            )
        self.partner = partner
        self.proposer = proposer
        self.max_words = max_words
        self.rsa = rsa or RSA()
        self.rsa_defaults = partner.rsa_defaults or proposer.rsa_defaults
        self.depth: int = partner.depth + 1 if isinstance(partner, PragmaticAgent) else 1
        require_range("RSA depth", self.depth, 1, MAX_RSA_DEPTH)

    def bind_game(self, game: Game) -> None:
        """Store `game`, and build the proposer for `rsa.alternatives`. A default `max_words` becomes the proposer's."""
        super().bind_game(game)
        self.game = game
        if self.rsa.alternatives and self.needs_alternatives and not self.has_fixed_alternatives:
            self.proposer = FixedAlternativesProposer(self.rsa.alternatives, game, self.base.has_literal_semantics)
        if self.max_words == game.max_words:
            self.max_words = self.proposer.get_max_words(game)

    @property
    def settings(self) -> dict[str, Any]:
        """The value of every `RSA` field: from `rsa`, else the game's default. `fluency` defaults to 0."""
        return self.rsa.merge_with_defaults({**self.rsa_defaults, "fluency": 0})

    @property
    def has_standard_formula(self) -> bool:
        """Whether `make_likelihood_function` computes what this agent does; False if a subclass overrides that."""
        raise NotImplementedError

    @property
    def base(self) -> Agent:
        """The innermost agent, such as L0 or S0."""
        return self.partner.base if isinstance(self.partner, PragmaticAgent) else self.partner

    @property
    def has_fixed_alternatives(self) -> bool:
        """Whether `bind_game` has replaced the proposer by the list in `rsa.alternatives`."""
        return isinstance(self.proposer, FixedAlternativesProposer)

    @property
    def set_count(self) -> int:
        """The number of sets of alternatives in a round."""
        return self.settings["sets"]

    @property
    def attenuation_factor(self) -> float:
        """The factor in (0, 1] by which the recursion up to this agent shrinks differences in the base agent's table.

        Each speaker step multiplies it by alpha. Choice scores are divided by it, to keep them above the tolerance
        within which `get_argmax_mask` reports a tie.
        """
        return self.partner.attenuation_factor if isinstance(self.partner, PragmaticAgent) else 1.0

    def apply_recursion_step(self, partner_log_ratios: Tensor, table: BaseLogProbs) -> Tensor:
        """Return this agent's log ratios, given the partner's. Both are `[round, ..., message, candidate]`.

        A speaker's are log S(u | t) / P(u), and a listener's are log L(t | u) / P(t).
        """
        raise NotImplementedError

    def compute_partner_log_ratios(self, table: BaseLogProbs) -> Tensor:
        """Run the recursion from `table` up to `partner`, and return its log ratios in the shape of the table.

        The steps run in float64. For a base agent the result is `table.log_probs`, which differs from the log ratios
        by a term that the next normalisation cancels.
        """
        if not isinstance(self.partner, PragmaticAgent):
            return table.log_probs
        inner_log_ratios = self.partner.compute_partner_log_ratios(table).double()
        return self.partner.apply_recursion_step(inner_log_ratios, table)

    def compute_base_log_probs(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return the base's log L(t | u) or log S(u | t) as `[round, ..., candidate]`, for `messages [round, ...]`."""
        flat_messages = messages.rearrange_batch("r ... -> r (...)")
        base = self.base
        if isinstance(base, Listener):
            # Only the outermost listener applies the prior over candidates.
            log_probs = call_listen(base, replace(context, prior=None), flat_messages, dice.fork("base"))
        else:
            assert isinstance(base, Speaker)
            log_probs = score_all_targets(base, context, flat_messages)
        return log_probs.reshape(*messages.tokens.shape[:-1], context.size)

    def generate_alternatives(self, context: Context, dice: Dice, set_count: int | None = None) -> Alternatives:
        """Return the proposer's alternatives, `[round, set, message]`. `set_count` defaults to `self.set_count`."""
        if self.rsa.alternatives and not self.has_fixed_alternatives:
            raise InputError("rsa.alternatives needs the game: pass this agent to load_speaker or load_listener")
        self.count_scored_messages(context.size)  # raises if there would be more than MAX_RSA_ALTERNATIVES
        sample_count = self.settings["samples"]
        alternatives = self.proposer.propose(
            context, set_count or self.set_count, sample_count, self.max_words, dice.fork("alternatives")
        )
        if self.game is None or not self.proposer.requires_validation:
            return alternatives
        # The proposer may return subword tokens or exceed the word limit. Score its messages as they are sent.
        messages = retokenize_messages(self.game, alternatives.messages)
        return replace(alternatives, messages=truncate_messages(self.game, messages))

    def build_base_table(self, context: Context, alternatives: Alternatives, dice: Dice) -> BaseLogProbs:
        """Run the base agent on `alternatives`, and return the table `[round, 1, set, message, candidate]`."""
        messages = alternatives.messages
        excluded_mask = alternatives.excluded_mask
        if self.has_fixed_alternatives:
            # All rounds share one list. A round excludes the messages that are false of all its candidates, unless
            # that would exclude every message.
            assert excluded_mask is not None
            false_mask = self.base.get_false_message_mask(context, messages[:, 0])[:, None]  # [round, 1, message]
            excluded_mask = excluded_mask | (false_mask & ~false_mask.all(-1, keepdim=True))
        log_probs = self.compute_base_log_probs(context, messages, dice)
        if excluded_mask is not None:
            excluded_mask = excluded_mask[:, None]
        return BaseLogProbs(log_probs[:, None], messages.lengths[:, None], excluded_mask)

    def add_received_messages(
        self, context: Context, received: Messages, table: BaseLogProbs, replaced_mask: Tensor | None, dice: Dice
    ) -> BaseLogProbs:
        """Return the table `[round, received, set, 1 + message, candidate]`, with the received message first in a set.

        Args:
            context, dice: the base agent's inputs.
            received: `[round, received]`, the messages to interpret or score.
            table: from `build_base_table`.
            replaced_mask: `[round, received, set, message]`, the alternatives that each received message replaces. If
                it is None, no message of the result is excluded.
        """
        log_probs = prepend_to_sets(self.compute_base_log_probs(context, received, dice), table.log_probs)
        excluded_mask = replaced_mask
        if excluded_mask is not None:
            if table.excluded_mask is not None:
                excluded_mask = excluded_mask | table.excluded_mask
            excluded_mask = torch.nn.functional.pad(excluded_mask, (1, 0))  # the received message is never excluded
        word_counts = prepend_to_sets(received.lengths, table.word_counts)
        return BaseLogProbs(log_probs, word_counts, excluded_mask)

    def count_scored_messages(self, context_size: int) -> int:
        """Return the number of messages that the base agent scores in a round. Raise if there are too many."""
        alternative_count = self.proposer.count_proposals(
            context_size, self.set_count, self.settings["samples"], self.max_words
        )
        if alternative_count > MAX_RSA_ALTERNATIVES:
            raise InputError(
                f"RSA would score {alternative_count:,} alternatives per round (candidates × rsa.samples × rsa.sets); "
                f"the limit is {MAX_RSA_ALTERNATIVES:,}"
            )
        return alternative_count * self.base.count_scored_messages(context_size)


def compute_log_mean_exp(values: Tensor, log_weights: Tensor | float, dim: int) -> Tensor:
    """Return log Σ exp(`log_weights`) · exp(`values`) over `dim`, which keeps size 1. The weights must sum to 1.

    Where all values are near 0, logsumexp loses their precision, so the result is log1p(Σ weight · expm1(value)).
    """
    log_mean = (values + log_weights).logsumexp(dim, keepdim=True)
    is_near_zero = values.abs().amax(dim, keepdim=True) < _NEAR_ZERO_THRESHOLD
    if not is_near_zero.any():
        return log_mean
    weights = log_weights.exp() if isinstance(log_weights, Tensor) else math.exp(log_weights)
    precise_log_mean = (weights * values.expm1()).sum(dim, keepdim=True).log1p()
    return precise_log_mean.where(is_near_zero, log_mean)


def score_all_targets(speaker: Speaker, context: Context, messages: Messages, max_words: int | None = None) -> Tensor:
    """Return log S(u | t) of `messages [round, message]` for every target t, as `[round, message, candidate]`."""
    expanded_context, targets = context.expand_targets()  # [round * candidate]
    log_probs = call_score(speaker, expanded_context, targets, messages.repeat_rounds(context.size), max_words)
    return rearrange(log_probs, "(r c) m -> r m c", c=context.size)


def prepend_to_sets(received_values: Tensor, set_values: Tensor) -> Tensor:
    """Prepend `received_values [round, received, ...]` to every set of `set_values [round, 1, set, message, ...]`.

    The result is `[round, received, set, 1 + message, ...]`.
    """
    set_values = set_values.expand(-1, received_values.shape[1], *set_values.shape[2:])
    received_values = received_values[:, :, None, None].expand_as(set_values[:, :, :, :1])
    return torch.cat([received_values, set_values], 3)
