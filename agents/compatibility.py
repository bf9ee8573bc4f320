"""Checks whether an agent was trained on the language of the messages and on the kind of the candidates.

An agent that the user names plays even if it was not, and the results contain a note. An agent that refgame selects,
such as a default, a proposer or a judge, must be compatible with both.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from refgame.games import Context, Dice, Game, Messages, Rounds, Vocabulary
from refgame.games.channel import has_game_words

from .base import (
    Agent,
    Decoding,
    Listener,
    Speaker,
    call_listen,
    call_speak,
    get_agent_device,
    is_deterministic,
    iter_agent_modules,
)
from .registry import load_game_agents
from .rsa.alternatives import FixedAlternativesProposer
from .rsa.wrapper import PragmaticAgent

_FREQUENT_WORD_COUNT = 20  # this many of an agent's most frequent words identify its language
_PROBE_ROUND_COUNT = 1000  # generated rounds on which an agent or a game is tested
_MAX_PROBE_MESSAGES = 2000
_MIN_SUCCESS_ABOVE_CHANCE = 0.12  # for a listener to count as understanding a speaker


def find_known_words(agent: Agent, game: Game, rounds: Rounds | None = None) -> list[str] | None:
    """Return the words that `agent` knows, the most frequent first; None if they cannot be found, as in user code.

    An agent with literal semantics knows the words of the candidates of `rounds`, or else of the candidates of `game`.
    """
    for module in _iter_language_modules(agent):
        if module.has_literal_semantics:
            words: Sequence[str] | None = _find_literal_words(game, rounds)
        else:
            words = _find_trained_words(module, game)
        if words:
            return list(words)
    return None


def get_speaker_vocabulary(speaker: Speaker | None) -> Vocabulary | None:
    """Return the vocabulary of `speaker`, or of its proposer if it is pragmatic; None if it has none."""
    message_source = getattr(speaker, "proposer", speaker)
    vocabulary = getattr(message_source, "vocabulary", None)
    return vocabulary if isinstance(vocabulary, Vocabulary) else None


def get_out_of_vocabulary_mask(messages: Messages, known_words: frozenset[str]) -> Tensor:
    """Return which `messages` have words, but none in `known_words`. Numbers and punctuation do not count as words."""
    is_word, is_known = _build_token_masks(messages.vocabulary, known_words, messages.tokens.device)
    return is_word[messages.tokens].any(-1) & ~is_known[messages.tokens].any(-1)


def compute_out_of_distribution_mask(agent: Agent, game: Game, context: Context) -> Tensor:
    """Return `[round]`: whether a candidate is unlike the training data of `agent` or of any agent inside it."""
    masks = [module.get_out_of_distribution_mask(game, context) for module in iter_agent_modules(agent)]
    return torch.stack(masks).any(0)


def find_incompatibility(
    agent: Agent,
    game: Game,
    rounds: Rounds | None = None,
    message_texts: Sequence[str] | np.ndarray = (),
    partner: Agent | None = None,
) -> str | None:
    """Return why `agent` is incompatible, as a phrase that follows its name in a sentence; None if it is compatible.

    Args:
        agent: the speaker or listener to check.
        game: the game that it would play.
        rounds: if given, none of their candidates may be out of distribution for `agent`.
        message_texts: if given, at most half of them may be out of vocabulary for `agent`.
        partner: if given, it must have the same language as `agent`.
    """
    if rounds:
        round_count = int(compute_out_of_distribution_mask(agent, game, rounds.context).sum())
        if round_count:
            return f"never learned from candidates like those in {round_count:,} of these rounds"
    known_words = find_known_words(agent, game, rounds) if len(message_texts) else None
    if known_words:
        stride = len(message_texts) // _MAX_PROBE_MESSAGES + 1
        messages = game.read(message_texts[::stride])
        if get_out_of_vocabulary_mask(messages, frozenset(known_words)).float().mean() > 0.5:
            return "knows no word of most of these messages"
    if partner and not _has_same_language(agent, partner, game, rounds):
        return "learned another language"
    return None


def find_unusable_alternatives(agent: Agent, game: Game, rounds: Rounds | None) -> list[str]:
    """Return the `rsa.alternatives` of `agent` that are literally false in all `rounds`, or have no word it knows.

    Without `rounds`, generated rounds are used.
    """
    if not isinstance(agent, PragmaticAgent) or not isinstance(agent.proposer, FixedAlternativesProposer):
        return []
    proposer = agent.proposer
    if proposer.is_literal:
        context = (rounds or game.deal(Dice.for_episodes(0, range(_PROBE_ROUND_COUNT)))).context
        messages = proposer.messages.repeat_rounds(len(context))
        unusable_mask = agent.base.get_false_message_mask(context, messages).all(0)
    elif known_words := find_known_words(agent, game, rounds):
        unusable_mask = get_out_of_vocabulary_mask(proposer.messages, frozenset(known_words))[0]
    else:
        return []
    return [text for text, is_unusable in zip(proposer.texts, unusable_mask.tolist(), strict=True) if is_unusable]


def _has_same_language(agent: Agent, partner: Agent, game: Game, rounds: Rounds | None) -> bool:
    """Return whether `agent` and `partner` have the same language. True if that cannot be determined."""
    agent_words = _find_or_sample_words(agent, game, rounds)
    partner_words = _find_or_sample_words(partner, game, rounds)
    if agent_words and partner_words:
        return _has_frequent_words(agent_words, partner_words) or _has_frequent_words(partner_words, agent_words)

    # A saved listener that does not record its words is tested by playing.
    speaker = getattr(agent, "proposer", agent)
    listener = next(_iter_language_modules(partner), partner)
    if agent_words and isinstance(speaker, Speaker) and isinstance(listener, Listener) and listener.origin:
        if "words" in listener.merged_origin or not is_deterministic(listener):
            return True
        return _is_above_chance(listener, speaker, game)
    return True


def _find_or_sample_words(agent: Agent, game: Game, rounds: Rounds | None) -> list[str] | None:
    """Return `find_known_words`; for literal semantics over an unbounded vocabulary, the words of generated rounds."""
    words = find_known_words(agent, game, rounds)
    if words is None and any(module.has_literal_semantics for module in _iter_language_modules(agent)):
        words, _ = _sample_candidate_words(game)
    return words


def _has_frequent_words(known_words: Sequence[str], words: Sequence[str]) -> bool:
    """Return whether `known_words` has at least half of the first `_FREQUENT_WORD_COUNT` of `words`.

    Numbers count only if `words` has no word with a letter, and punctuation only if it has no number either.
    """
    content_words: Sequence[str] = [word for word in words if _is_word(word)]
    if not content_words:
        content_words = [word for word in words if word.isalnum()] or words
    frequent_words = content_words[:_FREQUENT_WORD_COUNT]
    return 2 * len(set(frequent_words).intersection(known_words)) >= len(frequent_words)


@torch.no_grad()
def _is_above_chance(listener: Listener, speaker: Speaker, game: Game) -> bool:
    """Return whether the pair's success on generated rounds exceeds chance by `_MIN_SUCCESS_ABOVE_CHANCE`."""
    device = get_agent_device(listener)
    dice = Dice.for_episodes(0, range(_PROBE_ROUND_COUNT), device)
    _, rounds = next(game.deal(dice).even_parts())  # if the context size varies, the rounds of the smallest size
    dice = dice[: len(rounds)]
    messages = call_speak(speaker.to(device), rounds.context, rounds.target, Decoding(game.max_words), dice)
    choices = dice.sample_argmax(call_listen(listener, rounds.context, messages, dice)[:, 0])
    success_rate = (choices == rounds.target).float().mean()
    return bool(success_rate > 1 / rounds.context.size + _MIN_SUCCESS_ABOVE_CHANCE)


