"""Judges: held-out listeners that evaluate a speaker.

They share no training data with the playing agents, give no reward, and select no setting or checkpoint.
"""

from refgame.games import Game, InputError, Rounds

from .base import Listener
from .compatibility import find_incompatibility
from .loading import load_listener
from .registry import load_game_agents


def load_judges(game: Game, rounds: Rounds | None = None) -> dict[str, Listener]:
    """Return, by name, the judges of `game` that are available, compatible with `rounds` and not trained on them.

    Args:
        game: from `load_game`.
        rounds: the recorded rounds to judge; by default, rounds that the game generates.

    >>> list(load_judges(load_game("colors")))
    ['quadratic', 'contrast', 'transformer']
    """
    judges, _ = select_judges(game, rounds)
    return judges


def select_judges(game: Game, rounds: Rounds | None) -> tuple[dict[str, Listener], dict[str, str]]:
    """Return the result of `load_judges`, and the reason for excluding each other judge, by name."""
    source_ids: set[str] = set()  # the recorded games and corpora that `rounds` come from
    if rounds:
        for column in ("game", "corpus"):
            source_ids.update(map(str, rounds.source.get(column, ())))

    judges = {}
    exclusion_reasons = {}
    for name, make_judge in load_game_agents(game.kit).judges.items():
        try:
            judge = load_listener(make_judge(game), game)
        except InputError as error:
            exclusion_reasons[name] = str(error)
            continue
        if not source_ids.isdisjoint(judge.origin.get("games", ())):
            exclusion_reasons[name] = "it learned from some of these games"
        elif reason := find_incompatibility(judge, game, rounds):
            exclusion_reasons[name] = f"it {reason}"
        else:
            judges[name] = judge
    return judges, exclusion_reasons
