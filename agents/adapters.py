"""Adapters that turn a plain Python class, whose methods take and return strings, into a `Speaker` or a `Listener`.

The class has one or more of these methods:

    speak(candidates, target) -> str
    listen(candidates, message) -> a non-negative weight for each candidate
    score(candidates, target, message) -> log P(message | target)        for RSA over a speaker
    alternatives(candidates) -> list[str]                                for exact RSA, instead of samples

With the suffix `_batch`, a method takes a list for each argument and returns a list of results. A method with a
parameter `ids` also receives the candidates' names, and one with `history` receives its pair's earlier turns.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from refgame.games import Context, Dice, Game, InputError, Messages
from refgame.games.channel import truncate_messages
from refgame.games.repeated import get_names_and_histories
from refgame.utils.errors import MAX_RSA_ALTERNATIVES, annotate_user_exception
from refgame.utils.imports import get_signature

from .base import Agent, Alternatives, Decoding, Listener, Speaker, iter_agent_modules

# The hashable inputs of one call: (candidate names, history, *the method's arguments after `candidates`).
type Query = tuple[Any, ...]

_MAX_CACHED_RESPONSES = 250_000  # for one method; a cache that exceeds this is cleared
_DETERMINISM_CHECK_COUNT = 32  # repeated queries with unchanged responses, after which a listener is deterministic
_ESTIMATED_ALTERNATIVES_PER_WORD = 8  # for each candidate; used only for batch sizing


@dataclass
class UserObjectHandle:
    """A picklable reference to a user's object. With `is_built_from_class`, unpickling creates a new instance."""

    instance: Any
    is_built_from_class: bool = False

    @classmethod
    def from_class(cls, user_class: type) -> UserObjectHandle:
        """Instantiate `user_class` with no arguments."""
        try:
            get_signature(user_class).bind()
        except TypeError as error:
            raise InputError(f"{user_class.__name__} could not be built with no arguments: {error}") from None
        with annotate_user_exception(user_class.__name__):
            return cls(user_class(), is_built_from_class=True)

    def __reduce__(self) -> tuple:
        if self.is_built_from_class:
            return UserObjectHandle.from_class, (type(self.instance),)
        return UserObjectHandle, (self.instance,)

    def has_method(self, method_name: str) -> bool:
        """Return whether the object has `method_name`, with or without the suffix `_batch`."""
        return hasattr(self.instance, method_name) or hasattr(self.instance, f"{method_name}_batch")

    def is_batched(self, method_name: str) -> bool:
        """Return whether to call the `_batch` variant: not if a subclass overrides only the unbatched `method_name`."""
        batch_method_name = f"{method_name}_batch"
        for owner_class in type(self.instance).__mro__:
            class_attributes = vars(owner_class)
            if method_name in class_attributes or batch_method_name in class_attributes:
                return batch_method_name in class_attributes
        return hasattr(self.instance, batch_method_name)


@dataclass
class ResponseCache:
    """The validated responses of one method of a user's object."""

    responses: dict[Query, Any] = field(default_factory=dict)
    recheck_count: int = 0  # calls that repeated a cached query
    is_nondeterministic: bool = False  # whether any of those calls returned a different response