def _iter_language_modules(module: nn.Module) -> Iterator[Agent]:
    """Yield the outermost agents in `module` that have an origin or known words. For RSA, search only its base."""
    if isinstance(module, PragmaticAgent):
        yield from _iter_language_modules(module.base)
    elif isinstance(module, Agent) and (module.origin or module.has_literal_semantics or module.get_known_words()):
        yield module
    else:
        for child in module.children():
            yield from _iter_language_modules(child)


def _find_trained_words(agent: Agent, game: Game) -> Sequence[str] | None:
    """Return the words that `agent` was trained on. If it records none, return S0's if both had the same data."""
    vocabulary = getattr(agent, "vocabulary", None)
    if not agent.uses_game_words and isinstance(vocabulary, Vocabulary) and not has_game_words(game, vocabulary):
        if not vocabulary.separator:  # subword pieces, whose words cannot be enumerated
            return agent.merged_origin.get("words")
        return list(dict.fromkeys(word for entry in vocabulary.words for word in game.tokenize(entry)))

    words = agent.get_known_words()
    if words or "words" in agent.merged_origin or "s0" not in load_game_agents(game.kit).speakers:
        return words
    training_data = agent.merged_origin.get("data", {})
    s0 = _load_s0(game)
    has_same_data = set(training_data.values()) == set(s0.origin["data"].values())
    return s0.get_known_words() if has_same_data else None


def _find_literal_words(game: Game, rounds: Rounds | None) -> list[str] | None:
    """Return the words of the candidates of `rounds`, or else of `game`; None if the game's words are unbounded."""
    if rounds:
        return list_candidate_words(game, rounds)
    words, is_complete = _sample_candidate_words(game)
    return words if is_complete else None


@lru_cache(maxsize=4)
def _sample_candidate_words(game: Game) -> tuple[list[str], bool]:
    """Return the candidates' words in generated rounds, and whether the first half of those rounds has them all."""
    rounds = game.deal(Dice.for_episodes(0, range(_PROBE_ROUND_COUNT)))
    words = list_candidate_words(game, rounds)
    first_half_words = list_candidate_words(game, rounds[: _PROBE_ROUND_COUNT // 2])
    return words, len(words) == len(first_half_words)


def list_candidate_words(game: Game, rounds: Rounds) -> list[str]:
    """Return the distinct words in the names of the candidates of `rounds`, in order of first occurrence."""
    names = dict.fromkeys(name for round_names in game.names(rounds.context) for name in round_names)
    return list(dict.fromkeys(word for name in names for word in game.tokenize(name)))


@lru_cache(maxsize=4)
def _load_s0(game: Game) -> Speaker:
    return load_game_agents(game.kit).speakers["s0"](game)


@lru_cache(maxsize=32)
def _build_token_masks(
    vocabulary: Vocabulary, known_words: frozenset[str], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return two `[token]` masks over `vocabulary`: the entries with a letter, and those of them in `known_words`."""
    is_word = torch.tensor([_is_word(word) for word in vocabulary.words], device=device)
    is_known = torch.tensor([word in known_words for word in vocabulary.words], device=device)
    return is_word, is_word & is_known


def _is_word(entry: str) -> bool:
    return any(map(str.isalpha, entry))
