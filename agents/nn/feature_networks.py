"""Speakers and listeners for any game whose candidates have feature vectors.

In the constructors, `features` is the length of a feature vector, `width` the size of the hidden layers, `buckets` the
number of n-gram hash buckets, and `slots` the maximum number of words in a message.
"""

import torch
from torch import Tensor, nn

from refgame.games import Context, Dice, Game, InputError, Messages
from refgame.games.rounds import gather_rows

from .decoder import LSTMSpeaker
from .embeddings import NgramEmbedding
from .kernels import Dropout, Linear
from .matching import BiLSTMEncoder, MatchingListener
from .slots import SlotListener, SlotSpeaker, SoftMessages

_NORMALIZATION_ROUND_COUNT = 1000


class FeatureEncoder(nn.Module):
    """Standardizes each feature, applies `dropout` to the result, and passes it through a two-layer perceptron."""

    center: Tensor  # [feature], the mean of each feature
    spread: Tensor  # [feature], its standard deviation

    def __init__(self, feature_count: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        require_features(feature_count)
        self.register_buffer("center", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.layers = nn.Sequential(Linear(feature_count, width), nn.GELU(), Linear(width, width))

    def fit_normalization(self, context: Context) -> None:
        """Set `center` and `spread` from the candidates in `context`. A constant feature is not scaled."""
        std, mean = torch.std_mean(context.features.flatten(0, 1).cpu(), 0)
        self.center = mean
        self.spread = std.where(std > 0, 1.0)

    def forward(self, features: Tensor) -> Tensor:
        """Return the embeddings `[..., width]` of `features [..., feature]`."""
        if features.shape[-1] != len(self.center):
            raise InputError(f"this agent takes {len(self.center)} features, and candidates have {features.shape[-1]}")
        return self.layers(self.dropout((features - self.center) / self.spread))


class FeatureListener(MatchingListener):
    """L(t | u) ∝ exp(reader(u) · encoder(t)), where `reader` is a bidirectional LSTM over the message."""

    architecture = "feature-listener"

    def __init__(self, features: int, buckets: int = 4096, width: int = 64, dropout: float = 0.1) -> None:
        super().__init__(features=features, buckets=buckets, width=width, dropout=dropout)
        self.reader = BiLSTMEncoder(NgramEmbedding(buckets, width), width, dropout)
        self.encoder = FeatureEncoder(features, 2 * width)

    def encode_messages(self, messages: Messages) -> Tensor:
        """Return the message embeddings `[message, 2 * width]`."""
        return self.reader(messages)

    def encode_candidates(self, features: Tensor) -> Tensor:
        """Return the candidate embeddings `[round, candidate, 2 * width]`."""
        return self.encoder(features)

    def score_pairs(self, message_embeddings: Tensor, message_indices: Tensor, candidate_embeddings: Tensor) -> Tensor:
        """Return the dot products `[pair, candidate]`."""
        return (candidate_embeddings * message_embeddings[message_indices, None]).sum(-1)


class FeatureSpeaker(LSTMSpeaker):
    """An LSTM decoder that is conditioned on `compute_context_embedding`."""

    architecture = "feature-speaker"

    def __init__(self, words: list[str], features: int, width: int = 64, dropout: float = 0.1) -> None:
        super().__init__(words, width, dropout)
        self.config["features"] = features
        self.encoder = FeatureEncoder(features, width)
        self.contrast = Linear(width, width, bias=False)  # W in `compute_context_embedding`

    def encode_context(self, context: Context, target: Tensor) -> Tensor:
        """Return the context embeddings `[round, width]`."""
        return compute_context_embedding(self.encoder(context.features), target, self.contrast)


class FeatureSlotSpeaker(SlotSpeaker):
    """Computes the logits of all slots from `compute_context_embedding`, with a GELU and one linear layer."""

    architecture = "slot-speaker"

    def __init__(self, words: list[str], slots: int, features: int, width: int = 64) -> None:
        super().__init__(words, slots, features=features, width=width)
        self.encoder = FeatureEncoder(features, width)
        self.contrast = Linear(width, width, bias=False)  # W in `compute_context_embedding`
        self.output = nn.Sequential(nn.GELU(), Linear(width, slots * len(self.vocabulary)))

    def compute_slot_logits(self, context: Context, target: Tensor) -> Tensor:
        """Return the logits `[round, slot * token]`."""
        return self.output(compute_context_embedding(self.encoder(context.features), target, self.contrast))


class FeatureSlotListener(SlotListener, trusted=True):
    """L(t | u) ∝ exp(encode_messages(u) · encoder(t))."""

    architecture = "slot-listener"

    def __init__(self, words: list[str], slots: int, features: int, width: int = 64) -> None:
        super().__init__(words, slots, width, features=features, width=width)
        self.encoder = FeatureEncoder(features, width)

    def listen(self, context: Context, messages: Messages | SoftMessages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`."""
        message_embeddings = self.encode_messages(messages)  # [round, message, width]
        candidate_embeddings = self.encoder(context.features)  # [round, candidate, width]
        return (message_embeddings @ candidate_embeddings.transpose(1, 2)).log_softmax(-1)


def compute_context_embedding(candidate_embeddings: Tensor, target: Tensor, contrast: nn.Linear) -> Tensor:
    """Return eₜ + W (eₜ − mean(e)) as `[round, width]`: the target's embedding, and how it differs from the mean.

    e is `candidate_embeddings [round, candidate, width]`, t is `target [round]`, and W is `contrast`.
    """
    target_embeddings = gather_rows(candidate_embeddings, target)
    return target_embeddings + contrast(target_embeddings - candidate_embeddings.mean(1))


def require_features(feature_count: int) -> None:
    """Raise `InputError` if `feature_count` is 0."""
    if not feature_count:
        raise InputError("networks and environments need feature vectors, but the game has no features(candidate)")


def make_untrained_agents(game: Game, words: list[str]) -> tuple[FeatureSpeaker, FeatureListener]:
    """Return a randomly initialized speaker with the vocabulary `words`, and a listener, for `game`'s features."""
    context = _sample_normalization_context(game)
    feature_count = context.features.shape[-1]
    speaker = FeatureSpeaker(words, feature_count, dropout=0.0)
    listener = FeatureListener(feature_count, buckets=1024, dropout=0.0)
    speaker.init_for_emergence()
    speaker.encoder.fit_normalization(context)
    listener.encoder.fit_normalization(context)
    return speaker, listener


def make_untrained_slot_agents(game: Game, words: list[str]) -> tuple[FeatureSlotSpeaker, FeatureSlotListener]:
    """Return randomly initialized agents with the vocabulary `words` and `game.max_words` slots."""
    context = _sample_normalization_context(game)
    feature_count = context.features.shape[-1]
    speaker = FeatureSlotSpeaker(words, game.max_words, feature_count)
    listener = FeatureSlotListener(words, game.max_words, feature_count)
    speaker.encoder.fit_normalization(context)
    listener.encoder.fit_normalization(context)
    return speaker, listener


def _sample_normalization_context(game: Game) -> Context:
    """Return a fixed sample of `game`'s rounds, from which to estimate the features' mean and standard deviation."""
    return game.deal(Dice.for_episodes(0, range(_NORMALIZATION_ROUND_COUNT))).context
