"""A reference implementation of RSA for one round, in probabilities and loops. Tables are `[message][candidate]`."""

import math

import torch
from helpers import make_dice


def normalize(values):
    total = sum(values)
    return [value / total for value in values]


def transpose(table):
    return [list(column) for column in zip(*table, strict=True)]


def apply_speaker_step(listener_table, word_counts, alpha, cost):
    """Return S(u | t), which is proportional to L(t | u) ** alpha * exp(-cost * word count of u)."""
    weights = [
        [probability**alpha * math.exp(-cost * word_count) for probability in row]
        for row, word_count in zip(listener_table, word_counts, strict=True)
    ]
    return transpose(normalize(column) for column in transpose(weights))


def apply_listener_step(speaker_table):
    """Return L(t | u), which is proportional to S(u | t)."""
    return [normalize(row) for row in speaker_table]


def compute_l0_table(game, l0, context, texts):
    messages = game.read(texts).rearrange_batch("m 1 -> 1 m")
    return l0.listen(context, messages, make_dice(1))[0].double().exp().tolist()


def compute_s0_table(game, s0, context, texts):
    messages = game.read(texts).rearrange_batch("m 1 -> 1 m")
    log_probs = [s0.score(context, torch.tensor([target]), messages)[0] for target in range(context.size)]
    return torch.stack(log_probs, 1).double().exp().tolist()


def compute_pragmatic_probabilities(game, base, depth, context, message, alternative_sets, alpha=0.544, cost=0.0):
    """Return L_depth(t | message), averaged over `alternative_sets`.

    `base` is a listener if `depth` is even, and a speaker if it is odd.
    """
    probabilities_by_set = []
    for alternatives in alternative_sets:
        texts = [message, *alternatives]
        word_counts = [len(game.tokenize(text)) for text in texts]
        if depth % 2:
            table = apply_listener_step(compute_s0_table(game, base, context, texts))
        else:
            table = compute_l0_table(game, base, context, texts)
        for _ in range(depth // 2):
            table = apply_listener_step(apply_speaker_step(table, word_counts, alpha, cost))
        probabilities_by_set.append(table[0])
    return [sum(column) / len(alternative_sets) for column in transpose(probabilities_by_set)]
