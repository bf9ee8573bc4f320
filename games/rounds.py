"""Batches of rounds: their candidates (`Context`), their targets (`Rounds`) and their results (`Outcome`)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from refgame.utils.errors import InputError

from .messages import Messages, find_first_occurrences
from .rng import Dice

NO_CHOICE = -1  # the choice of a human listener who timed out; it counts as a failure
_LOG_ZERO_REWARD = -30.0  # replaces log(0) in a reward


class Turn(NamedTuple):
    """A previous round of a repeated game, as reported to both players. `target` and `choice` are candidate names."""

    message: str
    target: str
    choice: str


@dataclass(frozen=True)
class Context:
    """The candidates and the history of each round: a listener's whole input except for the message.

    Args:
        features: `[round, candidate, feature]`. The last axis has length 0 in a game without features.
        ids: `[round, candidate]` indices into `names`. None for colours, whose names follow from their features.
        names: the names of all candidates.
        history: `[round]`, a tuple of the pair's previous turns for each round.
        prior: `[round, candidate]`, the listener's unnormalized prior over the candidates.

    >>> game, dice = load_game("colors"), Dice.for_episodes(0, range(5))
    >>> game.deal(dice).context.features.shape
    torch.Size([5, 3, 3])
    """

    features: Tensor
    ids: Tensor | None = None
    names: Sequence[str] = ()
    history: np.ndarray | None = None
    prior: Tensor | None = None

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Tensor | slice) -> Context:
        history = None if self.history is None else self.history[to_numpy_index(rows)]
        return replace(self._map_tensors(lambda tensor: tensor[rows]), history=history)

    def to(self, device: torch.device | str) -> Context:
        """Return the context with its tensors on `device`."""
        return self._map_tensors(lambda tensor: tensor.to(device))

    def _map_tensors(self, transform: Callable[[Tensor], Tensor]) -> Context:
        """Return a copy with `transform` applied to each `[round, candidate, ...]` tensor."""
        ids = None if self.ids is None else transform(self.ids)
        prior = None if self.prior is None else transform(self.prior)
        return Context(transform(self.features), ids, self.names, self.history, prior)

    @property
    def size(self) -> int:
        """The number of candidates per round, including any padding."""
        return self.features.shape[1]

    @property
    def device(self) -> torch.device:
        """The device of the tensors."""
        return self.features.device

    def require_ids(self) -> Tensor:
        """Return `ids`, or raise `InputError` if it is None."""
        if self.ids is None:
            raise InputError("context.ids is None: the candidates belong to another game, or were mixed for training")
        return self.ids

    def find_unique_candidates(self) -> tuple[Tensor, Tensor]:
        """Return the `[unique, feature]` features of the candidates, and `[round, candidate]` indices into them.

        Candidates are deduplicated by `ids`. If that is None, all of them count as unique.
        """
        features = self.features.flatten(0, 1)  # [round * candidate, feature]
        keys = torch.arange(len(features), device=self.device) if self.ids is None else self.ids.flatten()
        first_indices, inverse_indices = find_first_occurrences(keys)
        return features[first_indices], inverse_indices.view(len(self), -1)

    def reorder_candidates(self, order: Tensor) -> Context:
        """Return the context in which candidate `order[r, i]` of round `r` has index `i`."""
        round_indices = torch.arange(len(self), device=self.device)[:, None]
        return self._map_tensors(lambda tensor: tensor[round_indices, order])

    def take_first_candidates(self, count: int) -> Context:
        """Return the context with only the first `count` candidates of each round."""
        return self.reorder_candidates(torch.arange(count, device=self.device).expand(len(self), -1))

    def expand_targets(self) -> tuple[Context, Tensor]:
        """Repeat each round once per candidate. Return that context and the target indices, `[round * candidate]`."""
        flat_indices = torch.arange(len(self) * self.size, device=self.device)
        return self[flat_indices // self.size], flat_indices % self.size


@dataclass(frozen=True)
class Rounds:
    """A batch of sampled or recorded rounds. Only recorded rounds can have `said` and `choice`.

    If the number of candidates varies, the context is padded, and only the batches of `even_parts` can be played.

    Args:
        context: the candidates.
        target: `[round]`, the target's index among the candidates.
        condition: `[round]` indices into `conditions`.
        conditions: the condition names.
        said: `[round]`, the text of the human speaker's message.
        choice: `[round]`, the index of the candidate that the human listener selected.
        source: the id columns of the source table, such as `game` and `round`, each `[round]`.
        sizes: `[round]`, the number of candidates; None if it is constant.
        gaps: an error message for each use that the source table does not support, by key (`said`, `choice` …).
        left_out: the number of excluded trials of a study, by reason.
        notes: remarks on the source to include in the results, such as an encoding other than UTF-8.

    >>> game, dice = load_game("colors"), Dice.for_episodes(0, range(5))
    >>> len(game.deal(dice)[:2])
    2
    """

    context: Context
    target: Tensor
    condition: Tensor
    conditions: tuple[str, ...]
    said: np.ndarray | None = None
    choice: Tensor | None = None
    source: dict[str, np.ndarray] = field(default_factory=dict)
    sizes: Tensor | None = None
    gaps: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Tensor | slice) -> Rounds:
        numpy_rows = to_numpy_index(rows)
        return Rounds(
            context=self.context[rows],
            target=self.target[rows],
            condition=self.condition[rows],
            conditions=self.conditions,
            said=None if self.said is None else self.said[numpy_rows],
            choice=None if self.choice is None else self.choice[rows],
            source={name: column[numpy_rows] for name, column in self.source.items()},
            sizes=None if self.sizes is None else self.sizes[rows],
            gaps=self.gaps,
            left_out=self.left_out,
            notes=self.notes,
        )

    def to(self, device: torch.device | str) -> Rounds:
        """Return the rounds with their tensors on `device`."""
        moved_fields = {
            name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor | Context)
        }
        return replace(self, **moved_fields)  # type: ignore[arg-type]

    def require_messages(self) -> np.ndarray:
        """Return the `[round]` recorded message texts, or raise `InputError` if any is missing."""
        if self.said is None or "said" in self.gaps:
            default_error = "human messages are required, but these rounds have no message column"
            raise InputError(self.gaps.get("said", default_error))
        return self.said

    def require_choices(self) -> Tensor:
        """Return the `[round]` recorded choices, or raise `InputError` if there are none."""
        if self.choice is None:
            raise InputError(self.gaps.get("choice", "listener=human replays choices, and these rounds have none"))
        return self.choice

    def even_parts(self) -> Iterator[tuple[Tensor, Rounds]]:
        """Group the rounds by their number of candidates. Yield each group's row indices and its unpadded rounds."""
        if self.sizes is None:
            yield torch.arange(len(self), device=self.target.device), self
            return
        for context_size in self.sizes.unique().tolist():
            rows = (self.sizes == context_size).nonzero()[:, 0]
            group = self[rows]
            yield rows, replace(group, context=group.context.take_first_candidates(context_size), sizes=None)

    def shuffle_candidates(self, dice: Dice) -> Rounds:
        """Shuffle each round's candidates with `dice`, and update `target` and `choice`. Padding stays at the end."""
        order = dice.sample_permutation(self.context.size)  # [round, candidate]
        if self.sizes is not None:
            is_padding = order >= self.sizes[:, None]
            order = order.gather(1, is_padding.byte().argsort(stable=True))
        # NO_CHOICE is -1, so it indexes the appended last column and maps to itself.
        new_indices = torch.nn.functional.pad(order.argsort(-1), (0, 1), value=NO_CHOICE)
        return replace(
            self,
            context=self.context.reorder_candidates(order),
            target=gather_rows(new_indices, self.target),
            choice=None if self.choice is None else gather_rows(new_indices, self.choice),
        )

    def get_target_first_context(self) -> Context:
        """Return the context with each target at index 0. The distractors keep their relative order."""
        candidate_indices = torch.arange(self.context.size, device=self.target.device)
        is_distractor = candidate_indices != self.target[:, None]  # [round, candidate]
        return self.context.reorder_candidates(is_distractor.byte().argsort(stable=True))


