"""The channel between the speaker and the listener: retokenization, truncation and noise."""

from dataclasses import dataclass, replace
from functools import lru_cache

import torch

from refgame.utils.errors import InputError

from .base import Game
from .messages import PAD_TOKEN_ID, Messages, Vocabulary
from .rng import Dice


@dataclass(frozen=True)
class ChannelNoise:
    """Noise that replaces each word, with `probability`, by a uniformly sampled other word of `vocabulary`."""

    probability: float
    vocabulary: Vocabulary

    def __post_init__(self) -> None:
        if len(self.vocabulary) < 3:  # the padding token counts as one entry
            raise InputError(f"noise requires a vocabulary of at least 2 words, but it has {len(self.vocabulary) - 1}")

    def apply_noise(self, messages: Messages, dice: Dice) -> Messages:
        """Return `messages [round, message]` as they are received. An unchanged message keeps its original text."""
        sent_messages = self._remap_to_noise_vocabulary(messages)
        word_count = len(self.vocabulary) - 1
        tokens = sent_messages.tokens.flatten(0, 1)  # [round * message, word]
        max_length = tokens.shape[1]
        message_dice = dice.streams(sent_messages.tokens.shape[1])
        is_replaced = (message_dice.fork("lost").uniform(max_length) < self.probability) & (tokens != PAD_TOKEN_ID)

        # A word of the vocabulary cannot replace itself, so it has one alternative fewer, and its id is skipped.
        alternative_counts = word_count - (tokens <= word_count).long()
        alternative_ranks = 1 + message_dice.fork("other").sample_integers(alternative_counts, max_length)
        replacement_tokens = alternative_ranks + (alternative_ranks >= tokens)

        received_tokens = torch.where(is_replaced, replacement_tokens, tokens)
        received_messages = sent_messages.with_tokens(received_tokens.view_as(sent_messages.tokens))
        if messages.written is None:
            return received_messages
        rows = zip(messages.texts(), received_messages.texts(), is_replaced.any(1).tolist(), strict=True)
        texts = [received_text if is_changed else sent_text for sent_text, received_text, is_changed in rows]
        return replace(received_messages, written=texts)

    def _remap_to_noise_vocabulary(self, messages: Messages) -> Messages:
        """Return `messages` with the token ids of `self.vocabulary`. Words that it lacks get ids after its last one."""
        if messages.vocabulary.words == self.vocabulary.words:
            return messages
        words = dict.fromkeys([*self.vocabulary.words[1:], *messages.vocabulary.words[1:]])
        merged_vocabulary = Vocabulary(words, messages.vocabulary.separator)
        token_map = messages.tokens.new_tensor([merged_vocabulary.index[word] for word in messages.vocabulary.words])
        return Messages(token_map[messages.tokens], merged_vocabulary)


def retokenize_messages(game: Game, messages: Messages) -> Messages:
    """Return `messages` with the words of `game` as tokens, if their tokens are something else, such as subwords.

    Such messages are also truncated to `game.word_limit`, because their token count does not bound their word count.
    """
    if has_game_words(game, messages.vocabulary):
        return messages
    retokenized = game.read(messages.texts())
    tokens = retokenized.tokens.view(*messages.tokens.shape[:-1], -1)
    return truncate_messages(game, replace(retokenized, tokens=tokens)).to(messages.tokens.device)


@lru_cache(maxsize=16)
def has_game_words(game: Game, vocabulary: Vocabulary) -> bool:
    """Return whether `game` tokenizes each entry of `vocabulary` as that one word, also in a joined message."""
    entries = vocabulary.words[1:]
    if any(game.tokenize(entry) != [entry] for entry in entries):
        return False
    if vocabulary.separator == game.separator:
        return True
    return all(game.tokenize(entry + vocabulary.separator + entry) == [entry, entry] for entry in entries)


def truncate_messages(game: Game, messages: Messages, word_limit: int | None = None) -> Messages:
    """Truncate `messages` to `word_limit` words, by default the user's `max_words`. `Messages.cut` records which."""
    word_limit = word_limit or game.word_limit
    if word_limit is None or messages.tokens.shape[-1] <= word_limit:
        return messages
    too_long_mask = messages.lengths > word_limit
    if not too_long_mask.any():
        return messages
    too_long_flags = too_long_mask.flatten().tolist()
    texts = [
        _truncate_text(game, text, word_limit) if is_too_long else text
        for text, is_too_long in zip(messages.texts(), too_long_flags, strict=True)
    ]
    truncated_indices = frozenset(index for index, is_too_long in enumerate(too_long_flags) if is_too_long)
    tokens = messages.tokens[..., :word_limit]
    return replace(messages, tokens=tokens, written=texts, places=None, cut=truncated_indices)


def _truncate_text(game: Game, text: str, word_limit: int) -> str:
    """Return the shortest prefix of `text` that tokenizes to its first `word_limit` words, or else join them."""
    words = game.tokenize(text)[:word_limit]
    min_length = sum(map(len, words))
    for length in range(min_length, len(text)):
        prefix = text[:length]
        if game.tokenize(prefix) == words:
            return prefix
    return game.separator.join(words)
