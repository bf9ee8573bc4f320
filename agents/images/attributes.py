"""Agents of the image game, built on a network that predicts the probability that a photo has each attribute.

A word is an attribute or its negation. In the constructors, `attributes` lists the attributes' names, `features` is the
length of a photo's feature vector, and `hidden` is the size of the network's hidden layer (0 for none).
"""

import math

import torch
from torch import Tensor, nn

from refgame.agents.base import Alternatives, Decoding, Listener, Speaker
from refgame.agents.nn.embeddings import compute_oov_penalty, remap_tokens
from refgame.agents.nn.kernels import Dropout, Linear
from refgame.games import Context, Dice, ImageGame, Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID
from refgame.games.rounds import gather_rows

from .beams import run_beam_search

_TRUTH_SMOOTHING = 0.3  # the minimum distance of a truth value from 0 and from 1; see `compute_log_truths`
_NEGATION_PRIOR = 0.005  # nearly every negation is true, so without this S0 would generate little else
_DIFFERENCE_WEIGHT = 20.0  # of the difference between a word's probability for the target and for the distractors
_INVALID_WORD_LOG_PROB = -50.0  # of an unknown or repeated word
_CONTRAST_SCALE = 200.0  # lets the scalar `contrast` change quickly at the learning rate that suits the network


def build_attribute_vocabulary(attributes: list[str]) -> Vocabulary:
    """Return a vocabulary of `attributes`, followed by their negations."""
    return Vocabulary([*attributes, *(f"not {attribute}" for attribute in attributes)], ", ")


def append_negation_probs(probabilities: Tensor) -> Tensor:
    """Return the probability `[..., word]` that each word is true, given `probabilities [..., attribute]`."""
    return torch.cat([probabilities, 1 - probabilities], -1)


def compute_log_truths(probabilities: Tensor) -> Tensor:
    """Return log(ε + (1 − 2ε) p) as `[..., word]`, where p is `append_negation_probs(probabilities)`.

    ε is `_TRUTH_SMOOTHING`. Without it, a word with p = 0.01 for the target and p = 0.0001 for the distractors would
    seem perfectly informative, although it is false of all of them.
    """
    return (_TRUTH_SMOOTHING + (1 - 2 * _TRUTH_SMOOTHING) * append_negation_probs(probabilities)).log()


