"""Advantages and losses for a `RolloutBatch`.

The reward has two parts. The *task reward* is the one that `reward=` selects. The *wrapper bonus* is what wrappers
added to the round's success (`env_reward - success`). An agent maximizes the task reward by backpropagation where that
is differentiable, and all other terms by the policy gradient.

If `FinetuneSettings.is_env_reward_sufficient`, success stands in for the task reward, so the two parts sum to the
environment's reward.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from refgame.agents import Listener
from refgame.agents.base import call_listen, call_score
from refgame.experiments.supervised.maximum_likelihood import compute_mean_loss
from refgame.games import Context, Dice, Messages
from refgame.games.channel import ChannelNoise, retokenize_messages
from refgame.games.rounds import compute_reward_from_log_prob

from . import gumbel
from .batch import ListenerRollout, RoleView, RolloutBatch, SpeakerRollout
from .finetune_setup import FinetuneSetup
from .policy_gradient import compute_leave_one_out_advantage, compute_ppo_loss, compute_reinforce_loss
from .rewards import apply_kl_and_entropy, compute_target_log_prob, compute_word_cost, compute_word_usage_entropy
from .settings import FinetuneSettings

_REHEARSAL_BATCH_SIZE = 256


def compute_advantages(batch: RolloutBatch, settings: FinetuneSettings) -> None:
    """Set the `advantage` of each trained role in `batch`, and the speaker's `word_cost` and `reward`."""
    wrapper_bonus = batch.env_reward - batch.success
    if speaker := batch.speaker:
        word_cost = compute_word_cost(float(batch.target_prob.mean()), settings)
        task_reward = speaker.task_reward - word_cost * speaker.word_counts
        shaping_reward = apply_kl_and_entropy(
            wrapper_bonus, speaker.log_prob, speaker.reference_log_prob, speaker.word_counts, settings
        )
        speaker.word_cost = torch.full_like(speaker.word_cost, word_cost)
        speaker.reward = task_reward + shaping_reward
        # Gumbel-Softmax backpropagates the task reward, which leaves only the shaping terms to the policy gradient.
        policy_gradient_reward = shaping_reward if settings.algorithm == "gumbel" else speaker.reward
        speaker.advantage = compute_leave_one_out_advantage(policy_gradient_reward)
    if batch.listener and "listener" in settings.learner_roles:
        batch.listener.advantage = _compute_listener_advantage(batch.listener, wrapper_bonus, settings)


def _compute_listener_advantage(rollout: ListenerRollout, wrapper_bonus: Tensor, settings: FinetuneSettings) -> Tensor:
    """Return the weight `[context, sample, candidate]` of each candidate in the listener's policy loss."""
    probs = rollout.log_probs.exp()  # [context, sample, candidate]
    candidate_count = probs.shape[-1]
    is_chosen = nn.functional.one_hot(rollout.choice, candidate_count)
    is_target = nn.functional.one_hot(rollout.view.target, candidate_count)[:, None]
    advantage = is_chosen * compute_leave_one_out_advantage(wrapper_bonus)[..., None]
    if not _is_task_reward_differentiable(settings):
        # `reward=expected` takes the expectation over all candidates; `reward=success` uses only the sampled one.
        candidate_weights = probs if settings.reward == "expected" else is_chosen
        baseline = (probs * is_target).sum(-1, keepdim=True)  # the expected success
        advantage += candidate_weights * (is_target - baseline)
    return advantage


def set_backward_mode[Module: nn.Module](agent: Module) -> Module:
    """Put `agent` in evaluation mode except for its RNNs without dropout, and return it.

    Dropout is disabled so that the loss and the rollout compute the same policy. The RNNs are in training mode because
    cuDNN has no RNN backward pass in evaluation mode.
    """
    for module in agent.modules():
        module.training = isinstance(module, nn.RNNBase) and not module.dropout
    return agent


def compute_pair_loss(setup: FinetuneSetup, speaker: Any, listener: Listener, batch: RolloutBatch) -> Tensor:
    """Return the summed loss of whichever of `speaker` and `listener` are trained, on a `batch` with advantages."""
    settings = setup.settings
    loss = batch.env_reward.new_zeros(())
    if batch.speaker:
        if batch.listener and settings.algorithm == "gumbel":
            partners = [set_backward_mode(partner) for partner in setup.partners]  # they pass on the speaker's gradient
            listeners = [listener, *partners] if settings.learn == "both" else partners
            loss = loss + _compute_gumbel_loss(setup, speaker, listeners, batch.speaker, batch.listener.view)
        if settings.variety:
            view = batch.speaker.view
            token_probs = speaker.speak_softly(view.build_context(), view.target, partial(torch.softmax, dim=-1))
            loss = loss - settings.variety * compute_word_usage_entropy(token_probs)
        if settings.algorithm != "gumbel" or batch.speaker.advantage.any():
            loss = loss + _compute_speaker_loss(setup, speaker, batch.speaker)
    if batch.listener and "listener" in settings.learner_roles:
        loss = loss + _compute_listener_loss(setup, listener, batch.listener)
    return loss


