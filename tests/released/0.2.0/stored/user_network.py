"""A user's trainable listener."""

from torch import nn

from refgame.agents import Listener, NgramEmbedding


class SmallListener(Listener):
    def __init__(self, width=16):
        super().__init__(width=width)
        self.words = NgramEmbedding(256, width)
        self.colors = nn.Linear(3, width)

    def listen(self, context, messages, dice):
        vectors, tokens = self.words(messages)
        return (vectors[tokens].sum(-2) @ self.colors(4 * context.features - 2).mT).log_softmax(-1)
