"""A trainable listener: python run.py task=train model=examples.tensor_listener.BagOfWords"""

from torch import Tensor, nn

from refgame.agents import Listener, NgramEmbedding
from refgame.games import Context, Dice, Messages


class BagOfWords(Listener):
    """The dot product of a message's summed word vectors and a colour's encoding."""

    def __init__(self, width: int = 32) -> None:
        super().__init__(width=width)  # stored with the weights, to build the listener again
        self.words = NgramEmbedding(2048, width)
        self.colors = nn.Sequential(nn.Linear(3, width), nn.GELU(), nn.Linear(width, width))

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        vectors, tokens = self.words(messages)  # padding has the zero vector
        message_embeddings = vectors[tokens].sum(-2)  # [round, message, width]
        color_embeddings = self.colors(4 * context.features - 2)  # [round, candidate, width]
        return (message_embeddings @ color_embeddings.mT).log_softmax(-1)  # [round, message, candidate]
