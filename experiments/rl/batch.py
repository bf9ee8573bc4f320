"""The data that rollout collection passes to the losses. Every field has one row per context."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refgame.games import Context


@dataclass(frozen=True, eq=False)
class _CandidateNames:
    """`Context.names` as one element of a column. RLlib would treat a bare sequence as a nested batch."""

    values: tuple[str, ...]


@dataclass
class RoleView:
    """The candidates in one role's order, in a form whose rows can be shuffled and concatenated."""

    features: Tensor  # [context, candidate, feature]
    target: Tensor  # [context], the target's index
    ids: Tensor | None = None  # [context, candidate], if the `Context` has them
    names: np.ndarray | None = None  # [context], the `_CandidateNames` that each row's `ids` index

    @classmethod
    def from_context(cls, context: Context, target: Tensor) -> RoleView:
        """Return the view of `context` and `target [context]`."""
        if context.ids is None:
            return cls(context.features, target)
        # A minibatch mixes rows of several steps, so each row refers to its step's list of names.
        names = np.fromiter([_CandidateNames(tuple(context.names))] * len(context), object)
        return cls(context.features, target, context.ids, names)

    def build_context(self) -> Context:
        """Return the candidates as a `Context`, whose `ids` index a single list of names."""
        if self.ids is None or self.names is None:
            return Context(self.features)
        # Concatenate the rows' name lists, and offset each row's ids. A prefix of the result has offset 0.
        names: list[str] = []
        offsets: dict[_CandidateNames, int] = {}
        for row_names in dict.fromkeys(self.names):
            if not offsets or row_names.values != tuple(names[: len(row_names.values)]):
                offsets[row_names] = len(names)
                names += row_names.values
        row_offsets = self.ids.new_tensor([offsets.get(row_names, 0) for row_names in self.names])
        return Context(self.features, self.ids + row_offsets[:, None], names)


@dataclass
class SpeakerRollout:
    """The inputs and outputs of a speaker that is being trained."""

    view: RoleView
    tokens: Tensor  # [context, sample, word], the sent messages
    word_counts: Tensor  # [context, sample], their lengths under the game's tokenizer
    log_prob: Tensor  # [context, sample], under the rollout policy
    reference_log_prob: Tensor  # [context, sample], under the initial speaker; `log_prob` if `pretrained=false`
    task_reward: Tensor  # [context, sample], as `reward=` selects; success if `env_reward` already is that reward
    # These are zero until `compute_advantages` sets them.
    word_cost: Tensor  # [context], the cost per word
    reward: Tensor  # [context, sample], with the wrapper bonus, word cost, KL penalty and entropy bonus
    advantage: Tensor  # [context, sample]


@dataclass
class ListenerRollout:
    """The inputs and outputs of the listener that is being trained, or else of the first partner."""

    view: RoleView
    received_messages: Tensor | np.ndarray  # a trained speaker's tokens [context, sample, word], or else strings
    log_probs: Tensor  # [context, sample, candidate], under the rollout policy
    choice: Tensor  # [context, sample], the index of the chosen candidate
    advantage: Tensor  # [context, sample, candidate]; zero until `compute_advantages` sets it


@dataclass
class RolloutBatch:
    """The episodes of one pair of agents, `settings.samples` per context."""

    env_reward: Tensor  # [context, sample], after all wrappers
    success: Tensor  # [context, sample], whether the target was chosen, averaged over the listeners
    target_prob: Tensor  # [context, sample], the target's probability, averaged over the listeners
    speaker: SpeakerRollout | None = None  # None if the speaker is not trained
    listener: ListenerRollout | None = None  # None if `FinetuneSettings.is_env_reward_sufficient`

    def __len__(self) -> int:
        return len(self.env_reward)

    def __getitem__(self, rows: slice | np.ndarray) -> RolloutBatch:
        return _map_columns(lambda column: column[rows], self)

    def to_cpu(self) -> RolloutBatch:
        """Return a copy whose tensors are on the CPU."""
        return _map_columns(lambda column: column.cpu() if isinstance(column, Tensor) else column, self)

    def to_arrays(self) -> dict[str, Any]:
        """Return the fields of this CPU batch as nested dictionaries of NumPy arrays, without those that are None."""
        return _to_nested_arrays(self)

    @classmethod
    def from_tensors(cls, columns: Mapping[str, Any]) -> RolloutBatch:
        """Return the batch of `columns`, a result of `to_arrays` whose numeric arrays are converted to tensors."""
        batch = cls(columns["env_reward"], columns["success"], columns["target_prob"])
        if speaker := columns.get("speaker"):
            batch.speaker = SpeakerRollout(**speaker | {"view": RoleView(**speaker["view"])})
        if listener := columns.get("listener"):
            batch.listener = ListenerRollout(**listener | {"view": RoleView(**listener["view"])})
        return batch


def concatenate_batches(batches: list[RolloutBatch]) -> RolloutBatch:
    """Concatenate `batches` along the context dimension."""

    def concatenate_columns(*columns: Any) -> Tensor | np.ndarray:
        return torch.cat(columns) if isinstance(columns[0], Tensor) else np.concatenate(columns)

    return _map_columns(concatenate_columns, *batches)


def _map_columns(function: Callable[..., Any], *nodes: Any) -> Any:
    """Apply `function` to the corresponding arrays of the dataclasses `nodes`, keeping the structure of the first."""
    first_node: Any = nodes[0]
    if first_node is None:
        return None
    if isinstance(first_node, Tensor | np.ndarray):
        return function(*nodes)
    children = {name: _map_columns(function, *(getattr(node, name) for node in nodes)) for name in vars(first_node)}
    return replace(first_node, **children)


def _to_nested_arrays(node: Any) -> Any:
    if isinstance(node, Tensor | np.ndarray):
        return np.asarray(node)
    return {name: _to_nested_arrays(child) for name, child in vars(node).items() if child is not None}