class AttributeNetwork(nn.Module):
    """Maps a photo's standardized features to a logit for each attribute. It is linear if `hidden` is 0."""

    center: Tensor  # [feature], the mean of each feature
    spread: Tensor  # [feature], its standard deviation

    def __init__(self, feature_count: int, attribute_count: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        hidden_layers: list[nn.Module] = []
        if hidden:
            hidden_layers = [Dropout(dropout), Linear(feature_count, hidden), nn.GELU(), Dropout(dropout)]
        output_layer = Linear(hidden or feature_count, attribute_count)
        # A discriminativeness label does not say which of two photos has the attribute, so it does not determine a
        # unit's polarity. Most attributes are absent from most concepts, so each unit starts near probability 0.
        nn.init.constant_(output_layer.bias, -3.0)
        self.layers = nn.Sequential(*hidden_layers, output_layer)

    def fit_normalization(self, features: Tensor) -> None:
        """Set `center` and `spread` from the training photos' `features [photo, feature]`."""
        self.spread, self.center = torch.std_mean(features, 0)

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits `[..., attribute]` for `features [..., feature]`."""
        return self.layers((features - self.center) / self.spread)

    def predict_attributes(self, context: Context) -> tuple[Tensor, Tensor]:
        """Return probabilities `[distinct photo, attribute]`, and indices `[round, candidate]` into them."""
        features, photo_indices = context.find_unique_candidates()
        return self(features).sigmoid(), photo_indices


class TruthValueListener(Listener, trusted=True):
    """A literal listener: L(t | u) ∝ Πᵢ truth(uᵢ, t), over the words uᵢ of the message. Unknown words are ignored.

    A subclass implements `compute_log_truth_table`.
    """

    is_thread_safe = True
    vocabulary: Vocabulary
    accepts_any_vocabulary = True

    def compute_log_truth_table(self, context: Context) -> tuple[Tensor, Tensor]:
        """Return a table `[row, word]` of log truth values, and each candidate's row in it, `[round, candidate]`."""
        raise NotImplementedError

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`."""
        table, rows = self.compute_log_truth_table(context)
        table = nn.functional.pad(table, (1, 1))  # zero columns for padding and for the unknown token
        tokens = remap_tokens(messages, self.vocabulary)
        columns = tokens.flatten(1)[:, None].expand(-1, context.size, -1)  # [round, candidate, message * word]
        log_truths = table.flatten().take(rows[:, :, None] * table.shape[1] + columns)
        scores = log_truths.unflatten(-1, tokens.shape[1:]).sum(-1)  # [round, candidate, message]
        return scores.log_softmax(1).mT


class AttributeListener(TruthValueListener):
    """The image game's L0, whose truth values are the smoothed predictions of an `AttributeNetwork`."""

    architecture = "attribute-listener"

    def __init__(self, attributes: list[str], features: int, hidden: int = 256, dropout: float = 0.1) -> None:
        super().__init__(attributes=attributes, features=features, hidden=hidden, dropout=dropout)
        self.vocabulary = build_attribute_vocabulary(attributes)
        self.network = AttributeNetwork(features, len(attributes), hidden, dropout)

    def compute_log_truth_table(self, context: Context) -> tuple[Tensor, Tensor]:
        """Return log truth values `[distinct photo, word]`, and indices `[round, candidate]` into them."""
        probabilities, photo_indices = self.network.predict_attributes(context)
        return compute_log_truths(probabilities), photo_indices


class AttributeSpeaker(Speaker, trusted=True):
    """The image game's S0. It samples `max_words` words without replacement, each with weight exp(score(w)).

    With the predicted probability p(w | t) that the word w is true of the target t, and the distractors d:

        score(w) = (1 − λ) · (log p(w | t) + prior[w]) + λ · _DIFFERENCE_WEIGHT · (p(w | t) − mean_d p(w | d))
        λ = tanh(_CONTRAST_SCALE · contrast)

    `contrast` is 0, and so the distractors are ignored, until the speaker is fine-tuned.
    """

    architecture = "attribute-speaker"
    is_thread_safe = True

    def __init__(self, attributes: list[str], features: int, hidden: int = 256, dropout: float = 0.1) -> None:
        super().__init__(attributes=attributes, features=features, hidden=hidden, dropout=dropout)
        self.vocabulary = build_attribute_vocabulary(attributes)
        self.network = AttributeNetwork(features, len(attributes), hidden, dropout)
        log_prior = torch.tensor([0, math.log(_NEGATION_PRIOR)]).repeat_interleave(len(attributes))  # [word]
        self.prior = nn.Parameter(log_prior)
        self.contrast = nn.Parameter(torch.zeros(()))

    def get_shared_weights_agent(self) -> AttributeListener:
        """Return a listener that shares this speaker's `network`."""
        listener = AttributeListener(**self.config)
        listener.network = self.network
        listener.origin = self.origin
        return listener.eval()

    def compute_word_scores(self, context: Context, target: Tensor) -> Tensor:
        """Return score(w), the unnormalized log probability of each word, as `[round, word]`."""
        probabilities, photo_indices = self.network.predict_attributes(context)
        target_probs = probabilities.index_select(0, gather_rows(photo_indices, target))  # [round, attribute]
        total_probs = nn.functional.embedding_bag(photo_indices, probabilities, mode="sum")
        distractor_probs = (total_probs - target_probs) / (context.size - 1)
        literal_scores = (append_negation_probs(target_probs) + 1e-9).log() + self.prior
        differences = torch.cat([target_probs - distractor_probs, distractor_probs - target_probs], -1)
        contrastive_scores = _DIFFERENCE_WEIGHT * differences
        return literal_scores.lerp(contrastive_scores, (_CONTRAST_SCALE * self.contrast).tanh())

    @torch.no_grad()
    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return messages `[round, decoding.count]` of sampled or highest-scoring words."""
        scores = self.compute_word_scores(context, target)[:, None]  # [round, 1, word]
        word_count = scores.shape[-1]
        length = min(decoding.max_words, word_count)
        if not decoding.sample:
            word_indices = scores.topk(length).indices.expand(-1, decoding.count, -1)
        elif length == 1:
            word_indices = dice.sample_categorical(scores[:, 0], decoding.count)[..., None]
        else:
            # The top k of the scores plus Gumbel noise are a sample without replacement.
            exponential_noise = -dice.uniform(decoding.count, word_count).log()
            gumbel_noise = -exponential_noise.log()
            word_indices = (scores + gumbel_noise).topk(length).indices
        return Messages(1 + word_indices, self.vocabulary)  # token 0 is padding

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | t) = Σᵢ log(q(uᵢ) / (1 − Σ_{j<i} q(uⱼ))) as `[round, message]`, where q = softmax(score)."""
        tokens = remap_tokens(messages, self.vocabulary)  # [round, message, word]
        log_probs = self.compute_word_scores(context, target).double().log_softmax(-1)
        log_probs = nn.functional.pad(log_probs, (1, 1))  # columns for padding and for the unknown token
        token_log_probs = log_probs.gather(1, tokens.flatten(1)).view(tokens.shape)

        # `speak` never generates an unknown or a repeated word. Such a word has the same score for every target.
        word_mask = tokens != PAD_TOKEN_ID
        repeated_mask = (tokens[..., :, None] == tokens[..., None, :]).tril(-1).any(-1)
        valid_mask = word_mask & (tokens < len(self.vocabulary)) & ~repeated_mask

        valid_probs = token_log_probs.exp() * valid_mask
        earlier_mass = valid_probs.cumsum(-1) - valid_probs
        remaining_mass = torch.maximum(1 - earlier_mass, token_log_probs.exp())  # rounding must not make a ratio > 1
        conditional_log_probs = token_log_probs - remaining_mass.clamp(min=1e-300).log()
        message_log_probs = conditional_log_probs.where(valid_mask, _INVALID_WORD_LOG_PROB * word_mask).sum(-1)
        return message_log_probs.float() - compute_oov_penalty(messages, self.vocabulary)

    @torch.no_grad()
    def propose(self, context: Context, set_count: int, sample_count: int, max_words: int, dice: Dice) -> Alternatives:
        """Return one set of alternatives for RSA.

        If `max_words` is 1, the set is the whole vocabulary, which makes RSA exact. Otherwise it is the result of a
        beam search of width `sample_count` for each candidate.
        """
        if max_words == 1:
            tokens = torch.arange(1, len(self.vocabulary), device=context.device)
            tokens = tokens.expand(len(context), 1, -1)[..., None]  # [round, set, message, word]
        else:
            probabilities, photo_indices = self.network.predict_attributes(context)
            log_truths = compute_log_truths(probabilities)[photo_indices]  # [round, candidate, word]
            tokens = run_beam_search(log_truths, sample_count, max_words)[:, None]
        return Alternatives(Messages(tokens, self.vocabulary), is_sampled=False)

    def count_proposals(self, context_size: int, set_count: int, sample_count: int, max_words: int) -> int:
        """Return the number of messages that `propose` returns for one round."""
        return len(self.vocabulary) - 1 if max_words == 1 else context_size * sample_count * max_words


def make_untrained_agents(game: ImageGame, words: list[str]) -> tuple[Speaker, Listener]:
    """Return randomly initialized agents. The first half of `words` are attributes, and the rest their negations."""
    train_concepts = game.album.split_concepts(game.fold)["train"]
    train_features = game.album.features[game.album.get_photo_indices(train_concepts)]
    speaker = AttributeSpeaker(words[: len(words) // 2], train_features.shape[1])
    listener = AttributeListener(**speaker.config)
    with torch.no_grad():
        speaker.prior.zero_()
        for network in (speaker.network, listener.network):
            network.fit_normalization(train_features)
            network.layers[-1].get_parameter("bias").zero_()  # each word is initially true of about half the photos
    return speaker, listener
