"""The proposer for `rsa.alternatives`, and the matching of received messages to alternatives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from refgame.agents.base import Alternatives, Speaker
from refgame.agents.literal import parse_content_words
from refgame.agents.nn.embeddings import remap_tokens
from refgame.games import Context, Dice, Game, Messages
from refgame.games.channel import truncate_messages


class FixedAlternativesProposer(Speaker, trusted=True):
    """Proposes the same alternatives in every round.

    Args:
        texts: the alternatives. Texts that `game` tokenizes into the same words count as one message.
        game: tokenizes the texts, and truncates them to its word limit.
        is_literal: whether the base agent has literal semantics, so that messages can be matched by their meaning.
    """

    is_thread_safe = True

    def __init__(self, texts: Sequence[str], game: Game, is_literal: bool) -> None:
        super().__init__()
        self.game = game
        self.is_literal = is_literal
        texts_by_words = {tuple(game.tokenize(text)): text for text in texts}
        self.texts = list(texts_by_words.values())
        self.messages = truncate_messages(game, game.read(self.texts)).rearrange_batch("m 1 -> 1 m")  # [1, message]
        self.vocabulary = self.messages.vocabulary

    def propose(self, context: Context, set_count: int, sample_count: int, max_words: int, dice: Dice) -> Alternatives:
        """Return the fixed messages as one set for each round of `context`, `[round, 1, message]`."""
        messages = self.messages.to(context.device).repeat_rounds(len(context))
        return Alternatives.from_deduplicated_messages(messages)

    def count_proposals(self, context_size: int, set_count: int, sample_count: int, max_words: int) -> int:
        """Return the number of fixed messages, which depends on none of the arguments."""
        return self.messages.tokens.shape[1]

    def canonicalize_messages(self, context: Context, messages: Messages) -> Messages:
        """Replace each of `messages [round, message]` by the first alternative of the same literal meaning, if any.

        So "the square blue one" becomes "blue square", unless it is an alternative itself. Without `is_literal`,
        `messages` is returned unchanged.
        """
        if not self.is_literal:
            return messages
        texts_by_words = {tuple(self.game.tokenize(text)): text for text in self.texts}
        texts_by_meaning = {parse_content_words(text): text for text in reversed(self.texts)}
        canonical_texts = []
        for text in messages.texts():
            exact_match = texts_by_words.get(tuple(self.game.tokenize(text)))
            canonical_texts.append(exact_match or texts_by_meaning.get(parse_content_words(text), text))
        return self.game.read(canonical_texts).rearrange_batch("(r m) 1 -> r m", r=len(context)).to(context.device)

    def get_max_words(self, game: Game) -> int:
        """Return the word count of the longest alternative, and at least 1."""
        return max(1, int(self.messages.lengths.max()))


def compute_message_match_mask(received: Messages, alternatives: Messages) -> Tensor:
    """Return which of `alternatives [round, set, message]` equal each of `received [round, received]`.

    The mask is `[round, received, set, message]`. A message matches the alternatives that have exactly its text or, if
    the set has none, those that have its tokens.
    """
    width = max(received.tokens.shape[-1], alternatives.tokens.shape[-1])
    received_tokens = _pad_tokens(remap_tokens(received, alternatives.vocabulary), width)
    alternative_tokens = _pad_tokens(alternatives.tokens, width)
    token_match_mask = (received_tokens[:, :, None, None] == alternative_tokens[:, None]).all(-1)
    if alternatives.written is None:
        return token_match_mask

    ids_by_text = {text: index for index, text in enumerate(alternatives.written)}
    received_ids = _get_text_ids(received, ids_by_text, received_tokens.device)
    alternative_ids = _get_text_ids(alternatives, ids_by_text, received_tokens.device)
    text_match_mask = received_ids[:, :, None, None] == alternative_ids[:, None]
    return text_match_mask.where(text_match_mask.any(-1, keepdim=True), token_match_mask)


def _pad_tokens(tokens: Tensor, width: int) -> Tensor:
    return torch.nn.functional.pad(tokens, (0, width - tokens.shape[-1]))


def _get_text_ids(messages: Messages, ids_by_text: dict[str, int], device: torch.device) -> Tensor:
    """Return the id of each message's text in the batch shape of `messages`; -1 for a text not in `ids_by_text`."""
    text_ids = [ids_by_text.get(text, -1) for text in messages.texts()]
    return torch.tensor(text_ids, dtype=torch.long, device=device).view(messages.tokens.shape[:-1])
