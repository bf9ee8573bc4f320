"""The base classes of the two roles, `Speaker` and `Listener`. Every agent is a `torch.nn.Module`.

refgame calls agents through `call_speak`, `call_listen` and `call_score`, which validate an agent's output.
In equations, u is a message (utterance) and t is a candidate for the target.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from refgame.games import Context, Dice, Game, InputError, Messages, Vocabulary
from refgame.games.messages import PAD_TOKEN_ID, find_first_occurrences
from refgame.utils.errors import annotate_user_exception
from refgame.utils.interning import intern_values
from refgame.utils.parallel import get_thread_count
from refgame.utils.subclassing import reset_attributes_on_override, set_undeclared_attributes

from .tokenization import encode_messages

_LOG_PROB_TOLERANCE = 0.02  # allows for rounding errors, even in half precision

# The attributes of a network that computes only from features, tokens and `Dice`, as the pretrained agents do.
_TRUSTED_ATTRIBUTES = {
    "requires_validation": False,
    "is_deterministic": True,
    "is_slow": False,
    "uses_game_words": True,
    "has_normalized_scores": True,
    "can_leak_names": False,
    "can_use_history": False,
    "can_use_prior": False,
    "deduplicate_alternatives": False,
}
# `deduplicate_alternatives` selects RSA's formula. It belongs to the model, so no override resets it.
_IMPLEMENTATION_ATTRIBUTE_NAMES = {*_TRUSTED_ATTRIBUTES, "is_thread_safe"} - {"deduplicate_alternatives"}


@dataclass(frozen=True)
class Decoding:
    """The decoding options of `Speaker.speak`.

    Args:
        max_words: the maximum number of words in a message.
        sample: whether to sample messages; if False, decoding is greedy.
        count: the number of messages for each round.
        several_lines: whether a message may continue after the speaker's `line_break`, as a human's chat message can.

    >>> game, dice = load_game("colors"), Dice.for_episodes(0, range(5))
    >>> rounds = game.deal(dice)
    >>> messages = load_speaker("s0", game).speak(rounds.context, rounds.target, Decoding(3, True, 2), dice)
    >>> len(messages.texts())
    10
    """

    max_words: int
    sample: bool = False
    count: int = 1
    several_lines: bool = False


@dataclass(frozen=True)
class Alternatives:
    """The messages over which a pragmatic speaker normalises, in one or more independent sets for each round."""

    messages: Messages  # [round, set, message]
    is_sampled: bool = True  # if True, a message counts as often as it was sampled; if False, once
    excluded_mask: Tensor | None = None  # [round, set, message]: True for a message to omit, such as a duplicate

    @classmethod
    def from_deduplicated_messages(cls, messages: Messages) -> Alternatives:
        """Return `messages [round, message]` as one set for each round, with all but the first of equal ones excluded.

        Messages are compared by their text if they have one, and otherwise by their tokens.
        """
        device = messages.tokens.device
        _, message_ids = messages.find_unique_messages()  # [round, message]
        if messages.written is not None:
            _, text_ids = intern_values(messages.texts())
            message_ids = message_ids.new_tensor(text_ids).view_as(message_ids)

        round_count = len(message_ids)
        keys = message_ids * round_count + torch.arange(round_count, device=device)[:, None]  # distinct across rounds
        first_indices, _ = find_first_occurrences(keys.flatten())
        is_duplicate = torch.ones(keys.numel(), dtype=torch.bool, device=device).index_fill(0, first_indices, False)
        return cls(messages[:, None], is_sampled=False, excluded_mask=is_duplicate.view(round_count, 1, -1))


class Agent(nn.Module):
    """The base class of speakers and listeners. `config` holds the constructor's arguments, for saving and loading.

    Class attributes declare how refgame may call an agent, and a subclass inherits them. But those that describe the
    implementation return to their safe defaults in a subclass that overrides `speak`, `listen`, `score` or `propose`,
    unless it declares them again. `class MyAgent(Listener, trusted=True)` declares all of `_TRUSTED_ATTRIBUTES`.
    """

    architecture: ClassVar[str | None] = None  # the name of a registered network in `ROLE.json`; it must never change
    rsa_defaults: Mapping[str, float] = {}  # the game's default RSA settings, set by `bind_game`
    is_human = False  # if True, it replays the messages or choices of recorded rounds
    has_literal_semantics = False  # if True, its words are those that the candidates are written in (`literal.py`)
    is_language_model = False  # if True, it is `hf:MODEL`: it reads names, not features, and trains an adapter
    accepts_any_vocabulary = False  # if False, an agent with a `vocabulary` receives messages as tokens of that
    is_built_from_class = False  # if True, unpickling calls the constructor, so attributes need not be picklable

    # These describe the implementation.
    requires_validation = True  # if False, it takes messages in any vocabulary, and its output is used unchecked
    is_deterministic = False  # if True, its output depends only on its arguments, so a call can be early or repeated
    is_thread_safe = False  # if True, several threads can call it at once, and most of its time is spent in PyTorch
    is_slow = True  # if True, a batch can take far longer than its size suggests, so batches are sized by duration
    uses_game_words = False  # if True, each token is one of the game's words, and messages keep to `max_words`
    has_normalized_scores = False  # if True, `score` is a distribution over messages, and `task=fit` does not check it
    can_leak_names = True  # if True, a run counts the messages that quote a candidate's id
    can_use_history = True  # whether `Context.history` can affect its output
    can_use_prior = True  # whether `Context.prior` can affect its output

    def __init_subclass__(cls, trusted: bool = False, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if trusted:
            set_undeclared_attributes(cls, _TRUSTED_ATTRIBUTES)
        else:
            method_names = ("speak", "listen", "score", "propose")
            reset_attributes_on_override(cls, Agent, method_names, _IMPLEMENTATION_ATTRIBUTE_NAMES)

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config
        self.origin: dict[str, Any] = {}  # a saved agent's provenance: its game, training command and training data

    @property
    def merged_origin(self) -> dict[str, Any]:
        """`origin`, with missing keys taken from the origins of the agents that it was fine-tuned from."""
        merged = dict(self.origin)
        while parent_origin := merged.pop("started_from", None):
            merged = parent_origin | merged
        return merged

    def bind_game(self, game: Game) -> None:
        """Configure the agent for `game`. The loader calls this on an agent and on every agent inside it."""
        self.rsa_defaults = game.kit.rsa

    def get_shared_weights_agent(self) -> Agent | None:
        """Return the agent of the other role that shares this agent's weights, or None."""
        return None

    def get_known_words(self) -> Sequence[str] | None:
        """Return the words that it was trained on, the most frequent first, or None if they are not recorded."""
        if words := self.merged_origin.get("words"):
            return words
        vocabulary = getattr(self, "vocabulary", None)
        return vocabulary.words[1:] if isinstance(vocabulary, Vocabulary) else None

    def get_out_of_distribution_mask(self, game: Game, context: Context) -> Tensor:
        """Return `[round]`: whether `context` has a candidate unlike its training data. All False without `origin`."""
        return game.provenance.get_out_of_distribution_mask(self.merged_origin, context) & bool(self.origin)

    def count_scored_messages(self, context_size: int) -> int:
        """Return the number of messages that it scores in a round of `context_size` candidates, for batch sizing."""
        return 1

    def get_false_message_mask(self, context: Context, messages: Messages) -> Tensor:
        """Return `[round, message]`: whether the agent rates each of `messages` as false of every candidate."""
        return torch.zeros(messages.tokens.shape[:-1], dtype=torch.bool, device=context.device)

    def make_trainable_copy(self) -> Self:
        """Return a copy whose parameters can be trained without changing this agent."""
        return deepcopy(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.is_built_from_class:
            return _rebuild_agent, (type(self), self.config, self.state_dict(), self.origin, self.rsa_defaults)
        return super().__reduce_ex__(protocol)


def _rebuild_agent(agent_class: type[Agent], config: dict, weights: dict, origin: dict, rsa_defaults: Mapping) -> Agent:
    """Unpickle an agent with `is_built_from_class` by calling its constructor."""
    agent = agent_class(**config)
    agent.load_state_dict(weights)
    agent.origin = origin
    agent.rsa_defaults = rsa_defaults
    agent.is_built_from_class = True
    return agent.eval()


class Listener(Agent):
    """The base class of listeners, which infer the target from a message. A subclass implements `listen`.

    Args:
        config: the subclass's constructor arguments, which are saved so that loading can rebuild it.

    >>> class UniformListener(Listener):
    ...     def listen(self, context, messages, dice):  # [round, message, candidate]
    ...         return torch.zeros(*messages.tokens.shape[:2], context.size).log_softmax(-1)
    >>> round(play("colors", "s0", UniformListener(), episodes=20)["perplexity"])
    3
    """

    takes_soft_words = False  # if True, `listen` also accepts `SoftMessages` over its `vocabulary`

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`, for `messages [round, message]`."""
        raise InputError(f"{type(self).__name__} cannot be a listener: it has no method listen")

    def compute_choice_scores(self, context: Context, messages: Messages, dice: Dice) -> tuple[Tensor, Tensor]:
        """Return the result of `listen`, and scores of the same shape whose argmax is the listener's choice.

        This is called when the listener plays a round. An agent that models the listener calls `listen`.
        """
        log_probs = call_listen(self, context, messages, dice)
        return log_probs, log_probs


class Speaker(Agent):
    """The base class of speakers, which describe a target. A subclass implements `speak`.

    RSA and training also need `score`.

    Args:
        config: the subclass's constructor arguments, which are saved so that loading can rebuild it.

    >>> class ConstantSpeaker(Speaker):
    ...     vocabulary = Vocabulary(["blue"])
    ...     def speak(self, context, target, decoding, dice):  # [round, message, word]
    ...         return Messages(target.new_ones(len(target), decoding.count, 1), self.vocabulary)
    >>> play("colors", ConstantSpeaker(), "l0", episodes=20)["words"]
    1.0
    """

    vocabulary: Vocabulary  # that the tokens of all its messages index; required only for fine-tuning
    line_break: int | None = None  # the token between the lines of a human's message; a generated message ends there
    # As RSA's proposer: if True, each distinct message counts once; if False, as often as it was sampled.
    deduplicate_alternatives = True

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` messages about the candidates at the indices `target [round]`."""
        raise InputError(f"{type(self).__name__} cannot be a speaker: it has no method speak")

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | target) as `[round, message]`, for `messages [round, message]`.

        With `max_words`, it is the log probability that `speak` samples the message under that limit.
        """
        raise InputError(f"{type(self).__name__} cannot score messages: RSA and fine-tuning need a method score")

    def propose(self, context: Context, set_count: int, sample_count: int, max_words: int, dice: Dice) -> Alternatives:
        """Sample RSA's alternatives: `set_count` sets, each with `sample_count` messages for every candidate.

        The result is `[round, set, candidate * sample]`. With `deduplicate_alternatives`, all sets are merged into
        one, in which each distinct message counts once.
        """
        decoding = Decoding(max_words, sample=True, count=set_count * sample_count, several_lines=True)
        expanded_context, targets = context.expand_targets()  # [round * candidate]
        messages = call_speak(self, expanded_context, targets, decoding, self.make_proposal_rng(context, dice))
        if self.deduplicate_alternatives:
            return Alternatives.from_deduplicated_messages(messages.rearrange_batch("(r c) n -> r (c n)", r=len(dice)))
        return Alternatives(messages.rearrange_batch("(r c) (s n) -> r s (c n)", r=len(dice), s=set_count))

    def make_proposal_rng(self, context: Context, dice: Dice) -> Dice:
        """Return the `[round * candidate]` random streams with which `propose` samples."""
        return dice.streams(context.size)

    def truncate_at_line_break(self, messages: Messages) -> Messages:
        """Return `messages`, which index this speaker's vocabulary, up to the first `line_break` of each."""
        if self.line_break is None:
            return messages
        is_first_line = (messages.tokens == self.line_break).cumsum(-1) == 0
        return messages.with_tokens(messages.tokens * is_first_line).trim_padding()

    def canonicalize_messages(self, context: Context, messages: Messages) -> Messages:
        """Return `messages [round, message]`, each replaced by the equivalent form that `propose` uses, if any."""
        return messages

    def count_proposals(self, context_size: int, set_count: int, sample_count: int, max_words: int) -> int:
        """Return the number of messages that `propose` returns for a round of `context_size` candidates."""
        return context_size * set_count * sample_count

    @property
    def trained_max_words(self) -> int | None:
        """The `max_words` of its fine-tuning, if any. It may not have learned to end a message without that limit."""
        return self.origin.get("tuning", {}).get("max_words")

    def get_max_words(self, game: Game) -> int:
        """Return its word limit in `game`: the user's `max_words`, else `trained_max_words`, else the game's own."""
        return game.word_limit or self.trained_max_words or game.max_words

    # In fine-tuning, a message is an action: a sequence of tokens, which need not be words.

    @property
    def action_vocabulary(self) -> Vocabulary:
        """The vocabulary that the tokens of an action index."""
        return self.vocabulary

    def get_max_action_length(self, game: Game) -> int:
        """Return the maximum number of tokens of an action in `game`."""
        return self.get_max_words(game)

    def prepare_for_finetuning(self) -> Self:
        """Return this speaker as it is when its fine-tuning starts."""
        return self


def iter_agent_modules(*modules: nn.Module) -> Iterator[Agent]:
    """Yield every `Agent` among `modules` and their submodules, such as RSA's partner and proposer."""
    for module in modules:
        for submodule in module.modules():
            if isinstance(submodule, Agent):
                yield submodule


def get_agent_device(agent: nn.Module) -> torch.device:
    """Return the device of the tensors of `agent`, or the CPU if it has none."""
    return next(chain(agent.parameters(), agent.buffers()), torch.zeros(0)).device


def is_deterministic(*agents: nn.Module) -> bool:
    """Return whether all `agents`, and all agents inside them, declare `is_deterministic`."""
    return all(module.is_deterministic for module in iter_agent_modules(*agents))


def is_slow(*agents: nn.Module) -> bool:
    """Return whether any of `agents`, or any agent inside them, declares `is_slow`."""
    return any(module.is_slow for module in iter_agent_modules(*agents))


def is_limited_to_game_words(agent: nn.Module) -> bool:
    """Return whether `agent`, and all agents inside it, declare `uses_game_words`."""
    return all(module.uses_game_words for module in iter_agent_modules(agent))


def get_agent_thread_count(agents: Sequence[nn.Module], device: torch.device) -> int:
    """Return the number of worker threads for `agents` on `device`; 1 if any is not thread-safe."""
    is_thread_safe = all(module.is_thread_safe for module in iter_agent_modules(*agents))
    return get_thread_count(device) if is_thread_safe else 1


def call_listen(listener: Listener, context: Context, messages: Messages, dice: Dice) -> Tensor:
    """Call `listener.listen`. With `requires_validation`, encode `messages` for it and validate the result."""
    if not listener.requires_validation:
        return listener.listen(context, messages, dice)
    if _is_encoding_required(listener, messages):
        messages = encode_messages(messages, listener.vocabulary).messages  # type: ignore[arg-type]
    method_name = f"{type(listener).__name__}.listen"
    with annotate_user_exception(method_name):
        log_probs = listener.listen(context, messages, dice)
    expected_shape = (*messages.tokens.shape[:2], context.size)
    _validate_log_probs(method_name, log_probs, expected_shape, "round, message, candidate")
    if not (log_probs.logsumexp(-1).abs() < _LOG_PROB_TOLERANCE).all():
        raise InputError(
            f"{method_name} must return log probabilities, and these do not sum to 1: end with log_softmax(-1)"
        )
    return log_probs.float()


def call_score(
    speaker: Speaker, context: Context, target: Tensor, messages: Messages, max_words: int | None = None
) -> Tensor:
    """Call `speaker.score`. With `requires_validation`, encode `messages` for it and validate the result."""
    if not speaker.requires_validation:
        return speaker.score(context, target, messages, max_words)
    if not _is_encoding_required(speaker, messages):
        return _call_and_validate_score(speaker, context, target, messages, max_words)
    encoded = encode_messages(messages, speaker.vocabulary)
    # A message of only unknown words has no token, and carries no information about the target. Token 1 is scored as a
    # placeholder, because many networks cannot score an empty message.
    is_unknown = (encoded.messages.lengths == 0) & (messages.lengths > 0)
    tokens = encoded.messages.tokens.clone()
    tokens[..., 0] += is_unknown
    log_probs = _call_and_validate_score(speaker, context, target, replace(encoded.messages, tokens=tokens), max_words)
    return log_probs.masked_fill(is_unknown, 0.0) - encoded.oov_penalties


def _is_encoding_required(agent: Agent, messages: Messages) -> bool:
    """Return whether `agent` declares a vocabulary that differs from the one that `messages` index."""
    vocabulary = getattr(agent, "vocabulary", None)
    if agent.accepts_any_vocabulary or not isinstance(vocabulary, Vocabulary):
        return False
    return messages.vocabulary.words != vocabulary.words


def _call_and_validate_score(
    speaker: Speaker, context: Context, target: Tensor, messages: Messages, max_words: int | None
) -> Tensor:
    """Call `speaker.score`, and validate its result."""
    method_name = f"{type(speaker).__name__}.score"
    optional_arguments = [max_words] if max_words else []  # the user's method need not have this parameter
    with annotate_user_exception(method_name):
        log_probs = speaker.score(context, target, messages, *optional_arguments)
    _validate_log_probs(method_name, log_probs, messages.tokens.shape[:2], "round, message")
    return log_probs.float()


def call_speak(speaker: Speaker, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
    """Call `speaker.speak`. With `requires_validation`, validate the shape and the tokens of its messages."""
    if not speaker.requires_validation:
        return speaker.speak(context, target, decoding, dice)
    method_name = f"{type(speaker).__name__}.speak"
    with annotate_user_exception(method_name):
        messages = speaker.speak(context, target, decoding, dice)
    if not isinstance(messages, Messages) or messages.tokens.shape[:-1] != (len(context), decoding.count):
        raise InputError(f"{method_name} must return Messages whose tokens are [round, decoding.count, word]")
    tokens = messages.tokens
    max_token = len(messages.vocabulary) - 1
    if tokens.dtype != torch.long or tokens.min() < 0 or tokens.max() > max_token:
        raise InputError(f"{method_name} must return int64 tokens from 0 to {max_token}, the indices of its vocabulary")
    if ((tokens[..., :-1] == PAD_TOKEN_ID) & (tokens[..., 1:] != PAD_TOKEN_ID)).any():
        raise InputError(f"{method_name} returned a word after token 0, which ends a message")
    return messages


def _validate_log_probs(method_name: str, result: Any, expected_shape: Sequence[int], axis_names: str) -> None:
    """Raise `InputError` unless `result` is a float tensor of `expected_shape` with no NaN and no positive value."""
    if not isinstance(result, Tensor) or not result.is_floating_point() or result.shape != tuple(expected_shape):
        actual = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        raise InputError(
            f"{method_name} must return a tensor of floats [{axis_names}], here {list(expected_shape)}; "
            f"it returned {actual}"
        )
    if result.isnan().any():
        raise InputError(f"{method_name} returned NaN")
    if (result > _LOG_PROB_TOLERANCE).any():
        raise InputError(
            f"{method_name} must return log probabilities, which are never above 0: not probabilities or logits"
        )
