"""The pragmatic listener: L(t | u) ∝ P(t) · S(u | t). The package's docstring defines the notation and the axes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from refgame.agents.base import Agent, Listener, Speaker
from refgame.games import Context, Dice, Messages
from refgame.utils.subclassing import has_overrides

from .alternatives import compute_message_match_mask
from .settings import RSA
from .wrapper import LOG_ZERO, BaseLogProbs, PragmaticAgent, compute_log_mean_exp


class PragmaticListener(PragmaticAgent, Listener, trusted=True):
    """A listener that infers the target by Bayes' rule from a model of the speaker: L(t | u) ∝ P(t) · S(u | t).

    P(t) is `Context.prior`, or uniform. If `partner` is a base speaker, this is L1, which needs no alternatives. If it
    is pragmatic, the received message is added to each of `rsa.sets` sets of alternatives, and L(t | u) is averaged
    over the sets, as in the L2 of Monroe et al. (2017).

    Args:
        partner: the speaker S.
        proposer: the speaker that proposes the alternatives.
        max_words: the maximum number of words in an alternative.
        rsa: the RSA settings; by default, the game's.

    >>> game = load_game("objects")
    >>> s0 = load_speaker("s0", game)
    >>> PragmaticListener(s0, s0, game.max_words).depth  # l1
    1
    """

    can_use_prior = True

    def __init__(self, partner: Agent, proposer: Speaker, max_words: int, rsa: RSA | None = None) -> None:
        super().__init__(partner, proposer, max_words, rsa)
        self.needs_alternatives = isinstance(partner, PragmaticAgent)

    @property
    def has_standard_formula(self) -> bool:
        """Whether `listen` is this class's own."""
        return not has_overrides(type(self), PragmaticListener, ["listen"])

    def apply_recursion_step(self, partner_log_ratios: Tensor, table: BaseLogProbs) -> Tensor:
        """Return log L(t | u) / P(t) for a uniform P(t), in the shape of `partner_log_ratios [..., candidate]`."""
        candidate_count = partner_log_ratios.shape[-1]
        return _apply_bayes_rule(partner_log_ratios, -math.log(candidate_count))

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`, for `messages [round, message]`."""
        compute_log_likelihood = self.make_likelihood_function(context, messages, dice)
        return compute_log_likelihood().float()

    def compute_choice_scores(self, context: Context, messages: Messages, dice: Dice) -> tuple[Tensor, Tensor]:
        """Return log L(t | u) and float64 scores that rank the candidates even where L(t | u) rounds to a tie."""
        if not self.has_standard_formula:
            return super().compute_choice_scores(context, messages, dice)
        table = self._build_table(context, messages, dice)
        log_probs, scores = self._compute_posterior(table, context)
        return log_probs.float(), scores

    def make_likelihood_function(self, context: Context, messages: Messages, dice: Dice) -> Callable[[], Tensor]:
        """Return a function that computes the result of `listen` in float64, with the settings at the time of its call.

        The base agent runs only once, here, so that `task=fit` can try many settings cheaply.
        """
        table = self._build_table(context, messages, dice)
        return lambda: self._compute_posterior(table, context)[0]

    def _build_table(self, context: Context, received: Messages, dice: Dice) -> BaseLogProbs:
        """Return the table `[round, received, set, message, candidate]`, with the received message at message 0."""
        if not self.needs_alternatives:  # one set, which contains only the received message
            log_probs = self.compute_base_log_probs(context, received, dice)
            return BaseLogProbs(log_probs[:, :, None, None], received.lengths, None)

        alternatives = self.generate_alternatives(context, dice)
        duplicate_mask = None
        if not alternatives.is_sampled:  # each distinct message counts once, so the received one replaces its copy
            canonical_messages = self.proposer.canonicalize_messages(context, received)
            duplicate_mask = compute_message_match_mask(canonical_messages, alternatives.messages)
        table = self.build_base_table(context, alternatives, dice)
        return self.add_received_messages(context, received, table, duplicate_mask, dice)

    def _compute_posterior(self, table: BaseLogProbs, context: Context) -> tuple[Tensor, Tensor]:
        """Return log L(t | u) and the choice scores, both `[round, received, candidate]` in float64.

            L(t | u) = mean over the sets k of   P(t) · S_k(u | t) / Σ_t′ P(t′) · S_k(u | t′)

        The scores have the same order as log L(t | u). They are divided by `attenuation_factor`, so that their
        differences do not vanish with depth.
        """
        # Message 0 of each set is the received one. The result is [round, received, set, candidate].
        speaker_log_ratios = self.compute_partner_log_ratios(table)[:, :, :, 0].double()
        set_count = speaker_log_ratios.shape[2]

        if context.prior is None:
            prior_weights = torch.ones_like(speaker_log_ratios[:, :1, 0])
        else:
            prior_weights = context.prior[:, None].double()
        log_prior = prior_weights.log().log_softmax(-1)  # [round, 1, candidate]

        set_log_ratios = _apply_bayes_rule(speaker_log_ratios, log_prior[:, :, None])
        log_ratios = compute_log_mean_exp(set_log_ratios, -math.log(set_count), 2)[:, :, 0]
        log_probs = log_ratios + log_prior

        # A uniform prior becomes exactly 0, so adding it does not round away very small log ratios.
        shifted_log_prior = log_prior - log_prior.amax(-1, keepdim=True)
        scores = (log_ratios + shifted_log_prior) / self.attenuation_factor
        return log_probs, scores

    def count_scored_messages(self, context_size: int) -> int:
        """Return the number of messages scored in a round. L1 scores the received one once for each candidate."""
        return super().count_scored_messages(context_size) if self.needs_alternatives else context_size


def _apply_bayes_rule(speaker_log_ratios: Tensor, log_prior: Tensor | float) -> Tensor:
    """Return log L(t | u) / P(t) = log S(u | t) − log Σ_t′ P(t′) · S(u | t′), as `[..., candidate]`.

    `speaker_log_ratios [..., candidate]` is log S(u | t), up to a term that is the same for all candidates, and
    `log_prior` is log P(t). A message that is true of no candidate gives NaN, which becomes 0: L(t | u) is then P(t).
    """
    log_marginal = compute_log_mean_exp(speaker_log_ratios, log_prior, -1)
    return (speaker_log_ratios - log_marginal).nan_to_num(0.0, posinf=0.0, neginf=LOG_ZERO)
