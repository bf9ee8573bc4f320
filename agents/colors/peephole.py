"""L0 and S0 exactly as in Brickner, "Colors in Context: An Implementation", sections 3.1 and 3.2.

They have peephole LSTM cells and the paper's initialization, and L0 does not mask its padding.
"""

import re
from functools import lru_cache

import torch
from torch import Tensor, nn

from refgame.agents.nn.prefix_cache import StepFunction, make_lstm_step_function
from refgame.games import Context, Messages, Vocabulary

from .features import FOURIER_DIM
from .listeners import QuadraticListener
from .speakers import SequenceSpeaker

_WIDTH = 100  # of the embeddings and of the LSTM states
_MESSAGE_CHUNK_SIZE = 512


def split_suffix(word: str) -> list[str]:
    """Split a final "er", "est" or "ish" from `word`, as L0's tokenizer does, even if it is not a real suffix.

    >>> split_suffix("darker"), split_suffix("other"), split_suffix("blue")
    (['dark', '+er'], ['oth', '+er'], ['blue'])
    """
    match = re.fullmatch(r"(.*?)(er|est|ish)", word)
    return [match[1], f"+{match[2]}"] if match else [word]


class PeepholeLSTM(nn.LSTM):
    """An LSTM whose gates also depend on the cell (Graves 2013). It inherits only its parameters from `nn.LSTM`."""

    def __init__(self, input_size: int) -> None:
        super().__init__(input_size, _WIDTH, batch_first=True)
        self.peepholes = nn.Parameter(torch.empty(3, _WIDTH))  # w_i, w_f and w_o in `apply_cell`
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.0 if "bias" in name else 0.1)
        self.get_parameter("bias_hh_l0").requires_grad_(False)  # stays 0, so that each gate has one bias

    def apply_cell(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output h' and the cell c' after one step, both `[row, width]`.

        `gates [row, 4 * width]` holds the pre-activations i, f, g and o, and `cell` is c:

            c' = σ(f + w_f ⊙ c) ⊙ c + σ(i + w_i ⊙ c) ⊙ tanh(g)
            h' = σ(o + w_o ⊙ c') ⊙ tanh(c')
        """
        input_logits, forget_logits, cell_input, output_logits = gates.chunk(4, -1)
        input_peephole, forget_peephole, output_peephole = self.peepholes
        retained_cell = forget_logits.addcmul(forget_peephole, cell).sigmoid() * cell
        cell_update = input_logits.addcmul(input_peephole, cell).sigmoid() * cell_input.tanh()
        cell = retained_cell + cell_update
        output_gate = output_logits.addcmul(output_peephole, cell).sigmoid()
        return output_gate * cell.tanh(), cell

    def forward(self, inputs: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        """Return the outputs `[row, position, width]` for `inputs [row, position, feature]`, and no final state."""
        input_weight, hidden_weight, bias = map(self.get_parameter, ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0"))
        output = cell = inputs.new_zeros(len(inputs), _WIDTH)
        outputs = []
        for gates in nn.functional.linear(inputs.transpose(0, 1), input_weight, bias):
            output, cell = self.apply_cell(gates.addmm(output, hidden_weight.T), cell)
            outputs.append(output)
        return torch.stack(outputs, 1), None


class UnmaskedMessageEncoder(nn.Module):
    """A bidirectional peephole LSTM over word pieces, which processes the padding like any other token.

    `pieces` is the vocabulary of stems and suffixes. Every message is padded or truncated to `length` pieces.
    """

    def __init__(self, pieces: list[str], length: int) -> None:
        super().__init__()
        self.piece_vocabulary = Vocabulary(pieces)
        self.length = length
        self.embedding = nn.Embedding(len(self.piece_vocabulary) + 1, _WIDTH)
        self.forwards = PeepholeLSTM(_WIDTH)
        self.backwards = PeepholeLSTM(_WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.01)

    def forward(self, messages: Messages) -> Tensor:
        """Return the final outputs of both directions, `[message, 2 * width]`, for `messages [message]`."""
        piece_table = _build_piece_table(messages.vocabulary, self.piece_vocabulary).to(messages.tokens.device)
        pieces = piece_table[messages.tokens].flatten(1)  # [message, 2 * word]
        pieces = pieces.gather(1, (pieces == 0).byte().argsort(stable=True))  # moves the padding to the end
        pieces = nn.functional.pad(pieces, (0, self.length - pieces.shape[1]))  # a negative amount truncates
        encodings = []
        for chunk in pieces.split(_MESSAGE_CHUNK_SIZE):
            inputs = self.embedding(chunk)
            forward_output = self.forwards(inputs)[0][:, -1]
            backward_output = self.backwards(inputs.flip(1))[0][:, -1]
            encodings.append(torch.cat([forward_output, backward_output], 1))
        return torch.cat(encodings)


@lru_cache(maxsize=8)
def _build_piece_table(word_vocabulary: Vocabulary, piece_vocabulary: Vocabulary) -> Tensor:
    """Return `[token, 2]` indices into `piece_vocabulary`: each word's stem, and its suffix or padding."""
    unknown_token = len(piece_vocabulary)
    rows = [[0, 0]]  # for the padding token
    for word in word_vocabulary.words[1:]:
        tokens = [piece_vocabulary.index.get(piece, unknown_token) for piece in split_suffix(word)]
        rows.append(tokens if len(tokens) == 2 else [*tokens, 0])
    return torch.tensor(rows)


class PeepholeListener(QuadraticListener):
    """Brickner's L0(t | u) ∝ exp((f − μ)ᵀ Σ (f − μ)). `pieces` and `length` configure its `UnmaskedMessageEncoder`."""

    architecture = "peephole-listener"
    score_scale = -1.0  # Brickner's equation 1 has no minus sign

    def __init__(self, pieces: list[str], length: int) -> None:
        super().__init__(buckets=1, width=_WIDTH)
        self.config = {"pieces": pieces, "length": length}
        self.reader = UnmaskedMessageEncoder(pieces, length)
        nn.init.xavier_uniform_(self.mean.weight)
        nn.init.zeros_(self.mean.bias)
        nn.init.xavier_uniform_(self.precision.weight)


class PeepholeSpeaker(SequenceSpeaker):
    """Brickner's S0: a `SequenceSpeaker` with peephole LSTMs and no dropout."""

    architecture = "peephole-speaker"
    decoder: PeepholeLSTM

    def __init__(self, words: list[str]) -> None:
        super().__init__(words, _WIDTH, dropout=0.0)
        self.config = {"words": words}
        self.encoder = PeepholeLSTM(FOURIER_DIM)
        self.decoder = PeepholeLSTM(2 * _WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.01)
        nn.init.xavier_uniform_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def make_step_function(self, context_embeddings: Tensor) -> StepFunction:
        """Return a function that advances the peephole decoder by one token."""
        return make_lstm_step_function(self.decoder, self.embedding.weight, context_embeddings, self.decoder.apply_cell)

    def compute_candidate_order(self, context: Context, target: Tensor) -> Tensor:
        """Return indices `[round, candidate]`: the distractors in their displayed order, and then `target`."""
        target_mask = torch.arange(context.size, device=context.device) == target[:, None]
        return target_mask.byte().argsort(stable=True)
