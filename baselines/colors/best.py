"""Training of the colour game's `best` listener, an ensemble of context-aware listeners and a speaker.

Each member trains on the corpus's train split with jittered colours, and on XKCD's colour names with random
distractors. The listeners also use pretrained word vectors. The dev split only fits the two blend weights.
"""

import math
import random
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from refgame.agents import Decoding, Listener, Speaker
from refgame.agents.base import Agent
from refgame.agents.colors.ensemble import EnsembleListener
from refgame.experiments.supervised.dataset import MessageDataset, PackedMessages
from refgame.experiments.supervised.maximum_likelihood import (
    TrainingConfig,
    compute_mean_loss,
    make_validation_function,
    predict_log_probs,
)
from refgame.experiments.supervised.settings import TrainingOverrides
from refgame.experiments.supervised.trainer import build_one_cycle_optimizer, run_training_loop
from refgame.games import Context, Dice, Game
from refgame.games.colors.corpora import LINE_BREAK
from refgame.utils.checkpoint_store import CheckpointStore

from .augmentation import jitter_colors
from .blends import fit_blend_weights
from .word_vectors import compute_pretrained_word_vectors
from .xkcd import add_random_distractors, build_color_name_dataset, load_xkcd_names


@dataclass(frozen=True)
class EnsembleMemberConfig:
    """The architecture and training of one ensemble member.

    Args:
        network_kwargs: the arguments of its constructor.
        training_config: its hyperparameters.
        choice_weight: the label weight of the human listener's choice. A human error often indicates a poor message.
        synthetic_ratio: the number of synthetic rounds, with messages from the ensemble's speaker, per corpus round.
    """

    network_kwargs: dict[str, Any]
    training_config: TrainingConfig = TrainingConfig(epochs=16, learning_rate=0.008, weight_decay=0.2)
    choice_weight: float = 0.0
    synthetic_ratio: int = 0


# The listeners differ in architecture and training, because an ensemble gains from uncorrelated errors.
LISTENER_CONFIGS = [
    EnsembleMemberConfig({"dropout": 0.4}, choice_weight=0.3),
    EnsembleMemberConfig({"dropout": 0.4, "buckets": 2048}),
    EnsembleMemberConfig({"dropout": 0.4, "buckets": 1536, "pooled": False}, choice_weight=0.3),
    EnsembleMemberConfig({"dropout": 0.2, "buckets": 2560, "pooled": False}, synthetic_ratio=3),
    EnsembleMemberConfig(
        {"dropout": 0.3, "buckets": 3072, "width": 96},
        TrainingConfig(epochs=14, batch_size=32, learning_rate=0.005, weight_decay=0.2),
        choice_weight=0.3,
    ),
    EnsembleMemberConfig({"dropout": 0.3, "buckets": 1792, "width": 96}, synthetic_ratio=2),
]
_SPEAKER_CONFIG = EnsembleMemberConfig(
    {"dropout": 0.15, "line_break": LINE_BREAK}, TrainingConfig(epochs=20, learning_rate=0.004, weight_decay=0.3)
)


def train_ensemble(
    game: Game,
    train: MessageDataset,
    dev: MessageDataset,
    overrides: TrainingOverrides,
    checkpoint_store: CheckpointStore,
) -> EnsembleListener:
    """Train every member on `train`, fit the blend weights on `dev`, and return the ensemble.

    `overrides` apply to each member.
    """
    training_names = load_xkcd_names()[0]
    xkcd_dataset = build_color_name_dataset(game, training_names, include_phrases=True).to(train.context.device)
    ensemble = _build_ensemble(train, xkcd_dataset)

    # The speaker comes first, because some listeners train on its messages.
    members = [(ensemble.speaker, _SPEAKER_CONFIG), *zip(ensemble.members, LISTENER_CONFIGS, strict=True)]
    for index, (agent, config) in enumerate(members):
        member_store = checkpoint_store.with_prefix(f"member{index}")
        _train_member(agent, config, game, ensemble.speaker, train, xkcd_dataset, overrides, member_store)
        metrics = make_validation_function(agent, dev)()
        checkpoint_store.log_metrics({f"members/{name}": value for name, value in metrics.items()}, index)

    ensemble.weights.copy_(_fit_member_weights(ensemble, dev))
    return ensemble.eval()


def _build_ensemble(train: MessageDataset, xkcd_dataset: MessageDataset) -> EnsembleListener:
    """Return an untrained ensemble with the vocabulary of both datasets, on the device of `train`."""
    speaker_words = list(dict.fromkeys(train.get_frequent_words() + xkcd_dataset.get_frequent_words()))
    corpus_words = train.packed_messages.vocabulary.words[1:]  # word 0 is padding
    xkcd_words = xkcd_dataset.packed_messages.vocabulary.words[1:]
    training_words = list(dict.fromkeys([*corpus_words, *xkcd_words]))
    known_words, word_vectors = compute_pretrained_word_vectors(training_words)

    listener_kwargs = [config.network_kwargs for config in LISTENER_CONFIGS]
    speaker_kwargs = _SPEAKER_CONFIG.network_kwargs | {"words": speaker_words}
    ensemble = EnsembleListener(listener_kwargs, speaker_kwargs, known_words)
    ensemble.table.vectors[1:-1] = word_vectors  # the first row is for padding, and the last for unknown words
    return ensemble.to(train.context.device)