@dataclass(frozen=True)
class Outcome:
    """The result of playing a batch of rounds. Candidates are in the order that the listener saw.

    Args:
        rounds: the rounds that were played.
        messages: `[round, 1]`, the messages that the listener received.
        log_probs: `[round, candidate]`, the listener's log probabilities.
        choice: `[round]`, the index of the candidate that the listener selected.
        sent: the messages before channel noise, if the speaker was an agent.
        is_guess: `[round]`, whether the listener rated all candidates equally; None for human choices.

    >>> game, dice = load_game("colors"), Dice.for_episodes(0, range(5))
    >>> play_rounds(game, "s0", "l0", game.deal(dice), dice).success.shape
    torch.Size([5])
    """

    rounds: Rounds
    messages: Messages
    log_probs: Tensor
    choice: Tensor
    sent: Messages | None = None
    is_guess: Tensor | None = None

    @property
    def success(self) -> Tensor:
        """A `[round]` mask of the rounds in which the listener selected the target."""
        return self.choice == self.rounds.target

    def compute_reward(self, word_cost: float = 0.0, reward_type: str = "success") -> Tensor:
        """Return the `[round]` rewards, minus `word_cost` for each word of the message.

        The `reward_type` "success" gives 1 or 0. Any other type is passed to `compute_reward_from_log_prob`.
        """
        if reward_type == "success":
            reward = self.success.double()
        else:
            target_log_prob = gather_rows(self.log_probs, self.rounds.target)
            reward = compute_reward_from_log_prob(target_log_prob, reward_type)
        return reward - word_cost * self.messages.lengths[:, 0].to(reward.dtype)


def compute_reward_from_log_prob(target_log_prob: Tensor, reward_type: str) -> Tensor:
    """Return the target's probability if `reward_type` is "expected", else `target_log_prob` with -inf made finite."""
    if reward_type == "expected":
        return target_log_prob.exp()
    return target_log_prob.nan_to_num(neginf=_LOG_ZERO_REWARD)


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[r, index[r]]` for each round `r`."""
    return values[torch.arange(len(index), device=index.device), index]


def pad_candidates(candidates: list[list]) -> tuple[list[list], Tensor | None]:
    """Pad the rows of `candidates [round][candidate]` to equal length, by repeating the last element of each.

    Return the padded rows and their original lengths for `Rounds.sizes`, which is None if all are equal.
    """
    context_sizes = [len(row) for row in candidates]
    max_size = max(context_sizes)
    if min(context_sizes) == max_size:
        return candidates, None
    padded_rows = [row + row[-1:] * (max_size - len(row)) for row in candidates]
    return padded_rows, torch.tensor(context_sizes)


def to_numpy_index(rows: Tensor | slice) -> np.ndarray | slice:
    """Return `rows` in a form that indexes a NumPy array."""
    return rows.cpu().numpy() if isinstance(rows, Tensor) else rows
