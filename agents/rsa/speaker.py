"""The pragmatic speaker: S(u | t) ∝ P(u) · L(t | u)^alpha. The package's docstring defines the notation and axes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from refgame.agents.base import Alternatives, Decoding, Speaker, call_score
from refgame.games import Context, Dice, Messages
from refgame.games.rng import get_argmax_mask
from refgame.games.rounds import gather_rows
from refgame.utils.subclassing import has_overrides

from .alternatives import compute_message_match_mask
from .wrapper import LOG_ZERO, BaseLogProbs, PragmaticAgent, compute_log_mean_exp, prepend_to_sets, score_all_targets

_MIN_ATTENUATION_FACTOR = 1e-300  # scores are divided by the factor, so it must not underflow to 0
_MIN_LOG_ODDS = -1e300  # finite, so that a message with the highest S(u | t) still ranks above all others


class PragmaticSpeaker(PragmaticAgent, Speaker, trusted=True):
    """A speaker that prefers the messages from which a model of the listener would infer the target.

    It is S(u | t) ∝ exp(alpha · log L(t | u) − cost · words(u)), normalised over one set of alternatives. With
    `rsa.fluency`, log L(t | u) becomes log L(t | u) + fluency · log S0(u | t), where S0 is `proposer`. That penalises
    unnatural messages. The S1 of Monroe et al. (2017) has no cost and no fluency.

    Args:
        partner: the listener L.
        proposer: the speaker that proposes the alternatives.
        max_words: the maximum number of words in an alternative.
        rsa: the RSA settings; by default, the game's.

    >>> game = load_game("objects")
    >>> PragmaticSpeaker(load_listener("l0", game), load_speaker("s0", game), game.max_words).depth  # s1
    1
    """

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved settings. The game's default `fluency` applies only to S1 over repeated samples."""
        if self.depth == 1 and not self.proposer.deduplicate_alternatives and not self.rsa.alternatives:
            return self.rsa.merge_with_defaults(self.rsa_defaults)
        return super().settings

    @property
    def has_standard_formula(self) -> bool:
        """Whether `score` is this class's own."""
        return not has_overrides(type(self), PragmaticSpeaker, ["score"])

    @property
    def set_count(self) -> int:
        """A speaker chooses from one set of alternatives."""
        return 1

    @property
    def attenuation_factor(self) -> float:
        """The partner's factor times alpha, clamped to at most 1 and above 0."""
        factor = self.settings["alpha"] * super().attenuation_factor
        return min(max(factor, _MIN_ATTENUATION_FACTOR), 1.0)

    def apply_recursion_step(self, partner_log_ratios: Tensor, table: BaseLogProbs) -> Tensor:
        """Return log S(u | t) / P(u) for every target, in the shape of `partner_log_ratios [..., message, candidate]`.

        log S(u | t) / P(u) = alpha · log L(t | u) − log Σ_u′ P(u′) · L(t | u′)^alpha
        """
        utilities = self._compute_utilities(partner_log_ratios)
        log_prior = self._compute_log_prior(table, torch.double).log_softmax(-2)  # [..., message, 1]
        log_normalizer = compute_log_mean_exp(utilities, log_prior, -2)  # [..., 1, candidate]
        # NaN occurs for a candidate of which no message is true.
        return (utilities - log_normalizer).nan_to_num(LOG_ZERO, neginf=LOG_ZERO)

    def score_alternatives(self, context: Context, target: Tensor, dice: Dice) -> tuple[Messages, Tensor]:
        """Return one set of alternatives and log S(u | target) of each, both `[round, message]`."""
        alternatives, log_probs, _ = self._evaluate_alternatives(context, target, dice)
        return alternatives, log_probs

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` alternatives: samples from S(u | target), or copies of its argmax."""
        alternatives, log_probs, listener_log_ratios = self._evaluate_alternatives(context, target, dice)
        if decoding.sample:
            message_indices = dice.sample_categorical(log_probs.float(), decoding.count)
        else:
            scores = self._compute_greedy_scores(log_probs, listener_log_ratios, target)
            message_indices = dice.sample_argmax(scores)[:, None].expand(-1, decoding.count)
        round_indices = torch.arange(len(context), device=context.device)[:, None]
        return alternatives[round_indices, message_indices].trim_padding()

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | target) as `[round, message]`. `make_likelihood_function` describes the estimate."""
        # Every round gets the same random stream, so that its score does not depend on its index in the batch.
        dice = Dice.for_episodes(0, torch.zeros_like(target), context.device)
        compute_log_likelihood = self.make_likelihood_function(context, target, messages, dice, max_words)
        return compute_log_likelihood().float()

    def make_likelihood_function(
        self, context: Context, target: Tensor, messages: Messages, dice: Dice, max_words: int | None = None
    ) -> Callable[[], Tensor]:
        """Return a function that computes the result of `score` in float64, with the settings at the time of its call.

        The base agent runs only once, here, so that `task=fit` can try many settings cheaply.

        With enumerated alternatives the result is exact: the sum of S(u′ | t) over the alternatives u′ that match u.
        With sampled alternatives, u must first be sampled and then be chosen, so the result is a Monte Carlo estimate:

            S(u | t) = E[n(u)] · mean over the sets k of S_k(u | t),     E[n(u)] = samples · Σ_t′ S0(u | t′)

        n(u) is the number of times that the proposer S0 samples u for one set. S_k is normalised over set k, in which u
        replaces one sample.
        """
        set_count = 1 if self.proposer.deduplicate_alternatives else self.settings["sets"]
        alternatives = self._generate_speaker_alternatives(context, dice, set_count, max_words)
        table = self.build_base_table(context, alternatives, dice)
        fluency_log_probs = self._compute_fluency_log_probs(context, target, alternatives.messages, max_words)

        # `log_counts [round, received, set, message]` is how often each entry of a set counts as the scored message.
        if alternatives.is_sampled:
            proposal_log_probs = score_all_targets(self.proposer, context, messages, max_words).double()
            replaced_mask = self._sample_replaced_mask(proposal_log_probs, alternatives.messages.tokens.shape[1], dice)
            table = self.add_received_messages(context, messages, table, replaced_mask, dice)
            if fluency_log_probs is not None:
                fluency_log_probs = prepend_to_sets(gather_rows(proposal_log_probs.mT, target), fluency_log_probs)
            log_expected_counts = proposal_log_probs.logsumexp(-1) + math.log(self.settings["samples"])
            log_counts = log_expected_counts[:, :, None, None]  # covers only message 0, which is the scored one
        else:
            canonical_messages = self.proposer.canonicalize_messages(context, messages)
            log_counts = compute_message_match_mask(canonical_messages, alternatives.messages).double().log()
        table = replace(table, log_probs=table.log_probs.double())

        def compute_log_likelihood() -> Tensor:
            listener_log_ratios = self.compute_partner_log_ratios(table)
            log_probs = self._compute_target_log_probs(listener_log_ratios, table, target, fluency_log_probs)
            log_probs = log_probs[..., : log_counts.shape[-1]]
            # Sum over the axis `message`, and average over the axis `set`.
            return (log_counts + log_probs).flatten(2).logsumexp(-1) - math.log(log_probs.shape[2])

        return compute_log_likelihood

    def _evaluate_alternatives(self, context: Context, target: Tensor, dice: Dice) -> tuple[Messages, Tensor, Tensor]:
        """Return the two results of `score_alternatives`, and the listener's `[round, message, candidate]` ratios."""
        alternatives = self._generate_speaker_alternatives(context, dice, 1, self.max_words)
        table = self.build_base_table(context, alternatives, dice)
        listener_log_ratios = self.compute_partner_log_ratios(table)  # [round, 1, 1, message, candidate]
        fluency_log_probs = self._compute_fluency_log_probs(context, target, alternatives.messages, self.max_words)
        log_probs = self._compute_target_log_probs(listener_log_ratios, table, target, fluency_log_probs)
        return alternatives.messages[:, 0], log_probs[:, 0, 0], listener_log_ratios[:, 0, 0]

    def _generate_speaker_alternatives(
        self, context: Context, dice: Dice, set_count: int, max_words: int | None
    ) -> Alternatives:
        """Return the alternatives, truncated at the proposer's `line_break` as this speaker's messages are.

        If `max_words` is None, they are alternatives to human messages, which can have several lines, and are not
        truncated.
        """
        alternatives = self.generate_alternatives(context, dice, set_count)
        if max_words is None or self.proposer.line_break is None:
            return alternatives
        first_lines = self.proposer.truncate_at_line_break(alternatives.messages)
        is_empty = first_lines.lengths == 0
        if alternatives.is_sampled:
            return replace(alternatives, messages=first_lines, excluded_mask=is_empty)
        # Truncation can make distinct messages equal.
        deduplicated = Alternatives.from_deduplicated_messages(first_lines[:, 0])
        assert deduplicated.excluded_mask is not None
        return replace(deduplicated, excluded_mask=deduplicated.excluded_mask | is_empty)

    def _compute_fluency_log_probs(
        self, context: Context, target: Tensor, messages: Messages, max_words: int | None
    ) -> Tensor | None:
        """Return the proposer's log S0(u | target) as `[round, 1, set, message]`, or None if `fluency` is 0."""
        if not self.settings["fluency"]:
            return None
        flat_messages = messages.rearrange_batch("r s m -> r (s m)")
        log_probs = call_score(self.proposer, context, target, flat_messages, max_words)
        return log_probs.view(messages.tokens.shape[:-1])[:, None]

    def _compute_target_log_probs(
        self, listener_log_ratios: Tensor, table: BaseLogProbs, target: Tensor, fluency_log_probs: Tensor | None
    ) -> Tensor:
        """Return log S(u | target) as `[round, ..., message]`, or log P(u) where no message is true of the target.

        Args:
            listener_log_ratios: `[round, ..., message, candidate]`, from `compute_partner_log_ratios`.
            table: provides the word counts and the excluded messages.
            target: `[round]`, candidate indices.
            fluency_log_probs: `[round, ..., message]`, from `_compute_fluency_log_probs`.
        """
        if fluency_log_probs is not None and (fluency := self.settings["fluency"]):
            listener_log_ratios = listener_log_ratios + fluency * fluency_log_probs[..., None]
        log_prior = self._compute_log_prior(table, listener_log_ratios.dtype)
        log_probs = (self._compute_utilities(listener_log_ratios) + log_prior).log_softmax(-2)
        log_probs = gather_rows(log_probs.movedim(-1, 1), target)  # selects the target on the axis `candidate`
        return log_probs.where(~log_probs.isnan(), log_prior[..., 0].log_softmax(-1))

    def _sample_replaced_mask(self, proposal_log_probs: Tensor, set_count: int, dice: Dice) -> Tensor:
        """Return `[round, received, set, message]`: the one sample of each set that the scored message u replaces.

        It is the first sample for a candidate t′, which is drawn in proportion to the probability that it generated u.
        `proposal_log_probs [round, received, candidate]` is log S0(u | t′).
        """
        round_count, received_count, candidate_count = proposal_log_probs.shape
        sample_count = self.settings["samples"]
        round_indices = torch.arange(round_count * received_count, device=proposal_log_probs.device) // received_count
        message_dice = dice.fork("replaced")[round_indices]
        log_weights = proposal_log_probs.flatten(0, 1).float().nan_to_num()  # [round * received, candidate]
        candidate_indices = message_dice.sample_categorical(log_weights, set_count)
        candidate_indices = candidate_indices.view(round_count, received_count, set_count)
        # A set has `sample_count` consecutive samples for each candidate.
        return torch.nn.functional.one_hot(candidate_indices * sample_count, candidate_count * sample_count).bool()

    def _compute_greedy_scores(self, log_probs: Tensor, listener_log_ratios: Tensor, target: Tensor) -> Tensor:
        """Return `[round, message]` scores whose argmax is the greedy message.

        At depth > 1, or with a small alpha, different messages can round to the same `log_probs [round, message]`. The
        listener's log odds of `target` against the mean distractor break such ties. They are computed from
        `listener_log_ratios [round, message, candidate]`.
        """
        if self.settings["alpha"] == 0 or (self.depth == 1 and self.attenuation_factor > 0.1):
            return log_probs
        candidate_count = listener_log_ratios.shape[-1]
        is_distractor = (1 - torch.eye(candidate_count, device=target.device).double())[target, None]
        distractor_log_weights = (is_distractor / (candidate_count - 1)).log()  # [round, 1, candidate]
        target_log_ratios = gather_rows(listener_log_ratios.mT, target)
        distractor_log_ratios = compute_log_mean_exp(listener_log_ratios.double(), distractor_log_weights, -1)[..., 0]

        partner_attenuation_factor = super().attenuation_factor
        log_odds = (target_log_ratios - distractor_log_ratios) / partner_attenuation_factor
        log_odds = log_odds.nan_to_num(_MIN_LOG_ODDS, neginf=_MIN_LOG_ODDS)
        return log_odds.where(get_argmax_mask(log_probs), LOG_ZERO)

    def _compute_utilities(self, listener_log_ratios: Tensor) -> Tensor:
        """Return alpha · `listener_log_ratios`. A false message keeps the utility −inf even if alpha is 0."""
        alpha = self.settings["alpha"]
        if alpha:
            return alpha * listener_log_ratios
        return listener_log_ratios.where(listener_log_ratios == LOG_ZERO, 0)

    def _compute_log_prior(self, table: BaseLogProbs, dtype: torch.dtype) -> Tensor:
        """Return the unnormalised log P(u) = −cost · words(u) as `[..., message, 1]`; −inf for excluded messages."""
        log_prior = -self.settings["cost"] * table.word_counts.to(dtype)
        if table.excluded_mask is not None:
            log_prior = log_prior.masked_fill(table.excluded_mask, LOG_ZERO)
        return log_prior[..., None]
