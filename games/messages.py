"""Messages as padded tensors of token ids, with their vocabulary and their original text."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import regex
import torch
from einops import rearrange
from torch import Tensor

from refgame.utils.errors import MAX_MESSAGE_CHARACTERS, InputError

from .rng import hash_splitmix64

PAD_TOKEN_ID = 0

# In scripts that are written without spaces, each character counts as a word.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_MINUS_SIGN = r"(?<!\S)-(?=\d)"
_WORD_SEGMENT = rf"[\w--{UNSPACED_SCRIPTS}]+"
_SEGMENT_JOINER = r"['’\-]|(?<=\d)[.,:/](?=\d)"  # as in isn't, sky-blue and 3.5
_WORD_PATTERN = regex.compile(
    rf"(?:{_MINUS_SIGN})?{_WORD_SEGMENT}(?:(?:{_SEGMENT_JOINER}){_WORD_SEGMENT})*|\S", regex.V1
)


def split_words(text: str) -> list[str]:
    """Split `text` into lower-case words and punctuation marks, the units that limits, costs and metrics count.

    This is the default of `Game.tokenize`.

    >>> split_words("Item12, isn't it? Sky-blue -3.5")
    ['item12', ',', "isn't", 'it', '?', 'sky-blue', '-3.5']
    """
    return _WORD_PATTERN.findall(unicodedata.normalize("NFC", text).lower())


def check_message_length(text: str) -> None:
    """Raise `InputError` if `text` has more than `MAX_MESSAGE_CHARACTERS` characters."""
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise InputError(f"a message has {len(text):,} characters; the limit is {MAX_MESSAGE_CHARACTERS:,}")


class Vocabulary:
    """A fixed list of words, indexed by token id. Token 0 is padding, so `words[0]` is the empty string.

    Args:
        words: the words, without the padding token.
        separator: the string that joins the words of a message.

    >>> Vocabulary(["red", "blue"]).index["blue"]
    2
    """

    def __init__(self, words: Iterable[str], separator: str = " ") -> None:
        self.words = ["", *words]
        self.separator = separator

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def index(self) -> dict[str, int]:
        """The token id of each word."""
        return {word: token_id for token_id, word in enumerate(self.words)}

    def decode_tokens(self, tokens: Tensor) -> list[str]:
        """Return the text of each row of `tokens [message, word]`: its words, joined by `separator`."""
        token_array = tokens.cpu().numpy()
        word_mask = token_array != PAD_TOKEN_ID
        words = np.array(self.words, dtype=object)[token_array[word_mask]].tolist()
        end_offsets = word_mask.sum(-1).cumsum().tolist()
        spans = zip([0, *end_offsets], end_offsets, strict=False)
        return [self.separator.join(words[start:end]) for start, end in spans]


@dataclass(frozen=True)
class Messages:
    """A batch of right-padded messages. The batch shape is usually `[round, message]`.

    Args:
        tokens: `[..., word]` token ids. 0 is padding.
        vocabulary: maps the token ids to words.
        written: the original texts, if the messages were tokenized from text.
        places: `[...]`, each message's index in `written`; None if `written` is in row-major batch order.
        cut: the indices in `written` of the texts that were truncated.

    >>> messages = load_game("colors").read(["Dark blue", "red"])
    >>> messages.lengths.tolist(), messages.texts()
    ([[2], [1]], ['Dark blue', 'red'])
    """

    tokens: Tensor
    vocabulary: Vocabulary
    written: Sequence[str] | None = None
    places: Tensor | None = None
    cut: frozenset[int] = frozenset()

    @classmethod
    def from_words(cls, messages: Sequence[Sequence[str]], separator: str = " ") -> Messages:
        """Return a `[round, 1]` batch of `messages [round][word]`, with a vocabulary of only the words that occur."""
        words = [word for message in messages for word in message]
        vocabulary = Vocabulary(dict.fromkeys(words), separator)
        lengths = np.array([len(message) for message in messages], dtype=np.int64)
        tokens = np.zeros((len(messages), lengths.max(initial=1)), dtype=np.int64)
        word_mask = np.arange(tokens.shape[1]) < lengths[:, None]  # [round, word]
        tokens[word_mask] = [vocabulary.index[word] for word in words]
        return cls(torch.from_numpy(tokens)[:, None], vocabulary)

    def __getitem__(self, index: Tensor | int | slice | tuple) -> Messages:
        tokens = self.tokens[index]
        text_indices = None if self.written is None else self._get_text_indices()[index]
        return replace(self, tokens=tokens, places=text_indices)

    def rearrange_batch(self, pattern: str, **axis_lengths: int) -> Messages:
        """Rearrange the batch axes by an einops `pattern` that omits the word axis, such as `"r m -> (r m) 1"`."""
        input_axes, output_axes = pattern.split("->")
        tokens = rearrange(self.tokens, f"{input_axes} word -> {output_axes} word", **axis_lengths)
        text_indices = None if self.written is None else rearrange(self._get_text_indices(), pattern, **axis_lengths)
        return replace(self, tokens=tokens, places=text_indices)

    def with_tokens(self, tokens: Tensor) -> Messages:
        """Return the messages `tokens [..., word]`, with this vocabulary and no original texts."""
        return Messages(tokens, self.vocabulary)

    def repeat_rounds(self, count: int) -> Messages:
        """Repeat each round `count` times consecutively, which gives `[round * count, ...]` messages."""
        round_indices = torch.arange(len(self.tokens) * count, device=self.tokens.device) // count
        return self[round_indices]

    def to(self, device: torch.device | str) -> Messages:
        """Return the messages with their tensors on `device`."""
        text_indices = None if self.places is None else self.places.to(device)
        return replace(self, tokens=self.tokens.to(device), places=text_indices)

    def count_truncated(self) -> int:
        """Return the number of messages that were truncated to the word limit."""
        if not self.cut:
            return 0
        return sum(index in self.cut for index in self._get_text_indices().flatten().tolist())

    def _get_text_indices(self) -> Tensor:
        """Return each message's index in `written`, in the batch shape."""
        if self.places is not None:
            return self.places
        batch_shape = self.tokens.shape[:-1]
        return torch.arange(batch_shape.numel(), device=self.tokens.device).view(batch_shape)

    @property
    def lengths(self) -> Tensor:
        """The number of tokens of each message without padding, in the batch shape."""
        return (self.tokens != PAD_TOKEN_ID).sum(-1)

    def trim_padding(self) -> Messages:
        """Drop the trailing word positions that hold only padding. At least one position remains."""
        max_length = max(1, int(self.lengths.max()))
        return replace(self, tokens=self.tokens[..., :max_length])

    def find_unique_messages(self) -> tuple[Messages, Tensor]:
        """Return the `[unique]` token sequences, and each message's index among them in the batch shape."""
        rows = self.tokens.flatten(0, -2)  # [message, word]
        # Sorting 64-bit hashes is much faster than sorting whole rows.
        position_weights = hash_splitmix64(torch.arange(1, rows.shape[1] + 1, device=rows.device))
        row_hashes = (rows * position_weights).sum(-1)
        first_indices, inverse_indices = find_first_occurrences(row_hashes)
        return self.with_tokens(rows[first_indices]), inverse_indices.view(self.tokens.shape[:-1])

    def texts(self) -> list[str]:
        """Return the text of each message in a flat list: the original text if there is one, else the joined words."""
        if self.written is not None:
            return [self.written[index] for index in self._get_text_indices().flatten().tolist()]
        unique_messages, inverse_indices = self.find_unique_messages()
        unique_texts = self.vocabulary.decode_tokens(unique_messages.tokens)
        return np.array(unique_texts, dtype=object)[inverse_indices.flatten().cpu().numpy()].tolist()


def find_first_occurrences(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `[unique]` index of each value's first occurrence in `keys [n]`, and the `[n]` inverse indices.

    The values are in sorted order, and `keys[first_indices][inverse_indices]` equals `keys`.
    """
    unique_keys, inverse_indices = keys.unique(return_inverse=True)
    key_indices = torch.arange(len(keys), device=keys.device)
    first_indices = torch.empty_like(unique_keys)
    first_indices.scatter_reduce_(0, inverse_indices, key_indices, "amin", include_self=False)
    return first_indices, inverse_indices
