"""A linear speaker and a linear listener. No slot is tied to an attribute: training decides what each word encodes.

An object's features are the concatenated one-hot vectors of its attributes' values. In the constructors, `attributes`
lists each attribute's number of values, and `slots` is the maximum number of words in a message.
"""

from typing import Any

import torch
from torch import Tensor, nn

from refgame.agents.base import Listener
from refgame.agents.nn.feature_networks import require_features
from refgame.agents.nn.slots import SlotListener, SlotSpeaker, SoftMessages
from refgame.games import Context, Dice, Messages
from refgame.games.rounds import gather_rows


class ObjectSpeaker(SlotSpeaker):
    """Computes each slot's logits as an affine function of the target's features. It ignores the distractors."""

    architecture = "object-speaker"

    def __init__(self, words: list[str], slots: int, attributes: list[int]) -> None:
        super().__init__(words, slots, attributes=attributes)
        self.layer = nn.Linear(sum(attributes), slots * len(self.vocabulary))
        # Weight decay removes a slot's dependence on a second attribute. It must be weaker if an attribute has many
        # values, because each value is then rarer, and its weights are updated less often.
        max_weight_decay = 0.3 if len(attributes) > 1 else 0.05
        self.default_weight_decay = min(8 / max(attributes), max_weight_decay)

    def compute_slot_logits(self, context: Context, target: Tensor) -> Tensor:
        """Return the logits `[round, slot * token]`."""
        require_features(context.features.shape[-1])
        return self.layer(gather_rows(context.features, target))


class AttributeListener(Listener, trusted=True):
    """Scores an object by the sum of the scores of its attributes' values. A subclass adds `compute_value_scores`.

    L(t | u) ∝ exp(compute_value_scores(u) · features(t))
    """

    def compute_value_scores(self, messages: Messages | SoftMessages) -> Tensor:
        """Return a score for each value of each attribute, as `[round, message, feature]`."""
        raise NotImplementedError

    def listen(self, context: Context, messages: Messages | SoftMessages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`."""
        require_features(context.features.shape[-1])
        return (self.compute_value_scores(messages) @ context.features.transpose(1, 2)).log_softmax(-1)

    def compute_naming_log_probs(self, target_features: Tensor, messages: Messages | SoftMessages) -> Tensor:
        """Return log L(t | u) as `[round, message]`, with every possible object as a candidate.

        `target_features` is `[round, feature]`. The softmax over all objects factorizes into one for each attribute.
        """
        log_probs = torch.cat([scores.log_softmax(-1) for scores in self.compute_attribute_scores(messages)], -1)
        return (log_probs * target_features[:, None]).sum(-1)

    def compute_attribute_scores(self, messages: Messages | SoftMessages) -> tuple[Tensor, ...]:
        """Return the logits `[round, message, value]` of each attribute."""
        return self.compute_value_scores(messages).split(self.config["attributes"], -1)


class NamingListener(SlotListener, AttributeListener, trusted=True):
    """Computes the values' scores as an affine function of the words in the slots."""

    architecture = "naming-listener"

    def __init__(self, words: list[str], slots: int, attributes: list[int]) -> None:
        super().__init__(words, slots, sum(attributes), attributes=attributes)
        self.bias = nn.Parameter(torch.zeros(sum(attributes)))

    def compute_value_scores(self, messages: Messages | SoftMessages) -> Tensor:
        """Return the scores `[round, message, feature]`."""
        return self.encode_messages(messages) + self.bias


def make_untrained_agents(game: Any, words: list[str]) -> tuple[ObjectSpeaker, NamingListener]:
    """Return randomly initialized agents, with one slot for each attribute unless the user sets `max_words`."""
    value_counts = list(game.wrapped_game.attributes)
    slot_count = game.word_limit or len(value_counts)
    return ObjectSpeaker(words, slot_count, value_counts), NamingListener(words, slot_count, value_counts)