def _fit_member_weights(ensemble: EnsembleListener, dev: MessageDataset) -> Tensor:
    """Return the `[member]` blend weights, from two that are fitted on `dev`: the listeners' and the speaker's."""
    group_sizes = torch.tensor([len(LISTENER_CONFIGS), 1])
    member_log_probs = torch.stack([predict_log_probs(listener, dev) for listener in ensemble.listeners], -1)

    def expand_group_weights(group_weights: Tensor) -> Tensor:
        return (group_weights / group_sizes).repeat_interleave(group_sizes)

    group_weights = fit_blend_weights(member_log_probs, dev.target, torch.tensor([0.5, 0.5]), expand_group_weights)
    return expand_group_weights(group_weights)


def _train_member(
    agent: Agent,
    config: EnsembleMemberConfig,
    game: Game,
    speaker: Speaker,
    train: MessageDataset,
    xkcd_dataset: MessageDataset,
    overrides: TrainingOverrides,
    checkpoint_store: CheckpointStore,
) -> None:
    """Train `agent` in place on shuffled batches of `train`, of `xkcd_dataset` and of messages from `speaker`."""
    training_config = config.training_config.apply_overrides(overrides, len(train))
    batch_size = training_config.batch_size
    rng = random.Random(int(torch.randint(2**31, ())))

    def make_batches() -> list[MessageDataset]:
        batches = _make_corpus_batches(train, batch_size, isinstance(agent, Listener), rng)
        batches += _make_xkcd_batches(xkcd_dataset, batch_size, rng)
        if config.synthetic_ratio:
            round_count = config.synthetic_ratio * len(train)
            synthetic_dataset = _sample_synthetic_dataset(game, speaker, round_count, train.context.device, rng)
            batches += synthetic_dataset.iter_batches(config.synthetic_ratio * batch_size)
        rng.shuffle(batches)
        return batches

    corpus_batch_count = math.ceil(len(train) / batch_size)
    steps_per_epoch = corpus_batch_count + math.ceil(len(xkcd_dataset) / batch_size)
    if config.synthetic_ratio:
        steps_per_epoch += corpus_batch_count  # the synthetic batches are larger, not more numerous
    epochs = training_config.epochs
    optimizer, schedule = build_one_cycle_optimizer(
        agent, epochs * steps_per_epoch, training_config.learning_rate, training_config.weight_decay
    )
    run_training_loop(
        agent,
        epochs,
        make_batches,
        partial(compute_mean_loss, agent, choice_weight=config.choice_weight),
        optimizer,
        schedule,
        max_grad_norm=1.0,
        checkpoint_store=checkpoint_store,
        rng=rng,
    )


def _make_corpus_batches(
    train: MessageDataset, batch_size: int, use_word_dropout: bool, rng: random.Random
) -> list[MessageDataset]:
    """Return one epoch of `train` with jittered colours. Random batches lose a word or gain distractors."""
    has_constant_context_size = train.context_sizes is None
    jittered_dataset = replace(train, context=jitter_colors(train.context))
    batches = []
    for batch in jittered_dataset.iter_batches(batch_size):
        if use_word_dropout and batch.messages.tokens.shape[-1] > 3 and rng.random() < 0.5:
            batch = _drop_random_word(batch)
        if rng.random() < 0.04 and has_constant_context_size:
            batch = _add_similar_distractors(batch, rng.randint(1, 6))
        batches.append(batch)
    return batches


def _make_xkcd_batches(xkcd_dataset: MessageDataset, batch_size: int, rng: random.Random) -> list[MessageDataset]:
    """Return one epoch of `xkcd_dataset`, with Gaussian noise on the targets and with random distractors."""
    rgb = xkcd_dataset.context.features
    noisy_rgb = (rgb + 0.03 * torch.randn_like(rgb)).clamp(0, 1)
    noisy_dataset = replace(xkcd_dataset, context=Context(noisy_rgb))
    batches = []
    for batch in noisy_dataset.iter_batches(batch_size):
        distractor_count = rng.choice([1, 2, 2, 2, 4, 7])
        batches.append(add_random_distractors(batch, distractor_count))
    return batches


def _sample_synthetic_dataset(
    game: Game, speaker: Speaker, round_count: int, device: torch.device, rng: random.Random
) -> MessageDataset:
    """Return `round_count` new rounds of `game`, each with a message that is sampled from `speaker`."""
    dice = Dice.for_episodes(rng.getrandbits(60), range(round_count), device)
    rounds = game.deal(dice)
    decoding = Decoding(game.max_words, sample=True, several_lines=True)  # human messages can have several lines too
    messages = speaker.speak(rounds.context, rounds.target, decoding, dice.fork("speaker"))
    return MessageDataset(rounds.context, rounds.target, PackedMessages.from_messages(messages))


def _drop_random_word(batch: MessageDataset) -> MessageDataset:
    """Remove one uniformly chosen word from each message of `batch`."""
    tokens = batch.messages.tokens  # [round, 1, position]
    random_positions = torch.rand_like(tokens, dtype=torch.float) * batch.messages.lengths[..., None]
    dropped_position = random_positions[..., :1].long()  # [round, 1, 1]
    positions = torch.arange(tokens.shape[-1] - 1, device=tokens.device)
    source_positions = positions + (positions >= dropped_position)  # [round, 1, position - 1]
    messages = batch.messages.with_tokens(tokens.gather(-1, source_positions))
    return replace(batch, packed_messages=PackedMessages.from_messages(messages))


def _add_similar_distractors(batch: MessageDataset, distractor_count: int) -> MessageDataset:
    """Append `distractor_count` jittered copies of each round's distractors.

    The message still identifies the target, so this yields training data for larger contexts.
    """
    context_size = batch.context.size
    offsets = torch.randint(1, context_size, (len(batch), distractor_count), device=batch.target.device)
    distractor_indices = (batch.target[:, None] + offsets) % context_size
    copies = jitter_colors(batch.context.reorder_candidates(distractor_indices))
    return replace(batch, context=Context(torch.cat([batch.context.features, copies.features], 1)))
