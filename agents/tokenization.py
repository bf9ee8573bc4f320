"""Converts messages to the tokens of a user's network, whose vocabulary may be other words or subword pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from refgame.games import Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID

from .nn.embeddings import compute_byte_penalty

UNKNOWN_WORD = "<unk>"


@dataclass(frozen=True)
class EncodedMessages:
    """The result of `encode_messages`."""

    messages: Messages  # in the network's vocabulary, with the original texts
    oov_penalties: Tensor  # [...]: −log P of spelling each message's unknown words byte by byte


def encode_messages(messages: Messages, vocabulary: Vocabulary) -> EncodedMessages:
    """Return `messages` as tokens of `vocabulary`, taking the longest entry that matches at each position.

    A vocabulary with an empty separator is matched character by character, and any other word by word. Letter case
    is ignored where no entry matches exactly. An unknown word becomes the entry `<unk>` if there is one, and is
    otherwise omitted. So every token is a valid index into `vocabulary`.
    """
    batch_shape = messages.tokens.shape[:-1]
    device = messages.tokens.device
    texts = messages.texts()
    source_rows = messages.tokens.flatten(0, -2).tolist()
    encoded: dict[str, tuple[list[int], float]] = {}  # text -> (tokens, out-of-vocabulary penalty)
    for text, source_row in zip(texts, source_rows, strict=True):
        if text not in encoded:
            words = [messages.vocabulary.words[token] for token in source_row if token != PAD_TOKEN_ID]
            encoded[text] = _encode_units(words if vocabulary.separator else text, vocabulary)

    rows = [encoded[text][0] for text in texts]
    width = max(1, *map(len, rows))
    tokens = torch.tensor([row + [PAD_TOKEN_ID] * (width - len(row)) for row in rows], device=device)
    oov_penalties = torch.tensor([encoded[text][1] for text in texts], device=device)
    encoded_messages = Messages(tokens.view(*batch_shape, width), vocabulary, texts)
    return EncodedMessages(encoded_messages, oov_penalties.view(batch_shape))


def _encode_units(units: Sequence[str], vocabulary: Vocabulary) -> tuple[list[int], float]:
    """Return the tokens of `units`, one message's words or characters, and the penalty for the unknown units."""
    tokens_by_entry, max_unit_count = _build_index(vocabulary)
    joiner = " " if vocabulary.separator else ""
    tokens = []
    oov_penalty = 0.0
    start = 0
    while start < len(units):
        for end in range(min(len(units), start + max_unit_count), start, -1):
            entry = joiner.join(units[start:end])
            token = tokens_by_entry.get(entry) or tokens_by_entry.get(entry.lower())
            if token:
                tokens.append(token)
                break
        else:  # no entry matches at `start`
            end = start + 1
            if not units[start].isspace():
                oov_penalty += compute_byte_penalty(units[start])
                if UNKNOWN_WORD in tokens_by_entry:
                    tokens.append(tokens_by_entry[UNKNOWN_WORD])
        start = end
    return tokens, oov_penalty


@lru_cache(maxsize=16)
def _build_index(vocabulary: Vocabulary) -> tuple[dict[str, int], int]:
    """Return the token of each entry, as written and in lower case, and the maximum unit count of an entry."""
    lower_case_index = {entry.lower(): token for entry, token in vocabulary.index.items()}
    unit_counts = (len(entry.split()) if vocabulary.separator else len(entry) for entry in vocabulary.words)
    return lower_case_index | vocabulary.index, max(unit_counts)
