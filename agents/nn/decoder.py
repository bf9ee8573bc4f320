"""The base class of speakers that generate a message word by word with an LSTM decoder."""

import math

import torch
from torch import Tensor, nn

from refgame.agents.base import Decoding, Speaker
from refgame.games import Context, Dice, Messages, Vocabulary

from .decoding import generate_messages, score_messages
from .kernels import Dropout, Linear, map_chunks, run_lstm_packed
from .prefix_cache import END_TOKEN, StepFunction, make_lstm_step_function


class LSTMSpeaker(Speaker, trusted=True):
    """An autoregressive speaker. A subclass implements `encode_context`, which returns the context embedding h.

        sᵢ = LSTM([embedding(uᵢ₋₁); h], sᵢ₋₁)
        S(u | t) = Πᵢ softmax(output(sᵢ))[uᵢ]

    Its tokens are `END_TOKEN`, which is also u₀ and follows the last word; the vocabulary's words; and the unknown
    token, which represents all other words and is scored but never generated.

    Args:
        words: the vocabulary.
        width: the size of a word embedding, of h and of the LSTM's state.
        dropout: the dropout probability of the word embeddings and of the LSTM's outputs.
        line_break: the word that separates a person's chat messages in the training corpus, if any.
    """

    is_thread_safe = True
    accepts_any_vocabulary = True

    def __init__(self, words: list[str], width: int, dropout: float, line_break: str | None = None) -> None:
        optional_config = {"line_break": line_break} if line_break else {}
        super().__init__(words=words, width=width, dropout=dropout, **optional_config)
        self.vocabulary = Vocabulary(words)
        self.line_break = self.vocabulary.index.get(line_break) if line_break else None
        self.embedding = nn.Embedding(len(self.vocabulary) + 1, width)
        self.decoder = nn.LSTM(2 * width, width, batch_first=True)
        self.output = Linear(width, len(self.vocabulary) + 1)
        self.dropout = Dropout(dropout)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def encode_context(self, context: Context, target: Tensor) -> Tensor:
        """Return the embeddings `[round, width]` of `context` and `target [round]`."""
        raise NotImplementedError

    def compute_logits(self, context_embeddings: Tensor, previous_tokens: Tensor, lengths: Tensor) -> Tensor:
        """Return the logits `[step, token]` of the token that follows each of `previous_tokens` (teacher forcing).

        Args:
            context_embeddings: `[message, width]`.
            previous_tokens: `[step]`, the input tokens of all messages, concatenated without padding.
            lengths: `[message]`, the number of steps of each message.
        """
        token_embeddings = self.dropout(self.embedding(previous_tokens))
        inputs = torch.cat([token_embeddings, context_embeddings.repeat_interleave(lengths, 0)], -1)
        outputs = run_lstm_packed(self.decoder, inputs, lengths)  # [step, width]
        return self.output(self.dropout(outputs))

    def make_step_function(self, context_embeddings: Tensor) -> StepFunction:
        """Return a function that advances the decoder by one token, for `context_embeddings [round, width]`."""
        return make_lstm_step_function(self.decoder, self.embedding.weight, context_embeddings)

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | t) as `[round, message]`."""
        context_embeddings = self._encode_context_in_chunks(context, target)
        return score_messages(self, context_embeddings, messages, max_words, self.trained_max_words)

    @torch.no_grad()
    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return sampled or greedy messages `[round, decoding.count]`."""
        return generate_messages(self, self._encode_context_in_chunks(context, target), decoding, dice)

    @torch.no_grad()
    def speak_and_score(
        self, context: Context, target: Tensor, decoding: Decoding, dice: Dice
    ) -> tuple[Messages, Tensor]:
        """Return the messages of `speak` and their log probabilities `[round, decoding.count]`, from one pass."""
        context_embeddings = self._encode_context_in_chunks(context, target)
        log_probs = context_embeddings.new_zeros(len(context_embeddings), decoding.count)
        messages = generate_messages(self, context_embeddings, decoding, dice, log_probs)
        return messages, log_probs

    @torch.no_grad()
    def init_for_emergence(self) -> None:
        """Scale the input and output weights by 4, and raise the bias of `END_TOKEN`.

        Initial messages are then short and depend on the context. Without both, no language emerges from scratch.
        """
        for name, weight in self.named_parameters():
            if "weight_ih" in name or name == "output.weight":
                weight.mul_(4)
        self.output.bias[END_TOKEN] = math.log(len(self.vocabulary) - 1)  # about as probable as all words together

    def _encode_context_in_chunks(self, context: Context, target: Tensor) -> Tensor:
        return map_chunks(lambda rounds: self.encode_context(context[rounds], target[rounds]), context)
