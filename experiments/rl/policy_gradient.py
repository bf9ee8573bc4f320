"""Policy-gradient advantages and losses, with a complete message or a choice as one action."""

import torch
from torch import Tensor

_MAX_LOG_RATIO = 10  # keeps the probability ratio finite


def compute_leave_one_out_advantage(rewards: Tensor) -> Tensor:
    """Return the advantage of each of `rewards [context, sample]`.

    The baseline is the mean reward of the context's other samples, or with one sample per context the batch mean.
    """
    sample_count = rewards.shape[1]
    if sample_count == 1:
        return rewards - rewards.mean()
    return (rewards - rewards.mean(1, keepdim=True)) * sample_count / (sample_count - 1)


def compute_reinforce_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """Return the elementwise REINFORCE loss, `-log_prob * advantage` (Williams 1992).

    An action with probability 0 contributes 0.
    """
    return -log_prob.nan_to_num(neginf=0) * advantage


def compute_ppo_loss(log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """Return the elementwise negative of PPO's clipped surrogate objective (Schulman et al. 2017).

    `log_prob` is under the current policy and `old_log_prob` under the rollout policy. Their probability ratio is
    clipped to 1 ± `clip_range`. An action with probability 0 under both has ratio 0.
    """
    log_ratio = (log_prob - old_log_prob).nan_to_num(-torch.inf)
    ratio = log_ratio.clamp(max=_MAX_LOG_RATIO).exp()
    unclipped_objective = ratio * advantage
    clipped_objective = ratio.clamp(1 - clip_range, 1 + clip_range) * advantage
    return -torch.minimum(unclipped_objective, clipped_objective)
