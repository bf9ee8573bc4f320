"""Reference implementations in plain batched PyTorch, with refgame's networks, thread count and message limit.

They make the optimizations that a competent user would: finished messages leave the batch, each unique message is
encoded once, and padding is never scored.
"""

import math

import orjson
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from refgame.agents.colors.features import (
    FOURIER_DIM,
    compute_listener_fourier_features,
    compute_speaker_fourier_features,
)
from refgame.agents.nn.decoding import build_logit_mask
from refgame.experiments.supervised.trainer import build_one_cycle_optimizer
from refgame.games import Dice, Messages

MAX_WORDS = 12


def encode_contexts(s0, context, target):
    """Return S0's encoding of each round's candidates, `[round, width]`."""
    ordered_context = context.reorder_candidates(s0.compute_candidate_order(context, target))
    outputs, _ = s0.encoder(compute_speaker_fourier_features(ordered_context.features))
    return outputs[:, -1]


def compute_logits(s0, hidden_states):
    return nn.functional.linear(hidden_states, s0.output.weight, s0.output.bias)


@torch.no_grad()
def sample_messages(s0, encodings):
    """Return tokens `[round, MAX_WORDS]`. A cumulative sum is several times faster than `torch.multinomial`."""
    tokens = torch.zeros(len(encodings), MAX_WORDS, dtype=torch.long, device=encodings.device)
    active_rows = torch.arange(len(encodings), device=encodings.device)
    logit_mask = build_logit_mask(s0)
    token = tokens[:, 0]
    state = None
    for position in range(MAX_WORDS):
        inputs = torch.cat([s0.embedding(token), encodings[active_rows]], -1)
        outputs, state = s0.decoder(inputs[:, None], state)
        logits = compute_logits(s0, outputs[:, 0]) + logit_mask[int(position == 0)]
        cumulative_probs = logits.softmax(-1).cumsum(-1)
        thresholds = torch.rand_like(cumulative_probs[:, :1]) * cumulative_probs[:, -1:]
        token = torch.searchsorted(cumulative_probs, thresholds)[:, 0]
        tokens[active_rows, position] = token

        is_active = token != 0
        if not is_active.any():
            break
        active_rows = active_rows[is_active]
        token = token[is_active]
        state = tuple(tensor[:, is_active] for tensor in state)
    return tokens


def score_messages(s0, encodings, tokens):
    """Return S0's log probability of each row of `tokens [round, word]`, by teacher forcing."""
    lengths = (tokens > 0).sum(1, keepdim=True)
    tokens = tokens[:, : lengths.max()]
    embeddings = s0.dropout(s0.embedding(nn.functional.pad(tokens, (1, 0))))
    hidden_states, _ = s0.decoder(torch.cat([embeddings, encodings[:, None].expand_as(embeddings)], -1))
    token_mask = torch.arange(tokens.shape[1] + 1, device=tokens.device) <= lengths  # the words and the end token
    labels = nn.functional.pad(tokens, (0, 1))[token_mask]
    logits = compute_logits(s0, s0.dropout(hidden_states[token_mask]))
    losses = nn.functional.cross_entropy(logits, labels, reduction="none")
    return -losses.new_zeros(len(tokens)).index_add(0, token_mask.nonzero()[:, 0], losses)


class BaselineL0:
    """L0 that encodes the unique messages in one packed batch, and builds the matrix Σ of each."""

    def __init__(self, l0, vocabulary):
        self.l0 = l0
        self.device = l0.mean.weight.device
        all_tokens = torch.arange(len(vocabulary), device=self.device)
        self.embeddings = l0.reader.embedding(Messages(all_tokens, vocabulary))[0].detach()

    @torch.no_grad()
    def __call__(self, colors, tokens):
        """Return log probabilities `[round, message, candidate]` for `tokens [round, message, word]`."""
        l0 = self.l0
        unique_tokens, inverse_indices = tokens.flatten(0, 1).unique(dim=0, return_inverse=True)
        lengths = (unique_tokens > 0).sum(1).clamp(min=1).cpu()
        packed = pack_padded_sequence(unique_tokens, lengths, batch_first=True, enforce_sorted=False)
        _, (final_states, _) = l0.reader.lstm(packed._replace(data=self.embeddings[packed.data]))
        encodings = torch.cat(list(final_states), -1)
        means = nn.functional.linear(encodings, l0.mean.weight, l0.mean.bias)
        precisions = nn.functional.linear(encodings, l0.precision.weight, l0.precision.bias)

        features = compute_listener_fourier_features(colors).repeat_interleave(tokens.shape[1], 0)
        offsets = features - means[inverse_indices, None]
        matrices = precisions[inverse_indices].view(-1, FOURIER_DIM, FOURIER_DIM)
        scores = -l0.score_scale * (offsets @ matrices * offsets).sum(-1)
        return scores.log_softmax(-1).view(*tokens.shape[:2], -1)