class AgentAdapter(Agent):
    """The base class of the adapters. It calls the object of `handle` with candidates as `game` presents them."""

    validates_responses = True
    response_caches: dict[tuple, Any] | None = None  # by (object, method name); set by `use_response_cache`

    def __init__(self, handle: UserObjectHandle, game: Game) -> None:
        super().__init__()
        self.handle = handle
        self.game = game

    def bind_game(self, game: Game) -> None:
        """Store `game`, which converts candidates and messages to and from strings."""
        super().bind_game(game)
        self.game = game

    def get_names_and_histories(self, context: Context) -> list[Query]:
        """Return the first two elements of a `Query` for each round of `context`."""
        return [(tuple(names), history) for names, history in get_names_and_histories(self.game, context)]

    def call_method(self, method_name: str, queries: list[Query]) -> list[Any]:
        """Return the object's unvalidated response to each of `queries`, in one call if it has a `_batch` method."""
        is_batched = self.handle.is_batched(method_name)
        method = getattr(self.handle.instance, f"{method_name}_batch" if is_batched else method_name)
        positional_count = len(queries[0]) - 1  # the history is passed by keyword
        extra_parameters = list(get_signature(method).parameters)[positional_count:]
        keywords = [name for name in ("ids", "history") if name in extra_parameters]

        @lru_cache(maxsize=1)  # the queries of one round are consecutive
        def load_candidates(names: tuple[str, ...]) -> list[Any]:
            try:
                return [self.game.renderer.get_agent_input(name) for name in names]
            except InputError:
                if "ids" not in keywords:
                    raise
                return [None] * len(names)  # a method that takes `ids` can work without the photos

        def build_arguments(names: tuple[str, ...], history: tuple, *arguments: Any) -> tuple[tuple, dict[str, Any]]:
            keyword_values = {"ids": names, "history": history}
            args = (list(load_candidates(names)), *arguments)
            return args, {name: list(keyword_values[name]) for name in keywords}

        with annotate_user_exception(self._get_qualified_name(method_name)):
            calls = (build_arguments(*query) for query in queries)
            if not is_batched:
                return [method(*args, **kwargs) for args, kwargs in calls]
            args_by_call, kwargs_by_call = zip(*calls, strict=True)
            batch_args = map(list, zip(*args_by_call, strict=True))
            batch_kwargs = {name: [kwargs[name] for kwargs in kwargs_by_call] for name in keywords}
            responses = method(*batch_args, **batch_kwargs)
        if not _is_sequence(responses) or len(responses) != len(queries):
            raise self._make_response_error(f"{method_name}_batch", f"a list of {len(queries)} results", responses)
        return list(responses)

    def call_cached(self, method_name: str, queries: list[Query], cache: ResponseCache | None = None) -> list[Any]:
        """Return the validated response to each of `queries`, calling the method once for each that is not cached."""
        responses = (cache or self._get_response_cache(method_name)).responses
        new_queries = [query for query in dict.fromkeys(queries) if query not in responses]
        responses.update(zip(new_queries, self._call_and_validate(method_name, new_queries), strict=True))
        return [responses[query] for query in queries]

    def _call_and_validate(self, method_name: str, queries: list[Query]) -> list[Any]:
        """Return the result of `call_method`, validated if `validates_responses`. `queries` may be empty."""
        responses = self.call_method(method_name, queries) if queries else []
        if not self.validates_responses:
            return responses
        return [
            self._validate_response(method_name, response, len(query[0]))
            for query, response in zip(queries, responses, strict=True)
        ]

    def _get_response_cache(self, method_name: str) -> ResponseCache:
        """Return the cache of `method_name`. Outside `use_response_cache`, each call returns a new, empty one."""
        # Instances that were built from the same class are interchangeable, so they share a cache.
        object_key = type(self.handle.instance) if self.handle.is_built_from_class else id(self.handle.instance)
        caches = {} if self.response_caches is None else self.response_caches
        cache = caches.setdefault((object_key, method_name), ResponseCache())
        if len(cache.responses) > _MAX_CACHED_RESPONSES:
            cache.responses.clear()
        return cache

    def _validate_response(self, method_name: str, response: Any, candidate_count: int) -> Any:
        """Return `response` as built-in Python types, or raise `InputError` if it is invalid for `method_name`."""
        raise NotImplementedError

    def _get_qualified_name(self, method_name: str) -> str:
        return f"{type(self.handle.instance).__name__}.{method_name}"

    def _make_response_error(self, method_name: str, expected: str, response: Any) -> InputError:
        qualified_name = self._get_qualified_name(method_name)
        return InputError(f"{qualified_name} must return {expected}; it returned {response!r:.200}")


