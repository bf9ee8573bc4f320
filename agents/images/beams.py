"""Beam search for RSA's alternative messages, when a message can contain several attributes."""

import torch
from einops import rearrange
from torch import Tensor


def run_beam_search(log_truths: Tensor, beam_width: int, max_words: int) -> Tensor:
    """Return, for each candidate t and each length up to `max_words`, `beam_width` messages u with high L0(t | u).

    Each candidate has a shortlist of its best single words. The words of a message follow the order of that
    shortlist, so a search never finds two permutations of the same words.

    Args:
        log_truths: `[round, candidate, word]`. log L0(t | u) is their sum over the words of u, normalized over t.
        beam_width: the number of messages to keep at each length.
        max_words: the maximum length of a message.

    Returns:
        Padded tokens `[round, candidate * length * beam, position]`.
    """
    device = log_truths.device
    round_count, candidate_count, word_count = log_truths.shape
    shortlist_size = min(2 * (beam_width + max_words), word_count)
    beam_width = min(beam_width, shortlist_size)
    max_words = min(max_words, shortlist_size)
    shortlist, word_scores = _select_shortlist(log_truths, shortlist_size)

    # There is one search for each round and target.
    search_count = round_count * candidate_count
    searches = torch.arange(search_count, device=device)
    targets = searches % candidate_count
    ranks = torch.arange(shortlist_size, device=device)
    beam_scores = word_scores.new_zeros(search_count, 1, candidate_count)  # [search, beam, candidate]
    last_ranks = shortlist.new_full((search_count, 1), -1)  # [search, beam], of each message's last word
    tokens = shortlist.new_zeros(search_count, 1, max_words)  # [search, beam, position]
    tokens_by_length = []
    for position in range(max_words):
        extended_scores = beam_scores[:, :, None] + word_scores[:, None]  # [search, beam, rank, candidate]
        target_log_probs = extended_scores[searches, :, :, targets] - extended_scores.logsumexp(-1)
        max_rank = shortlist_size - max_words + position  # leaves a word for each later position
        allowed_mask = (ranks > last_ranks[..., None]) & (ranks <= max_rank)
        best_indices = target_log_probs.masked_fill(~allowed_mask, -torch.inf).flatten(1).topk(beam_width).indices
        parent_beams = best_indices // shortlist_size
        last_ranks = best_indices % shortlist_size
        beam_scores = extended_scores[searches[:, None], parent_beams, last_ranks]
        tokens = tokens[searches[:, None], parent_beams]
        tokens[..., position] = 1 + shortlist.gather(1, last_ranks)  # token 0 is padding
        tokens_by_length.append(tokens)
    return rearrange(torch.cat(tokens_by_length, 1), "(r c) m w -> r (c m) w", c=candidate_count)


def _select_shortlist(log_truths: Tensor, shortlist_size: int) -> tuple[Tensor, Tensor]:
    """Return the words w with the highest L0(t | w) for each target t, and their `log_truths` for every candidate.

    The shapes are `[round * target, rank]` and `[round * target, rank, candidate]`.
    """
    shortlist = log_truths.log_softmax(1).topk(shortlist_size).indices  # [round, target, rank]
    round_indices = torch.arange(len(log_truths), device=log_truths.device)[:, None, None]
    word_scores = log_truths[round_indices, :, shortlist]
    return shortlist.flatten(0, 1), word_scores.flatten(0, 1)