@torch.no_grad()
def play_and_write_episodes(game, s0, l0, episode_count, batch_size, file):
    """Play sampled S0 against L0 on refgame's rounds, and write the same records to the binary `file`."""
    listener = BaselineL0(l0, s0.vocabulary)
    words = s0.vocabulary.words
    for start in range(0, episode_count, batch_size):
        episode_indices = range(start, min(start + batch_size, episode_count))
        rounds = game.deal(Dice.for_episodes(1, episode_indices, listener.device))
        tokens = sample_messages(s0, encode_contexts(s0, rounds.context, rounds.target))
        log_probs = listener(rounds.context.features, tokens[:, None])[:, 0]
        probabilities = log_probs.double().exp().round(decimals=6)
        columns = {
            "context": game.names(rounds.context),
            "target": rounds.target.tolist(),
            "choice": probabilities.argmax(-1).tolist(),
            "message": [" ".join(words[token] for token in row if token) for row in tokens.tolist()],
            "probabilities": probabilities.tolist(),
            "condition": [rounds.conditions[index] for index in rounds.condition.tolist()],
        }
        rows = zip(*columns.values(), strict=True)
        file.write(b"".join(orjson.dumps(dict(zip(columns, row, strict=True))) + b"\n" for row in rows))


@torch.no_grad()
def compute_l1_probabilities(s0, context, tokens, batch_size):
    """Return L1's probabilities `[round, candidate]` by Bayes' rule, in batches of messages of similar length."""
    probabilities = torch.empty(len(context), context.size, device=context.device)
    for rows in (tokens > 0).sum(1).argsort().split(batch_size):
        encodings = encode_contexts(s0, *context[rows].expand_targets())
        log_probs = score_messages(s0, encodings, tokens[rows].repeat_interleave(context.size, 0))
        probabilities[rows] = log_probs.view(len(rows), -1).softmax(-1)
    return probabilities


@torch.no_grad()
def compute_l2_probabilities(s0, l0, context, messages, batch_size, alpha=0.544, set_count=8, sample_count=8):
    """Return L2's probabilities `[round, candidate]`, averaged over `set_count` sets of alternatives.

    Each set holds the received message and `sample_count` samples of S0 for each candidate.
    """
    alternative_listener = BaselineL0(l0, s0.vocabulary)
    message_listener = BaselineL0(l0, messages.vocabulary)
    probabilities = []
    for rows in torch.arange(len(context), device=context.device).split(batch_size):
        batch = context[rows]
        encodings = encode_contexts(s0, *batch.expand_targets())
        samples = sample_messages(s0, encodings.repeat_interleave(set_count * sample_count, 0))
        alternative_log_probs = alternative_listener(batch.features, samples.view(len(rows), -1, MAX_WORDS))
        alternative_log_probs = alternative_log_probs.view(len(rows), batch.size, set_count, sample_count, -1)
        alternative_log_probs = alternative_log_probs.transpose(1, 2).flatten(2, 3)  # [round, set, message, candidate]
        message_log_probs = message_listener(batch.features, messages.tokens[rows])
        message_log_probs = message_log_probs[:, None].expand(-1, set_count, -1, -1)
        l0_log_probs = torch.cat([message_log_probs, alternative_log_probs], 2)
        s1_log_probs = (alpha * l0_log_probs).log_softmax(2)[:, :, 0]
        probabilities.append(s1_log_probs.softmax(-1).mean(1))
    return torch.cat(probabilities)


def train_epoch(s0, context, target, tokens, batch_size):
    """Train `s0` on `tokens [round, word]` by maximum likelihood, for one epoch."""
    optimizer, scheduler = build_one_cycle_optimizer(s0.train(), math.ceil(len(target) / batch_size), 0.008, 0.3)
    for rows in torch.randperm(len(target), device=target.device).split(batch_size):
        optimizer.zero_grad()
        encodings = encode_contexts(s0, context[rows], target[rows])
        loss = -score_messages(s0, encodings, tokens[rows]).mean()
        loss.backward()
        optimizer.step()
        scheduler.step()


def train_reinforce(game, s0, reference, l0, episode_count, batch_size, sample_count=4):
    """Fine-tune `s0` by REINFORCE, with a KL penalty to the speaker `reference`.

    As in refgame, an episode is one of `sample_count` messages about the same context.
    """
    listener = BaselineL0(l0, s0.vocabulary)
    optimizer = torch.optim.Adam(s0.parameters(), 0.002, fused=True)
    s0.encoder.train()
    s0.decoder.train()
    context_count = batch_size // sample_count
    for start in range(0, episode_count // sample_count, context_count):
        rounds = game.deal(Dice.for_episodes(1, range(start, start + context_count), listener.device))
        encodings = encode_contexts(s0, rounds.context, rounds.target).repeat_interleave(sample_count, 0)
        tokens = sample_messages(s0, encodings)
        log_probs = score_messages(s0, encodings, tokens).view(-1, sample_count)
        with torch.no_grad():
            reference_encodings = encode_contexts(reference, rounds.context, rounds.target)
            reference_encodings = reference_encodings.repeat_interleave(sample_count, 0)
            reference_log_probs = score_messages(reference, reference_encodings, tokens).view_as(log_probs)
            probabilities = listener(rounds.context.features, tokens.view(len(rounds), sample_count, -1)).exp()
            rewards = probabilities[range(len(rounds)), :, rounds.target] - 0.01 * (log_probs - reference_log_probs)
        advantages = rewards - rewards.mean(1, keepdim=True)
        loss = -(advantages * log_probs).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