class SpeakerAdapter(AgentAdapter, Speaker):
    """A `Speaker` for an object with the method `speak`, and optionally `score` and `alternatives`."""

    requires_validation = False  # the adapter validates the strings instead

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` messages. The calls are not cached, because the object may sample."""
        rounds = zip(self.get_names_and_histories(context), target.tolist(), strict=True)
        queries = [(*prefix, target_index) for prefix, target_index in rounds for _ in range(decoding.count)]
        texts = self.call_method("speak", queries)
        for text in texts:
            if not isinstance(text, str):
                raise self._make_response_error("speak", "a string", text)
        return build_sent_messages(self.game, list(map(str, texts)), context)

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return the object's log S(u | target) as `[round, message]`. `max_words` is ignored."""
        if not self.handle.has_method("score"):
            class_name = type(self.handle.instance).__name__
            raise InputError(f"{class_name} needs a method score(candidates, target, message) to score messages")
        prefixes = self.get_names_and_histories(context)
        rounds = zip(prefixes, target.tolist(), group_texts_by_round(messages), strict=True)
        queries = [(*prefix, target_index, text) for prefix, target_index, texts in rounds for text in texts]
        log_probs = self.call_cached("score", queries)
        return torch.tensor(log_probs, device=context.device).view(len(context), -1)

    def propose(self, context: Context, set_count: int, sample_count: int, max_words: int, dice: Dice) -> Alternatives:
        """Return the object's `alternatives` as one set for each round; samples if it has no such method."""
        if not self.handle.has_method("alternatives"):
            return super().propose(context, set_count, sample_count, max_words, dice)
        texts_by_round = self.call_cached("alternatives", self.get_names_and_histories(context))
        max_text_count = max(map(len, texts_by_round))
        padded_texts = []
        for texts in texts_by_round:  # padded with copies of the first text, which deduplication excludes
            padded_texts += texts + texts[:1] * (max_text_count - len(texts))
        return Alternatives.from_deduplicated_messages(build_sent_messages(self.game, padded_texts, context))

    def count_proposals(self, context_size: int, set_count: int, sample_count: int, max_words: int) -> int:
        """Return the number of alternatives in a round; an estimate if the object has a method `alternatives`."""
        if self.handle.has_method("alternatives"):
            return context_size * _ESTIMATED_ALTERNATIVES_PER_WORD * max_words
        return super().count_proposals(context_size, set_count, sample_count, max_words)

    def _validate_response(self, method_name: str, response: Any, candidate_count: int) -> list[str] | float:
        if method_name == "alternatives":
            texts = list(response) if _is_sequence(response) else []
            if not 1 <= len(texts) <= MAX_RSA_ALTERNATIVES or not all(isinstance(text, str) for text in texts):
                expected = f"a list of 1 to {MAX_RSA_ALTERNATIVES:,} strings"
                raise self._make_response_error(method_name, expected, response)
            return texts
        if not _is_number(response) or not float(response) <= 1e-6:  # `not <=` also rejects NaN
            raise self._make_response_error(method_name, "a log probability, which is a number of 0 or less", response)
        return float(response)


class ListenerAdapter(AgentAdapter, Listener):
    """A `Listener` for an object with the method `listen`."""

    requires_validation = False  # the adapter validates the weights instead
    can_use_prior = False

    def get_shared_weights_agent(self) -> SpeakerAdapter | None:
        """Return a speaker for the same object if it has a method `speak`, and otherwise None."""
        return SpeakerAdapter(self.handle, self.game) if self.handle.has_method("speak") else None

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return the object's normalised weights as log L(t | u), `[round, message, candidate]`."""
        weights = self.call_cached("listen", self._build_queries(context, messages))
        return _convert_to_log_probs(weights, context)

    def compute_choice_scores(self, context: Context, messages: Messages, dice: Dice) -> tuple[Tensor, Tensor]:
        """Return the result of `listen` twice, bypassing the cache if the object is nondeterministic.

        A listener that guesses at random must guess independently in each round. So the first
        `_DETERMINISM_CHECK_COUNT` repeated queries are sent again, and all of them once any response has differed.
        """
        queries = self._build_queries(context, messages)
        cache = self._get_response_cache("listen")
        repeated_indices = _find_repeated_queries(queries, cache)
        weights = self.call_cached("listen", queries, cache)

        while repeated_indices and (cache.is_nondeterministic or cache.recheck_count < _DETERMINISM_CHECK_COUNT):
            if cache.is_nondeterministic:
                recheck_indices = repeated_indices
            else:
                recheck_indices = repeated_indices[: _DETERMINISM_CHECK_COUNT - cache.recheck_count]
            responses = self._call_and_validate("listen", [queries[index] for index in recheck_indices])
            for index, response in zip(recheck_indices, responses, strict=True):
                cache.is_nondeterministic |= not np.allclose(response, weights[index], rtol=1e-4, atol=0)
                weights[index] = response
            cache.recheck_count += len(recheck_indices)
            repeated_indices = repeated_indices[len(recheck_indices) :]

        log_probs = _convert_to_log_probs(weights, context)
        return log_probs, log_probs

    def get_false_message_mask(self, context: Context, messages: Messages) -> Tensor:
        """Return `[round, message]`: whether the object gives every candidate the weight 0."""
        responses = self.call_cached("listen", self._build_queries(context, messages))
        is_false = [not any(weights) for weights in responses]
        return torch.tensor(is_false, device=context.device).view(len(context), -1)

    def _build_queries(self, context: Context, messages: Messages) -> list[Query]:
        """Return a query for each of `messages [round, message]`, in row-major order."""
        rounds = zip(self.get_names_and_histories(context), group_texts_by_round(messages), strict=True)
        return [(*prefix, text) for prefix, texts in rounds for text in texts]

    def _validate_response(self, method_name: str, response: Any, candidate_count: int) -> list[float]:
        weights = []
        if _is_sequence(response):
            weights = [float(weight) if _is_number(weight) else math.nan for weight in response]
        if len(weights) != candidate_count or not all(0 <= weight < math.inf for weight in weights):
            expected = f"a list of {candidate_count} finite weights of zero or more, one for each candidate"
            raise self._make_response_error(method_name, expected, response)
        return weights


@contextmanager
def use_response_cache(agents: Iterable[nn.Module], response_caches: dict[tuple, Any]) -> Iterator[None]:
    """Make all adapters in `agents` cache their responses in `response_caches` for the duration of the `with` block.

    Reuse a dictionary only while the wrapped objects cannot change, such as during one run.
    """
    adapters = [module for module in iter_agent_modules(*agents) if isinstance(module, AgentAdapter)]
    for adapter in adapters:
        adapter.response_caches = response_caches
    try:
        yield
    finally:
        for adapter in adapters:
            adapter.response_caches = None


def _find_repeated_queries(queries: list[Query], cache: ResponseCache) -> list[int]:
    """Return the indices of the `queries` that are in `cache` or occur earlier in `queries`."""
    seen_queries = {query for query in queries if query in cache.responses}
    repeated_indices = []
    for index, query in enumerate(queries):
        if query in seen_queries:
            repeated_indices.append(index)
        seen_queries.add(query)
    return repeated_indices


def _convert_to_log_probs(responses: list[list[float]], context: Context) -> Tensor:
    """Normalise `responses [round * message][candidate]` to log probabilities. A row of zeros becomes uniform."""
    weights = torch.from_numpy(np.array(responses, float)).to(context.device)
    weights = weights.view(len(context), -1, context.size)  # [round, message, candidate]
    is_all_zero = weights.sum(-1, keepdim=True) == 0
    return (weights + is_all_zero).log().log_softmax(-1).float()


def build_sent_messages(game: Game, texts: list[str], context: Context, word_limit: int | None = None) -> Messages:
    """Return the flat list `texts` as `[round, message]` messages for the rounds of `context`.

    They are truncated to `word_limit`, by default that of `game`, so that RSA scores an alternative as it is sent.
    """
    messages = game.read(texts).rearrange_batch("(r m) 1 -> r m", r=len(context))
    return truncate_messages(game, messages, word_limit).to(context.device)


def group_texts_by_round(messages: Messages) -> list[list[str]]:
    """Return the texts of `messages [round, message]` as one list for each round."""
    texts = messages.texts()
    message_count = messages.tokens.shape[1]
    return [texts[start : start + message_count] for start in range(0, len(texts), message_count)]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray | Tensor) and value.ndim > 0)


def _is_number(value: Any) -> bool:
    if isinstance(value, (float, int, Real, np.bool_)):  # `float` and `int` first: the check for `Real` is slow
        return True
    return isinstance(value, np.ndarray | Tensor) and value.ndim == 0
