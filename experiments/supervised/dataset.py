"""Recorded human rounds as a dataset for supervised training."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from refgame.games import Context, Dice, Game, Messages, Rounds, Vocabulary
from refgame.games.rounds import to_numpy_index

_MAX_CHUNK_TOKENS = 2**22  # including padding


@dataclass(frozen=True)
class PackedMessages:
    """Messages concatenated without padding, so that one long message does not increase the memory of the others."""

    tokens: Tensor  # [1 + token]; index 0 holds the padding token
    starts: Tensor  # [message], indices into `tokens`
    lengths: Tensor  # [message]
    vocabulary: Vocabulary
    texts: np.ndarray | None = None  # [message], as they were written; None where only the words matter

    @classmethod
    def from_texts(cls, game: Game, texts: Sequence[str] | np.ndarray) -> PackedMessages:
        """Tokenize `texts` with `game.tokenize`. The vocabulary lists their words in order of first occurrence."""
        return cls.from_word_lists(map(game.tokenize, texts), game.separator)

    @classmethod
    def from_word_lists(cls, word_lists: Iterable[Sequence[str]], separator: str) -> PackedMessages:
        """Pack the messages `word_lists`, whose words are joined by `separator`."""
        token_by_word = {"": 0}  # token 0 is padding
        tokens: list[int] = []
        lengths = []
        for words in word_lists:
            tokens += [token_by_word.setdefault(word, len(token_by_word)) for word in words]
            lengths.append(len(words))
        vocabulary = Vocabulary(list(token_by_word)[1:], separator)
        return cls._from_tokens(torch.tensor(tokens).long(), torch.tensor(lengths), vocabulary)

    @classmethod
    def from_messages(cls, messages: Messages) -> PackedMessages:
        """Pack `messages [message, 1]` by removing their padding."""
        tokens = messages.tokens[messages.tokens > 0]
        return cls._from_tokens(tokens, messages.lengths[:, 0], messages.vocabulary)

    @classmethod
    def _from_tokens(cls, tokens: Tensor, lengths: Tensor, vocabulary: Vocabulary) -> PackedMessages:
        """Prepend the padding token to the concatenated `tokens`, and compute the start of each message."""
        starts = 1 + lengths.cumsum(0) - lengths
        return cls(torch.nn.functional.pad(tokens, (1, 0)), starts, lengths, vocabulary)

    def __getitem__(self, rows: Tensor | slice) -> PackedMessages:
        texts = None if self.texts is None else self.texts[to_numpy_index(rows)]
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows], texts=texts)

    def to(self, device: torch.device | str) -> PackedMessages:
        """Return these messages with their tensors on `device`."""
        return PackedMessages(
            self.tokens.to(device), self.starts.to(device), self.lengths.to(device), self.vocabulary, self.texts
        )

    def to_padded_messages(self) -> Messages:
        """Return a `[message, 1]` batch that is padded to the length of its longest message."""
        max_length = max(1, int(self.lengths.max()))
        positions = torch.arange(max_length, device=self.tokens.device)
        token_mask = positions < self.lengths[:, None]  # [message, position]
        indices = (self.starts[:, None] + positions) * token_mask  # 0, the padding token, after a message's end
        texts = None if self.texts is None else self.texts.tolist()
        return Messages(self.tokens[indices][:, None], self.vocabulary, texts)

    def to_word_lists(self) -> list[list[str]]:
        """Return the words of each message."""
        words = [self.vocabulary.words[token] for token in self.tokens.tolist()]
        spans = zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        return [words[start : start + length] for start, length in spans]


@dataclass(frozen=True)
class MessageDataset:
    """Rounds with tokenized messages. Indexing returns a subset, so a batch is also a `MessageDataset`."""

    context: Context
    target: Tensor  # [round], candidate indices
    packed_messages: PackedMessages
    choice: Tensor | None = None  # [round], the human listener's choice, if it was recorded
    context_sizes: Tensor | None = None  # [round], the number of candidates, if it varies

    @classmethod
    def from_rounds(
        cls, game: Game, rounds: Rounds, device: torch.device | str = "cpu", seed: int = 0, keep_texts: bool = False
    ) -> MessageDataset:
        """Tokenize the messages of `rounds`, and move the result to `device`.

        The candidates are shuffled with `seed`, so that no network can learn the target's index. With `keep_texts`,
        the messages have their original text, for an agent that reads it.
        """
        packed_messages = PackedMessages.from_texts(game, rounds.require_messages())
        if keep_texts:
            packed_messages = replace(packed_messages, texts=rounds.require_messages())
        dice = Dice.for_episodes(seed, range(len(rounds))).fork("order")
        rounds = rounds.shuffle_candidates(dice)
        return cls(rounds.context, rounds.target, packed_messages, rounds.choice, rounds.sizes).to(device)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Tensor | slice) -> MessageDataset:
        choice = None if self.choice is None else self.choice[rows]
        context_sizes = None if self.context_sizes is None else self.context_sizes[rows]
        return MessageDataset(self.context[rows], self.target[rows], self.packed_messages[rows], choice, context_sizes)

    def to(self, device: torch.device | str) -> MessageDataset:
        """Return this dataset with its tensors on `device`."""
        choice = None if self.choice is None else self.choice.to(device)
        context_sizes = None if self.context_sizes is None else self.context_sizes.to(device)
        return MessageDataset(
            self.context.to(device), self.target.to(device), self.packed_messages.to(device), choice, context_sizes
        )

    @cached_property
    def messages(self) -> Messages:
        """The padded messages, `[round, 1]`. Meant for a batch: padding a whole corpus can take much memory."""
        return self.packed_messages.to_padded_messages()

    @property
    def dice(self) -> Dice:
        """One random stream for each round, with seed 0."""
        return Dice.for_episodes(0, range(len(self)), self.context.device)

    def iter_chunks_by_context_size(
        self, max_rounds: int | None = None
    ) -> Iterator[tuple[Tensor | slice, MessageDataset]]:
        """Yield `(rows, chunk)`, where `chunk` has at most `max_rounds` rounds, all with the same context size."""
        if self.context_sizes is None and max_rounds is None:
            yield slice(None), self
            return
        context_sizes = self.context_sizes
        if context_sizes is None:
            context_sizes = torch.full_like(self.target, self.context.size)
        max_length = max(1, int(self.packed_messages.lengths.max()))
        chunk_size = min(max_rounds or len(self), _MAX_CHUNK_TOKENS // max_length)
        for context_size in context_sizes.unique().tolist():
            matching_rows = (context_sizes == context_size).nonzero()[:, 0]
            for rows in matching_rows.split(chunk_size):
                chunk = self[rows]
                context = chunk.context.take_first_candidates(context_size)
                yield rows, replace(chunk, context=context, context_sizes=None)

    def iter_batches(self, batch_size: int, group_by_length: bool = True) -> Iterator[MessageDataset]:
        """Return an iterator over one epoch of batches of `batch_size` rounds, in random order.

        With `group_by_length`, the messages of a batch have similar lengths, so an LSTM takes fewer, larger steps.
        """
        sort_keys = torch.rand(len(self))
        if group_by_length:
            sort_keys = self.packed_messages.lengths.cpu() + sort_keys
        rows_by_batch = sort_keys.argsort().to(self.target.device).split(batch_size)
        batch_order = torch.randperm(len(rows_by_batch)).tolist()
        return (self[rows_by_batch[index]] for index in batch_order)

    def get_frequent_words(self, min_count: int = 2) -> list[str]:
        """Return the words that occur at least `min_count` times, the most frequent first."""
        word_counts = Counter(word for words in self.packed_messages.to_word_lists() for word in words)
        return [word for word, count in word_counts.most_common() if count >= min_count]
