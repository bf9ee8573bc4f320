"""The rewards, advantages and losses of a rollout batch."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from helpers import make_dice

from refgame.agents import Decoding, Listener, load_listener, load_speaker
from refgame.experiments.rl.finetune_setup import FinetuneSetup, build_finetune_setup
from refgame.experiments.rl.losses import compute_advantages, compute_pair_loss
from refgame.experiments.rl.rollout import RolloutCollector, make_training_env
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import compute_mean_loss
from refgame.games import Context, Messages, load_game


def make_setup(game, partner="l0", **settings):
    speaker = load_speaker("s0", game)
    listener = load_listener("l0", game)
    return FinetuneSetup(game, FinetuneSettings(**settings), speaker, listener, [load_listener(partner, game)])


def collect_batch(setup, context_count, speaker, listener=None):
    """Return a rollout batch with advantages for the first `context_count` contexts."""
    collector = RolloutCollector(setup, make_training_env(setup, context_count, torch.device("cpu")))
    batch = collector.collect_rollouts(speaker, listener, range(context_count))
    compute_advantages(batch, setup.settings)
    return batch


@pytest.mark.parametrize("reward", ["success", "expected"])
def test_perfect_pair_gets_a_reward_of_one_per_episode(colors, reward, monkeypatch):
    sampled_rounds = []
    sample_rounds = colors.deal

    def record_rounds(dice):
        sampled_rounds.append(sample_rounds(dice))
        return sampled_rounds[-1]

    class OracleListener(Listener):
        def listen(self, context, messages, dice):
            is_target = torch.nn.functional.one_hot(sampled_rounds[-1].target, 3).float()
            log_probs = (50 * is_target).log_softmax(-1)
            return log_probs[:, None].expand(-1, messages.tokens.shape[1], -1)

    monkeypatch.setattr(colors, "deal", record_rounds)
    setup = make_setup(colors, OracleListener(), learn="both", reward=reward, word_cost=0)
    batch = collect_batch(setup, 20, setup.speaker, OracleListener())
    assert torch.allclose(batch.speaker.reward, torch.ones(20, 4))
    assert torch.allclose(batch.env_reward, torch.ones(20, 4))
    assert torch.allclose(batch.success, torch.ones(20, 4))


def test_ppo_objective_is_clipped(colors):
    setup = make_setup(colors)
    batch = collect_batch(setup, 8, setup.speaker)
    batch.speaker.advantage = torch.ones(8, 4)
    batch.speaker.log_prob = batch.speaker.log_prob - 1  # so the probability ratio is e, which exceeds 1 + clip
    assert compute_pair_loss(setup, setup.speaker, None, batch).item() == pytest.approx(-1.2)


@pytest.mark.parametrize("coefficient_name", ["kl", "entropy", "word_cost"])
@torch.no_grad()
def test_each_penalty_enters_the_reward_and_the_advantage(colors, coefficient_name):
    coefficients = {"kl": 0, "entropy": 0, "word_cost": 0} | {coefficient_name: 0.5}
    setup = make_setup(colors, **coefficients)
    learner = load_speaker("best", colors)
    setup.speaker = deepcopy(learner)
    reference_bias = setup.speaker.output.bias
    reference_bias.add_(torch.linspace(0, 3, len(reference_bias)))  # so that the KL divergence is not zero
    batch = collect_batch(setup, 16, learner)

    context = Context(batch.speaker.view.features)
    messages = Messages(batch.speaker.tokens, learner.vocabulary)
    log_prob = learner.score(context, batch.speaker.view.target, messages, 12)
    reference_log_prob = setup.speaker.score(context, batch.speaker.view.target, messages, 12)
    penalties = {
        "kl": log_prob - reference_log_prob,
        "entropy": (log_prob + 1) / messages.lengths,
        "word_cost": messages.lengths,
    }
    penalty = penalties[coefficient_name]
    assert penalty.abs().max() > 0.1
    assert torch.allclose(batch.speaker.reward, batch.target_prob - 0.5 * penalty, atol=1e-4)
    leave_one_out_mean = (batch.speaker.reward.sum(1, keepdim=True) - batch.speaker.reward) / 3
    assert torch.allclose(batch.speaker.advantage, batch.speaker.reward - leave_one_out_mean, atol=1e-4)


@pytest.mark.parametrize("overrides", [{"algorithm": "gumbel"}, {"algorithm": "reinforce", "impatient": True}])
def test_gradient_of_the_scaled_word_cost_shortens_messages(overrides):
    game = load_game("objects", attributes=[8], max_words=4)
    rounds = game.deal(make_dice(2000))

    def measure_length_after_step(**cost_settings):
        settings = FinetuneSettings.from_game_defaults(game.kit, pretrained=False, **overrides, **cost_settings)
        setup = build_finetune_setup(game, settings)
        speaker = setup.speaker
        batch = collect_batch(setup, 512, speaker, setup.listener)
        torch.manual_seed(0)
        compute_pair_loss(setup, speaker, setup.listener, batch).backward()
        torch.optim.Adam(speaker.parameters(), lr=0.5).step()
        messages = speaker.speak(rounds.context, rounds.target, Decoding(4, sample=True), make_dice(2000))
        return messages.lengths.float().mean().item()

    # The untrained pair's success rate is 1/8, so the cost per word is 256 / 8**3 = 0.5.
    length_with_cost = measure_length_after_step(word_cost=256, word_cost_power=3)
    assert length_with_cost < measure_length_after_step(word_cost=0) - 0.1


def test_rehearsal_adds_the_weighted_supervised_loss(colors, corpus):
    setup = make_setup(colors, learn="listener", rehearsal=0.5)
    setup.partners = []
    listener = setup.listener
    batch = collect_batch(setup, 8, None, listener)
    loss_without_rehearsal = compute_pair_loss(setup, None, listener, batch).item()

    dataset = MessageDataset.from_rounds(colors, corpus["train"][:1])  # one row, so every sampled batch is equal
    listener.train = lambda mode=True: listener  # keeps dropout off
    loss = compute_pair_loss(replace(setup, rehearsal_dataset=dataset), None, listener, batch).item()
    supervised_loss = compute_mean_loss(listener, dataset[torch.tensor([0])]).item()
    assert supervised_loss > 0.01
    assert loss - loss_without_rehearsal == pytest.approx(0.5 * supervised_loss, rel=1e-3)


def test_gumbel_loss_runs_a_partners_rnn_in_training_mode_without_dropout():
    """cuDNN rejects the backward pass of an RNN that ran in evaluation mode."""
    game = load_game("objects")
    setup = build_finetune_setup(
        game, FinetuneSettings.from_game_defaults(game.kit, pretrained=False, algorithm="gumbel")
    )
    partner = deepcopy(setup.listener)
    partner.rnn = torch.nn.LSTM(2, 2)
    partner.dropout = torch.nn.Dropout()
    setup.partners = [partner.eval()]
    batch = collect_batch(setup, 8, setup.speaker, setup.listener)
    compute_pair_loss(setup, setup.speaker, setup.listener, batch)
    assert partner.rnn.training
    assert not partner.dropout.training
