"""Frozen vectors for English words, with correction of one-letter typos."""

from functools import cached_property, lru_cache

import torch
from torch import Tensor, nn

from refgame.games import Messages, Vocabulary

WORD_VECTOR_DIM = 192
_MIN_CORRECTABLE_LENGTH = 5  # letters; a shorter unknown word is similar to too many others


class WordVectors(nn.Module):
    """A bag-of-words text embedding, with vectors quantized to 8 bits. `words` are sorted by decreasing frequency."""

    levels: Tensor  # [token, WORD_VECTOR_DIM], the quantized vectors as int8. Row 0, for padding, is zero
    step: Tensor  # [WORD_VECTOR_DIM], the quantization scale: a word's vector is `levels[token] * step`

    def __init__(self, words: list[str]) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(words)
        self.register_buffer("levels", torch.zeros(len(self.vocabulary), WORD_VECTOR_DIM, dtype=torch.int8))
        self.register_buffer("step", torch.ones(WORD_VECTOR_DIM))

    def set_vectors(self, vectors: Tensor) -> None:
        """Quantize and store `vectors [word, WORD_VECTOR_DIM]`."""
        self.step = vectors.abs().amax(0) / 127
        self.levels[1:] = (vectors / self.step).round()

    def forward(self, messages: Messages) -> Tensor:
        """Return each message's normalized sum of word vectors, `[..., WORD_VECTOR_DIM]`; zero if no word is known."""
        token_table = _build_token_table(self, messages.vocabulary, self.levels.device)
        tokens = token_table[messages.tokens].flatten(-2)  # [..., 2 * word]
        unique_tokens, token_indices = tokens.unique(return_inverse=True)
        vectors = self.levels[unique_tokens] * self.step
        sums = nn.functional.embedding_bag(token_indices.flatten(0, -2), vectors, mode="sum")
        return nn.functional.normalize(sums).view(*tokens.shape[:-1], -1)

    def lookup_token(self, word: str) -> int:
        """Return the token of `word`, or else of the most frequent similar word, or else 0.

        Two words are similar if deleting at most one letter from each makes them equal.
        """
        if word in self.vocabulary.index or len(word) < _MIN_CORRECTABLE_LENGTH:
            return self.vocabulary.index.get(word, 0)
        tokens_by_variant = self._tokens_by_variant
        variants = _list_deletion_variants(word)
        return min((tokens_by_variant[variant] for variant in variants if variant in tokens_by_variant), default=0)

    @cached_property
    def _tokens_by_variant(self) -> dict[str, int]:
        """For each deletion variant of a word in the vocabulary, the lowest token that has it."""
        tokens_by_variant: dict[str, int] = {}
        for token, word in enumerate(self.vocabulary.words):
            if len(word) >= _MIN_CORRECTABLE_LENGTH - 1:
                for variant in _list_deletion_variants(word):
                    tokens_by_variant.setdefault(variant, token)
        return tokens_by_variant


@lru_cache(maxsize=32)
def _build_token_table(word_vectors: WordVectors, vocabulary: Vocabulary, device: torch.device) -> Tensor:
    """Return `[token, 2]` tokens of `word_vectors`, for each word of `vocabulary`.

    An unknown hyphenated word maps to its first and last components. For any other word, the second token is 0.
    """
    rows = []
    for word in vocabulary.words:
        if "-" in word and word not in word_vectors.vocabulary.index:
            components = word.split("-")
            rows.append([word_vectors.lookup_token(components[0]), word_vectors.lookup_token(components[-1])])
        else:
            rows.append([word_vectors.lookup_token(word), 0])
    return torch.tensor(rows, device=device)


def _list_deletion_variants(word: str) -> list[str]:
    """Return `word` without each of its letters in turn, and `word` itself."""
    return [word[:position] + word[position + 1 :] for position in range(len(word) + 1)]
