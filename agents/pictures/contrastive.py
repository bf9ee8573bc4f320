"""Zero-shot agents built on the game's contrastive image-text model, such as SigLIP.

text(u) and picture(t) are the model's embeddings, scaled so that their dot product is its logit. In the constructors,
`encoder` is the model's Hugging Face id or directory, and `revision` its version.
"""

import hashlib
from pathlib import Path

import torch
from torch import Tensor, nn

from refgame.agents.base import Decoding, Listener, Speaker
from refgame.agents.nn.embeddings import compute_byte_penalty
from refgame.games import Context, Dice, Messages, Vocabulary
from refgame.games.pictures.game import PictureGame
from refgame.games.rounds import gather_rows
from refgame.utils.contrastive import cache_text_embeddings, embed_texts
from refgame.utils.huggingface import load_or_compute_features
from refgame.utils.interning import intern_values

_NAMES_PATH = Path(__file__).with_name("names.txt")


class ContrastiveListener(Listener, trusted=True):
    """L(t | u) ∝ exp(text(u) · picture(t)).

    If `features`, the size of an embedding, is not 0, text(u) is replaced by text(u) + correction(text(u)).
    `correction` is a trainable linear map of rank `rank`, which is initially zero.
    """

    architecture = "contrastive-listener"
    is_slow = True

    def __init__(self, encoder: str, revision: str | None, features: int = 0, rank: int = 32) -> None:
        super().__init__(encoder=encoder, revision=revision, features=features, rank=rank)
        self.encoder = encoder
        self.revision = revision
        self.correction = nn.Sequential()
        if features:
            self.correction.append(nn.Linear(features, rank, bias=False))
            self.correction.append(nn.Linear(rank, features, bias=False))
            nn.init.zeros_(self.correction[1].get_parameter("weight"))

    def apply_correction(self, text_embeddings: Tensor) -> Tensor:
        """Return `text_embeddings [..., feature]` plus their correction, if the listener has one."""
        return text_embeddings + self.correction(text_embeddings) if self.correction else text_embeddings

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`. It is uniform for an empty message."""
        text_embeddings, text_indices = _embed_unique_texts(messages, self.encoder, self.revision)
        scores = _compute_similarities(self.apply_correction(text_embeddings), text_indices, context.features)
        nonempty_mask = messages.lengths > 0
        return (scores * nonempty_mask[..., None]).log_softmax(-1)


class NamingSpeaker(Speaker, trusted=True):
    """S(u | t) ∝ exp(text(u) · picture(t)), over the common nouns in `names.txt`. It ignores the distractors."""

    names: Tensor  # [word, feature], the text embeddings of those nouns
    accepts_any_vocabulary = True
    is_slow = True

    def __init__(self, encoder: str, revision: str | None, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.encoder = encoder
        self.revision = revision
        self.vocabulary = Vocabulary(_NAMES_PATH.read_text("utf-8").split())
        words = self.vocabulary.words[1:]
        cache_keys = [hashlib.sha256(word.encode()).hexdigest() for word in words]

        def embed_words(indices: list[int]) -> Tensor:
            return embed_texts([words[index] for index in indices], encoder, revision, device).cpu()

        self.register_buffer("names", load_or_compute_features(cache_keys, f"names {encoder} {revision}", embed_words))
        cache_text_embeddings(words, self.names, encoder, revision)

    def get_known_words(self) -> None:
        """Return None, since the model can score many more words than the speaker's vocabulary has."""
        return

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return one-word messages `[round, decoding.count]`."""
        scores = gather_rows(context.features, target) @ self.names.T  # [round, word]
        if decoding.sample:
            word_indices = dice.sample_categorical(scores, decoding.count)
        else:
            word_indices = scores.argmax(-1, keepdim=True).expand(-1, decoding.count)
        return Messages(1 + word_indices[..., None], self.vocabulary)  # token 0 is padding

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | t) as `[round, message]`.

        A text outside the vocabulary is added to its own normalizer, and its `compute_byte_penalty` is subtracted.
        """
        target_embeddings = gather_rows(context.features, target)  # [round, feature]
        text_embeddings, text_indices = _embed_unique_texts(messages, self.encoder, self.revision)
        scores = _compute_similarities(text_embeddings, text_indices, target_embeddings[:, None])[..., 0]
        penalties = scores.new_tensor([self._compute_text_penalty(text) for text in messages.texts()]).view_as(scores)
        log_normalizers = (target_embeddings @ self.names.T).logsumexp(-1)[:, None]
        log_normalizers = log_normalizers.where(penalties == 0, log_normalizers.logaddexp(scores))
        return scores - log_normalizers - penalties

    def _compute_text_penalty(self, text: str) -> float:
        """Return 0 if `text` is a word of the vocabulary, and otherwise its byte penalty."""
        return 0.0 if text and text.lower() in self.vocabulary.index else compute_byte_penalty(text)


def _embed_unique_texts(messages: Messages, encoder: str, revision: str | None) -> tuple[Tensor, Tensor]:
    """Return embeddings `[distinct text, feature]`, and indices `[round, message]` into them."""
    unique_texts, indices = intern_values(messages.texts())
    text_indices = messages.tokens.new_tensor(indices).view(messages.tokens.shape[:-1])
    return embed_texts(unique_texts, encoder, revision, text_indices.device), text_indices


def _compute_similarities(text_embeddings: Tensor, text_indices: Tensor, picture_embeddings: Tensor) -> Tensor:
    """Return the dot products `[round, message, candidate]`.

    Args:
        text_embeddings: `[distinct text, feature]`.
        text_indices: `[round, message]`, indices into `text_embeddings`.
        picture_embeddings: `[round, candidate, feature]`.
    """
    if len(text_embeddings) > 4 * text_indices.shape[1]:
        return text_embeddings[text_indices] @ picture_embeddings.mT
    # If the rounds share a few texts, as RSA's alternatives do, it is faster to score every text in every round.
    similarities = (picture_embeddings @ text_embeddings.T).mT  # [round, distinct text, candidate]
    return similarities.gather(1, text_indices[..., None].expand(-1, -1, picture_embeddings.shape[1]))


def make_zero_shot_listener(game: PictureGame) -> ContrastiveListener:
    """Return the listener `l0` for `game`'s encoder."""
    return ContrastiveListener(game.encoder, game.revision)


def make_zero_shot_speaker(game: PictureGame) -> NamingSpeaker:
    """Return the speaker `s0` for `game`'s encoder."""
    return NamingSpeaker(game.encoder, game.revision, game.device)
