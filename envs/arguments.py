"""Resolution of an environment's keyword arguments into its game, vocabulary and maximum message length."""

from typing import Any

from refgame.agents import Listener, Speaker
from refgame.agents.base import is_limited_to_game_words
from refgame.agents.compatibility import find_incompatibility, find_known_words, get_speaker_vocabulary
from refgame.agents.loading import get_default_words
from refgame.games import Game, InputError, Rounds, Vocabulary, load_game
from refgame.games.registry import get_game_settings
from refgame.utils.errors import MAX_MODEL_WORDS


def load_game_split(game: Any, agent_specs: list[Any], split: str | None, game_settings: dict[str, Any]) -> Game:
    """Load `game` for `agent_specs` with `game_settings`, restricted to `split`.

    If `split` is None, a `Game` instance keeps its current split, and any other game uses `train`.
    """
    if "split" in get_game_settings(game):
        return load_game(game, agent_specs, **game_settings, split=split or "train")
    loaded_game = load_game(game, agent_specs, **game_settings)
    if isinstance(game, Game) and not split:
        return loaded_game
    return loaded_game.on_part(split or "train")


def resolve_vocabulary(
    words: list[str] | Vocabulary | None, game: Game, speaker: Speaker | None, listeners: list[Listener]
) -> Vocabulary:
    """Return a vocabulary of `words`, which default to the words of `speaker`, or else to those of S0.

    If the first of `listeners` is incompatible with that default, its known words are used instead.
    """
    if isinstance(words, Vocabulary):
        return words
    if isinstance(words, str):
        raise InputError(f"vocabulary must be a list of single words in lower case; got the string {words!r:.100}")
    for word in words or []:
        if game.tokenize(word) != [word]:
            raise InputError(f"vocabulary must be a list of single words in lower case; it contains {word!r:.100}")
    if not words:
        speaker_vocabulary = get_speaker_vocabulary(speaker)
        words = speaker_vocabulary.words[1:] if speaker_vocabulary else get_default_words(game)  # 0 is padding
        if listeners and find_incompatibility(listeners[0], game, message_texts=words):
            words = find_known_words(listeners[0], game)
    return Vocabulary(words or [], game.separator)


def compute_max_message_length(game: Game, speaker: Speaker | None, recorded_rounds: Rounds | None) -> int:
    """Return the length in tokens of the longest message in `recorded_rounds`, or else that `speaker` can send."""
    if recorded_rounds:
        return max(len(game.tokenize(text)) for text in recorded_rounds.require_messages())
    if speaker is None:
        return game.max_words
    if not is_limited_to_game_words(speaker):
        return game.word_limit or MAX_MODEL_WORDS
    proposer = getattr(speaker, "proposer", speaker)  # an RSA speaker sends one of its proposer's messages
    return max(game.max_words, proposer.get_max_words(game))
