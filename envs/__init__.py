"""Gymnasium and PettingZoo environments for the games, and the games as prompts for language models.

Importing this package registers a speaker and a listener environment for each built-in game, such as
`refgame/ColorsSpeaker-v0`. It also registers `refgame/Speaker-v0` and `refgame/Listener-v0`, which take any game as
`game=`.
"""

import gymnasium

from refgame.games.registry import GAMES

from .gymnasium_env import SeatEnv, SeatVectorEnv
from .pettingzoo_env import two_seat_env
from .prompts import PromptedGame

__all__ = ["PromptedGame", "SeatEnv", "SeatVectorEnv", "two_seat_env"]


def _register_envs(id_prefix: str, **env_kwargs: str) -> None:
    """Register `refgame/{id_prefix}Speaker-v0` and `refgame/{id_prefix}Listener-v0` with default `env_kwargs`."""
    for role in ("speaker", "listener"):
        gymnasium.register(
            f"refgame/{id_prefix}{role.title()}-v0",
            entry_point=f"{__name__}:SeatEnv",
            vector_entry_point=f"{__name__}:SeatVectorEnv",
            kwargs={"role": role, **env_kwargs},
        )


_register_envs("")
for _game_name in GAMES:
    _register_envs(_game_name.title(), game=_game_name)
