"""Rollout collection."""

import torch
from helpers import make_dice

from refgame.envs import SeatVectorEnv
from refgame.experiments.rl.finetune_setup import build_finetune_setup
from refgame.experiments.rl.rollout import RolloutCollector, make_training_env
from refgame.experiments.rl.settings import FinetuneSettings


def test_shards_share_no_context_with_each_other_or_with_evaluation(colors):
    setup = build_finetune_setup(colors, FinetuneSettings(partners=["l0"]))
    context_features = [colors.deal(make_dice(100)).context.features]
    for shard in (range(50), range(50, 100)):
        collector = RolloutCollector(setup, make_training_env(setup, len(shard), torch.device("cpu")))
        context_features.append(collector.collect_rollouts(setup.speaker, None, shard).speaker.view.features)
    candidate_sums = torch.cat(context_features).sum(1)  # independent of the candidates' order
    assert len(candidate_sums.unique(dim=0)) == 200


def test_collection_does_not_change_the_listeners_or_reward_of_the_env(colors):
    setup = build_finetune_setup(colors, FinetuneSettings(partners=["l0"], reward="expected"))
    env = SeatVectorEnv(8, colors, "speaker", partner="random", vocabulary=setup.speaker.vocabulary)
    batch = RolloutCollector(setup, env).collect_rollouts(setup.speaker, None, range(20))
    assert batch.env_reward.mean() > 0.5  # from `l0`; `random` would give 1 / 3
    assert torch.allclose(batch.env_reward, batch.target_prob)

    env.reset(seed=0)
    _, rewards, *_ = env.step(env.action_space.sample())
    assert set(rewards) <= {0, 1}
    [outcome] = env.get_round_state().outcomes
    assert torch.allclose(outcome.log_probs.exp(), torch.tensor(1 / 3))  # from `random`
