"""The base class of the adaptive speaker and listener."""

from refgame.agents.base import Agent
from refgame.games import Game, InputError


class AdaptiveAgent(Agent):
    """A wrapper that adapts the agent `base` to `Context.history`. Without a history it behaves as `base` does."""

    def __init__(self, base: Agent) -> None:
        super().__init__()
        if not isinstance(base, Agent) or base.is_human:
            raise InputError(
                f"adaptive needs a non-human base from load_listener or load_speaker, not {type(base).__name__}"
            )
        self.base = base

    def bind_game(self, game: Game) -> None:
        """Store `game`, which names the candidates and tokenizes the messages."""
        super().bind_game(game)
        self.game = game

    def count_scored_messages(self, context_size: int) -> int:
        """Return the number of messages that `base` scores in a round of `context_size` candidates."""
        return self.base.count_scored_messages(context_size)
