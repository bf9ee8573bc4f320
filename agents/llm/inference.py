"""Batched scoring and generation of a `LanguageModel`'s answers to prompts. An answer is a list of token ids."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from refgame.games import Dice, InputError
from refgame.utils.huggingface import wrap_model_errors

from .language_model import LanguageModel, Prompt
from .lora import LoraAdapter
from .prefix_tree import pad_sequences, run_segments

END = -1  # in an answer, it stands for any of the model's end tokens
_MAX_BATCH_TOKENS = {"cpu": 2**13, "cuda": 2**15}  # by device type; a shared prefix counts for each sequence
_MAX_LENGTH_DIFFERENCE = 16  # of the prompts in a batch that generates, since their ends are read token by token


@dataclass(frozen=True)
class _Batch:
    """Prompts that the network processes together."""

    rows: list[int]  # their indices in the caller's list
    prompts: list[list[int]]  # their token ids
    picture_inputs: dict[str, Any]


class InferenceRunner:
    """Runs `model` on `device`, with `adapter` if that is not None."""

    def __init__(self, model: LanguageModel, adapter: LoraAdapter | None, device: torch.device) -> None:
        self.model = model
        self.device = device
        self.forward = adapter.make_forward_function(device) if adapter else model.get_network(device)
        self.end_token_ids = model.get_end_token_ids(device)
        self.suppressed_token_ids = sorted(set(model.special_token_ids) - set(self.end_token_ids))
        self.max_batch_tokens = _MAX_BATCH_TOKENS["cuda" if device.type == "cuda" else "cpu"]

    def score_answers(
        self, prompts: Sequence[Prompt], answers: Sequence[list[int]], as_sampled: bool = False
    ) -> Tensor:
        """Return the log probability `[prompt]` of each of `answers` after its prompt. An answer can end with `END`.

        With `as_sampled`, it is under the distribution of `generate_answers`, which excludes special tokens.
        """
        rows: list[int] = []
        log_probs = []
        # Gradients would keep the activations of all batches. They are recomputed instead, except for the first.
        score_batch = partial(self._score_batch, as_sampled=as_sampled)
        for batch in self._iter_batches(prompts, answers):
            batch_answers = [answers[row] for row in batch.rows]
            if rows and torch.is_grad_enabled():
                log_probs.append(checkpoint(score_batch, batch, batch_answers, use_reentrant=False, early_stop=False))
            else:
                log_probs.append(score_batch(batch, batch_answers))
            rows += batch.rows
        return torch.cat(log_probs)[torch.tensor(rows, device=self.device).argsort()]

    def _score_batch(self, batch: _Batch, answers: list[list[int]], as_sampled: bool) -> Tensor:
        """Return the log probability `[sequence]` of `answers` after the prompts of `batch`."""
        sequences = [prompt + answer for prompt, answer in zip(batch.prompts, answers, strict=True)]
        next_tokens = self._to_tensor([sequence[1:] for sequence in sequences])  # [sequence, position]
        scored_mask = self._to_tensor(
            [[0] * (len(prompt) - 1) + [1] * len(answer) for prompt, answer in zip(batch.prompts, answers, strict=True)]
        ).bool()
        inputs = [sequence[:-1] for sequence in sequences]
        first_position = min(map(len, batch.prompts)) - 1

        total_log_probs = torch.zeros(len(sequences), device=self.device)
        with self.model.lock, wrap_model_errors(self.model.name):
            for output in run_segments(self.forward, inputs, first_position, batch.picture_inputs, self.device):
                log_probs = self._compute_log_probs(output.logits, as_sampled)  # [prefix, position, token]
                position_indices = torch.arange(log_probs.shape[1], device=self.device)
                tokens = next_tokens[:, output.positions]  # [sequence, position]
                token_log_probs = log_probs[output.prefix_indices[:, None], position_indices, tokens]
                end_log_probs = log_probs[..., self.end_token_ids].logsumexp(-1)[output.prefix_indices]
                token_log_probs = token_log_probs.where(tokens != END, end_log_probs)
                total_log_probs = total_log_probs + token_log_probs.where(scored_mask[:, output.positions], 0).sum(-1)
        return total_log_probs

    @torch.no_grad()
    def generate_answers(
        self, prompts: Sequence[Prompt], max_tokens: int, dice: Dice | None
    ) -> tuple[list[list[int]], Tensor]:
        """Return an answer to each of `prompts`, without its end token, and its log probability `[prompt]`.

        An answer has at most `max_tokens` tokens. It is sampled with its stream of `dice`; greedy if that is None.
        """
        answers: list[list[int]] = [[] for _ in prompts]
        log_probs = torch.zeros(len(prompts), device=self.device)
        for batch in self._iter_batches(prompts, [[END] * max_tokens] * len(prompts), is_generating=True):
            batch_dice = None if dice is None else dice[torch.tensor(batch.rows, device=self.device)]
            with self.model.lock, wrap_model_errors(self.model.name):
                batch_answers, log_probs[batch.rows] = self._generate_batch(batch, max_tokens, batch_dice)
            for row, answer in zip(batch.rows, batch_answers, strict=True):
                answers[row] = answer
        return answers, log_probs

    def _generate_batch(self, batch: _Batch, max_tokens: int, dice: Dice | None) -> tuple[list[list[int]], Tensor]:
        """Return the results of `generate_answers` for `batch`.

        All prompts are read up to the length of the shortest. From there each step adds one token to each sequence:
        its prompt's next token while there is one, and then the model's choice.
        """
        prompt_lengths = torch.tensor(list(map(len, batch.prompts)), device=self.device)
        start = int(prompt_lengths.min())
        tokens = self._to_tensor([prompt + [0] * max_tokens for prompt in batch.prompts])  # [sequence, position]
        prompt_prefixes = [prompt[:start] for prompt in batch.prompts]
        [output] = run_segments(self.forward, prompt_prefixes, start - 1, batch.picture_inputs, self.device)
        cache = output.cache
        cache.reorder_cache(output.prefix_indices)
        logits = output.logits[output.prefix_indices, -1]  # [row, token]

        end_token_ids = torch.tensor(self.end_token_ids, device=self.device)
        answer_lengths = torch.zeros_like(prompt_lengths)
        total_log_probs = torch.zeros(len(tokens), device=self.device)
        rows = torch.arange(len(tokens), device=self.device)  # the unfinished sequences
        for position in range(start, tokens.shape[1]):
            log_probs = self._compute_log_probs(logits, as_sampled=True)
            if dice is None:
                choices = log_probs.argmax(-1)
            else:
                choices = dice[rows].select_substream(answer_lengths[rows]).sample_categorical(log_probs.double())[:, 0]
            is_answering = position >= prompt_lengths[rows]
            is_end = torch.isin(choices, end_token_ids) & is_answering
            choice_log_probs = log_probs.gather(1, choices[:, None])[:, 0]
            choice_log_probs = choice_log_probs.where(~is_end, log_probs[:, end_token_ids].logsumexp(-1))
            total_log_probs[rows] += choice_log_probs.where(is_answering, 0)
            tokens[rows, position] = choices.where(is_answering, tokens[rows, position])
            answer_lengths[rows] += is_answering & ~is_end

            continue_mask = ~is_end & (answer_lengths[rows] < max_tokens)
            if not continue_mask.any():
                break
            if not continue_mask.all():
                cache.reorder_cache(continue_mask.nonzero()[:, 0])
                rows = rows[continue_mask]
            logits = self.forward(input_ids=tokens[rows, position, None], cache=cache, use_cache=True).logits[:, -1]

        spans = zip(tokens.tolist(), prompt_lengths.tolist(), answer_lengths.tolist(), strict=True)
        return [row[offset : offset + length] for row, offset, length in spans], total_log_probs

    def _compute_log_probs(self, logits: Tensor, as_sampled: bool) -> Tensor:
        """Normalise `logits [..., token]`. `as_sampled` excludes special tokens, and ids that the tokenizer lacks."""
        if as_sampled:
            logit_mask = logits.new_zeros(logits.shape[-1])
            logit_mask[[index for index in self.suppressed_token_ids if index < len(logit_mask)]] = -torch.inf
            logit_mask[len(self.model.tokenizer) :] = -torch.inf
            logits = logits + logit_mask
        return logits.float().log_softmax(-1)

    def _iter_batches(
        self, prompts: Sequence[Prompt], answers: Sequence[list[int]], is_generating: bool = False
    ) -> Iterator[_Batch]:
        """Yield `prompts` in sorted batches that fit in memory with `answers`. A batch's prompts share all pictures."""
        rows_by_key = defaultdict(list)
        for row, prompt in enumerate(prompts):
            rows_by_key[self.model.get_picture_key(prompt)].append(row)
        for rows in rows_by_key.values():
            with self.model.lock, wrap_model_errors(self.model.name):
                prompt_ids, picture_inputs = self.model.encode_prompts([prompts[row] for row in rows], self.device)
            ids_by_row = dict(zip(rows, prompt_ids, strict=True))
            max_length = max(len(ids_by_row[row]) + len(answers[row]) for row in rows)
            self._require_within_context_length(max_length)

            rows.sort(key=lambda row: (ids_by_row[row], answers[row]))
            row_groups = _group_by_length(rows, ids_by_row) if is_generating else [rows]
            batch_size = max(1, self.max_batch_tokens // max_length)
            for row_group in row_groups:
                for batch_rows in batched(row_group, batch_size, strict=False):
                    yield _Batch(list(batch_rows), [ids_by_row[row] for row in batch_rows], picture_inputs)

    def _require_within_context_length(self, token_count: int) -> None:
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if limit and token_count > limit:
            raise InputError(
                f"a prompt and its answer have {token_count:,} tokens, but hf:{self.model.name} takes {limit:,}"
            )

    def _to_tensor(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Return `sequences` as a tensor `[sequence, position]` on the device, padded with 0."""
        return torch.from_numpy(pad_sequences(sequences, 0)).to(self.device)


def _group_by_length(rows: list[int], ids_by_row: dict[int, list[int]]) -> list[list[int]]:
    """Sort `rows` stably by their prompts' lengths, and split them where those span over `_MAX_LENGTH_DIFFERENCE`."""
    groups: list[list[int]] = []
    for row in sorted(rows, key=lambda row: len(ids_by_row[row])):
        if not groups or len(ids_by_row[row]) - len(ids_by_row[groups[-1][0]]) > _MAX_LENGTH_DIFFERENCE:
            groups.append([])
        groups[-1].append(row)
    return groups
