"""The source of a run's rounds: sampled by a game, or replayed from a recording."""

from dataclasses import dataclass

from torch import Tensor

from .base import Game
from .rng import Dice
from .rounds import Rounds


@dataclass(frozen=True)
class RoundSampler:
    """Samples from `recorded_rounds` if they are set, and from `game` otherwise."""

    game: Game
    recorded_rounds: Rounds | None = None

    @property
    def conditions(self) -> tuple[str, ...]:
        """The condition names of the sampled rounds."""
        return self.recorded_rounds.conditions if self.recorded_rounds else self.game.conditions

    def sample_rounds(self, dice: Dice, rows: Tensor | None = None) -> Rounds:
        """Return a round for each stream of `dice`, with the candidates shuffled into the listener's order.

        `rows [round]` are indices into `recorded_rounds`. If it is None, they are sampled uniformly.
        """
        if self.recorded_rounds is None:
            return self.game.deal(dice)
        if rows is None:
            rows = dice.fork("row").sample_integers(len(self.recorded_rounds))
        rounds = self.recorded_rounds[rows.cpu()].to(dice.keys.device)
        return rounds.shuffle_candidates(dice.fork("order"))
