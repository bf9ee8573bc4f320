"""Word embeddings, and conversion of tokens between vocabularies. Lookup tables are cached for each vocabulary."""

import math
import zlib
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor, nn

from refgame.games import Messages, Vocabulary

from .kernels import get_chunk_size

PRETRAINED_EMBEDDING_DIM = 96
_MAX_NGRAMS_PER_WORD = 40
_TOKEN_CHUNK_SIZE = 2048


def remap_tokens(messages: Messages, vocabulary: Vocabulary) -> Tensor:
    """Return `messages.tokens` as indices into `vocabulary`. An unknown word becomes the token `len(vocabulary)`."""
    if messages.vocabulary is vocabulary:
        return messages.tokens
    return _build_token_map(messages.vocabulary, vocabulary, messages.tokens.device)[messages.tokens]


@lru_cache(maxsize=32)
def _build_token_map(source: Vocabulary, target: Vocabulary, device: torch.device) -> Tensor:
    """Return the token in `target` of each token of `source`."""
    return torch.tensor([target.index.get(word, len(target)) for word in source.words], device=device)


def compute_oov_penalty(messages: Messages, vocabulary: Vocabulary) -> Tensor | float:
    """Return, for each of `messages`, the sum of `compute_byte_penalty` over its words that are not in `vocabulary`.

    One token represents all out-of-vocabulary (OOV) words. Without this penalty, each such word would have the
    probability of all of them together.
    """
    if messages.vocabulary is vocabulary:
        return 0.0
    penalties = _build_oov_penalty_table(messages.vocabulary, vocabulary, messages.tokens.device)
    return penalties[messages.tokens].sum(-1)


@lru_cache(maxsize=32)
def _build_oov_penalty_table(source: Vocabulary, target: Vocabulary, device: torch.device) -> Tensor:
    """Return the penalty of each token of `source`, which is 0 if its word is in `target`."""
    penalties = [0.0 if word in target.index else compute_byte_penalty(word) for word in source.words]
    return torch.tensor(penalties, device=device)


def compute_byte_penalty(text: str) -> float:
    """Return −log P(`text`), in nats, under a uniform model with 257 symbols: the 256 bytes and an end marker."""
    return (len(text.encode(errors="replace")) + 1) * math.log(257)


class PretrainedWordEmbedding(nn.Module):
    """Frozen pretrained vectors for `words`. Padding and unknown words have the zero vector."""

    vectors: Tensor  # [token, PRETRAINED_EMBEDDING_DIM]; the last row is for the unknown token

    def __init__(self, words: list[str]) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(words)
        self.register_buffer("vectors", torch.zeros(len(self.vocabulary) + 1, PRETRAINED_EMBEDDING_DIM))

    def forward(self, messages: Messages) -> Tensor:
        """Return the vectors `[..., word, PRETRAINED_EMBEDDING_DIM]` of `messages`."""
        return self.vectors[remap_tokens(messages, self.vocabulary)]


class NgramEmbedding(nn.Module):
    """Embeds a word as the sum of its hashed character n-grams, as in fastText, so typos and suffixes are handled.

    Args:
        buckets: the number of hash buckets, each with one vector.
        width: the size of a vector.
        known_words: words whose pretrained vectors are projected and added, which helps with rare words.

    >>> vectors, tokens = NgramEmbedding(2048, 32)(load_game("colors").read(["dark blue"]))
    >>> vectors[tokens].shape
    torch.Size([1, 1, 2, 32])
    """

    def __init__(self, buckets: int, width: int, known_words: list[str] | None = None) -> None:
        super().__init__()
        self.table = PretrainedWordEmbedding(known_words) if known_words else None
        self.projection = nn.Linear(PRETRAINED_EMBEDDING_DIM, width, bias=False) if known_words else None
        self.ngrams = nn.Embedding(buckets, width)
        nn.init.normal_(self.ngrams.weight, std=0.1)

    def forward(self, messages: Messages) -> tuple[Tensor, Tensor]:
        """Return vectors `[distinct word, width]`, and `messages.tokens` as indices into them.

        The sum of a word's n-gram vectors is divided by the square root of their number.
        """
        unique_tokens, token_indices = messages.tokens.unique(return_inverse=True)
        hashes = _hash_vocabulary(messages.vocabulary, unique_tokens.device)[unique_tokens]  # [distinct word, n-gram]
        ngram_mask = hashes >= 0
        ngram_counts = ngram_mask.sum(-1)
        buckets = hashes[ngram_mask] % self.ngrams.num_embeddings
        offsets = ngram_counts.cumsum(0) - ngram_counts
        sums = nn.functional.embedding_bag(buckets, self.ngrams.weight, offsets, mode="sum")
        vectors = sums / ngram_counts.clamp(min=1).sqrt()[:, None]
        if self.table and self.projection:
            vectors = vectors + self.projection(self.table(messages.with_tokens(unique_tokens)))
        return vectors, token_indices


@lru_cache(maxsize=16)
def _hash_vocabulary(vocabulary: Vocabulary, device: torch.device) -> Tensor:
    """Return the n-gram hashes `[token, n-gram]` of `vocabulary`, padded with -1."""
    return torch.stack([_hash_ngrams(word) for word in vocabulary.words]).to(device)


@lru_cache(maxsize=2**15)
def _hash_ngrams(word: str) -> Tensor:
    """Return the CRC-32 of "<word>" and of its 3-grams and 4-grams, padded with -1. The empty word has no n-grams."""
    delimited_word = f"<{word}>"
    ngrams = [delimited_word]
    for length in (3, 4):
        ngrams += [delimited_word[start : start + length] for start in range(len(delimited_word) - length + 1)]
    hashes = [zlib.crc32(ngram.encode(errors="replace")) for ngram in ngrams[:_MAX_NGRAMS_PER_WORD]] if word else []
    return torch.tensor(hashes + [-1] * (_MAX_NGRAMS_PER_WORD - len(hashes)), device="cpu")


def map_length_groups(function: Callable[[Tensor, int], Tensor], lengths: Tensor) -> Tensor:
    """Call `function(rows, length)` on groups of equally long messages, and return its rows in the original order.

    `lengths` is `[message]`. The network in `function` then needs no padding, and its memory use is bounded.
    """
    sorted_lengths, order = lengths.sort(stable=True)
    unique_lengths, message_counts = sorted_lengths.unique_consecutive(return_counts=True)
    token_chunk_size = get_chunk_size(_TOKEN_CHUNK_SIZE, lengths.device)
    outputs = []
    for length, group_rows in zip(unique_lengths.tolist(), order.split(message_counts.tolist()), strict=True):
        for rows in group_rows.split(token_chunk_size // length + 1):
            outputs.append(function(rows, length))
    return torch.cat(outputs).index_select(0, order.argsort())