def _compute_speaker_loss(setup: FinetuneSetup, speaker: Any, rollout: SpeakerRollout) -> Tensor:
    """Return the policy loss of `speaker`, averaged over the contexts and samples of `rollout`."""
    # Skip the contexts whose advantages are all zero, as when their samples are identical, unless none would be left.
    has_advantage = rollout.advantage.any(1)
    rows = (has_advantage | ~has_advantage.any()).nonzero()[:, 0]
    context = rollout.view.build_context()
    messages = Messages(rollout.tokens[rows], speaker.action_vocabulary).trim_padding()
    log_prob = call_score(speaker, context[rows], rollout.view.target[rows], messages, setup.max_words)
    losses = _compute_policy_loss(log_prob, rollout.log_prob[rows], rollout.advantage[rows], setup.settings)
    return losses.sum() / rollout.advantage.numel()


def _compute_gumbel_loss(
    setup: FinetuneSetup, speaker: Any, listeners: list[Listener], rollout: SpeakerRollout, listener_view: RoleView
) -> Tensor:
    """Replay the contexts of `rollout` with newly sampled soft messages, and return the negative mean task reward."""
    settings = setup.settings
    context = listener_view.build_context()
    target = listener_view.target
    dice = make_random_dice(context)
    sample_weights = partial(
        gumbel.sample_gumbel_softmax, temperature=settings.temperature, straight_through=settings.straight_through
    )
    speaker_context = rollout.view.build_context()
    token_weights = speaker.speak_softly(speaker_context, rollout.view.target, sample_weights)  # [context, word, token]
    sent_messages = gumbel.to_soft_messages(token_weights[:, : setup.max_words], speaker.vocabulary)
    received_messages = sent_messages
    if settings.noise:
        noise = ChannelNoise(settings.noise, speaker.vocabulary)
        received_messages = gumbel.apply_soft_noise(sent_messages, noise, dice)

    target_log_probs = [
        compute_target_log_prob(listener, context, target, received_messages, dice, settings, setup.max_words)
        for listener in listeners
    ]
    rewards = compute_reward_from_log_prob(torch.stack(target_log_probs), settings.reward)  # [listener, context, 1]
    length_penalty = rollout.word_cost[:, None] * gumbel.compute_soft_lengths(sent_messages)
    return -(rewards - length_penalty).mean()


def _compute_listener_loss(setup: FinetuneSetup, listener: Listener, rollout: ListenerRollout) -> Tensor:
    """Return the sum of the log-likelihood loss, policy loss and rehearsal loss of `listener`, where each applies."""
    settings = setup.settings
    context = rollout.view.build_context()
    target = rollout.view.target
    if isinstance(rollout.received_messages, Tensor):
        messages = retokenize_messages(setup.game, Messages(rollout.received_messages, setup.speaker.action_vocabulary))
    else:
        messages = setup.game.read(rollout.received_messages.flatten())
        messages = messages.rearrange_batch("(r m) 1 -> r m", r=len(context)).to(context.device)

    loss = torch.zeros((), device=context.device)
    if _is_task_reward_differentiable(settings) and settings.algorithm != "gumbel":  # the Gumbel loss includes this
        dice = make_random_dice(context)
        target_log_prob = compute_target_log_prob(listener, context, target, messages, dice, settings, setup.max_words)
        loss = loss - target_log_prob.mean()
    if rollout.advantage.any():
        log_probs = call_listen(listener, context, messages, make_random_dice(context))
        candidate_losses = _compute_policy_loss(log_probs, rollout.log_probs, rollout.advantage, settings)
        loss = loss + candidate_losses.sum(-1).mean()
    if setup.rehearsal_dataset:
        rows = torch.randint(len(setup.rehearsal_dataset), (_REHEARSAL_BATCH_SIZE,)).to(context.device)
        loss = loss + settings.rehearsal * compute_mean_loss(listener.train(), setup.rehearsal_dataset[rows])
    return loss


def _compute_policy_loss(
    log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, settings: FinetuneSettings
) -> Tensor:
    """Return the elementwise REINFORCE loss for `algorithm=reinforce`, and otherwise the PPO loss."""
    if settings.algorithm == "reinforce":
        return compute_reinforce_loss(log_prob, advantage)
    return compute_ppo_loss(log_prob, old_log_prob, advantage, settings.clip)


def _is_task_reward_differentiable(settings: FinetuneSettings) -> bool:
    """Return whether a listener maximizes the task reward by backpropagation instead of the policy gradient."""
    return settings.algorithm == "gumbel" or settings.reward in ("likelihood", "naming")


def make_random_dice(context: Context) -> Dice:
    """Return one random stream per round of `context`, seeded from PyTorch's global generator."""
    seed = int(torch.randint(2**62, ()))
    return Dice.for_episodes(seed, range(len(context)), context.device)


def compute_training_metrics(batch: RolloutBatch, settings: FinetuneSettings) -> dict[str, float]:
    """Return the means to log for a `batch` with advantages, by TensorBoard tag."""
    columns = {f"{role}/success": batch.success for role in settings.learner_roles}
    if speaker := batch.speaker:
        columns["speaker/reward"] = speaker.reward
        columns["speaker/entropy"] = -speaker.log_prob
        columns["speaker/words"] = speaker.word_counts.float()
        if settings.pretrained:
            columns["speaker/kl"] = speaker.log_prob - speaker.reference_log_prob
            columns["speaker/supervised_log_likelihood"] = speaker.reference_log_prob
    if batch.listener and "listener" in settings.learner_roles:
        columns["listener/entropy"] = torch.special.entr(batch.listener.log_probs.exp()).sum(-1)
    return {tag: float(column.mean()) for tag, column in columns.items()}
