"""The batched core of every environment: it exposes a game's rounds as NumPy observations, actions and rewards."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from refgame.agents import Listener, load_listener, load_speaker
from refgame.agents.base import is_deterministic
from refgame.agents.nn.embeddings import remap_tokens
from refgame.agents.nn.feature_networks import require_features
from refgame.agents.rollout import RoundBatch, compute_batch_size
from refgame.agents.simple import HumanListener, HumanSpeaker
from refgame.agents.tokenization import UNKNOWN_WORD
from refgame.games import Dice, Game, InputError, Messages, Outcome, Vocabulary, load_corpus
from refgame.games.channel import ChannelNoise, retokenize_messages
from refgame.games.kit import SPLITS
from refgame.games.messages import PAD_TOKEN_ID
from refgame.games.records import Record, build_round_columns
from refgame.games.sampler import RoundSampler
from refgame.utils.config import reject_unused_setting
from refgame.utils.devices import resolve_device
from refgame.utils.errors import require_choice, require_range
from refgame.utils.json_lines import iter_records

from .arguments import compute_max_message_length, load_game_split, resolve_vocabulary

TRAINING_STREAM_LABEL = "practice"  # forks the random streams of training from those of evaluation
_MAX_PREFETCHED_ROUNDS = 256  # sampling this many rounds takes little longer than sampling one
_EXAMPLE_ROUND_COUNT = 64

# The received tokens `[round, word]`, the received texts `[round]`, and the texts before channel noise `[round]`.
MessageArrays = tuple[np.ndarray, ...]


class RoundRequest(NamedTuple):
    """The value of `options["deal"]` in `reset`, which selects the rounds of the next step and who scores them."""

    seed: int
    rounds: range  # episode indices of `seed`
    copies: int = 1  # the number of consecutive sub-environments that play each round
    listeners: Sequence[Listener] = ()  # replace the partner listeners in these rounds
    reward_type: str | None = None  # replaces the environment's `reward` in these rounds

    def make_dice(self, device: torch.device) -> Dice:
        """Return one random stream per requested round on `device`, distinct from the streams of evaluation."""
        return Dice.for_episodes(self.seed, self.rounds, device).fork(TRAINING_STREAM_LABEL)


class RoundState(NamedTuple):
    """The current rounds of a batched environment, including what the observation of its role omits."""

    request: RoundRequest | None  # None if the environment selected the rounds
    round_batch: RoundBatch  # one row per round, which `request.copies` sub-environments share
    message_tokens: np.ndarray  # [env, word], as the listener receives them
    outcomes: list[Outcome]  # one per listener, each with one row per sub-environment; empty before the step


class BatchedEnvCore:
    """The state of a batch of sub-environments, each with one current round.

    Args:
        game: anything that `load_game` accepts.
        speaker: the partner agent that speaks; None if the caller speaks.
        listener: the partner agent that listens; None if the caller listens. With a list of listeners, the reward is
            the mean of their rewards, and `info` describes the first.
        word_cost: subtracted from the reward for each word of the message.
        reward: `success`; with a partner listener also `expected` or `likelihood`.
        noise: the probability that the channel replaces a word.
        decoding: `best` or `sample`, for the partner speaker.
        vocabulary: the words of the tokens; by default the speaker's words, or else those of S0.
        length: the number of tokens in a message array; by default enough for the longest possible message.
        split: the split of the game's candidates, or of the corpus if `speaker` is `human`; by default `train`.
        stream: environments with the same seed and different streams play different rounds.
        device: where the rounds are sampled and the partners run.
        requires_features: if False, a game without features is accepted, and `candidates` is then empty.
        settings: passed to `load_game`.
    """

    def __init__(
        self,
        game: Any,
        speaker: Any = None,
        listener: Any = None,
        *,
        word_cost: float = 0.0,
        reward: str = "success",
        noise: float = 0.0,
        decoding: str = "best",
        vocabulary: list[str] | Vocabulary | None = None,
        length: int | None = None,
        split: str | None = None,
        stream: int = 0,
        device: str = "cpu",
        requires_features: bool = True,
        **settings: Any,
    ) -> None:
        require_choice("decoding", decoding, ["best", "sample"])
        require_choice("split", split or "train", SPLITS)
        require_choice("reward", reward, ["success", "expected", "likelihood"] if listener else ["success"])
        require_range("word_cost", word_cost, 0)
        require_range("noise", noise, 0, 1)
        self.word_cost = word_cost
        self.reward_type = reward
        self.should_sample = decoding == "sample"
        self.stream = stream

        listener_specs = _to_list(listener)
        self.game = load_game_split(game, [speaker, *listener_specs], split, settings)
        self.device = resolve_device(device)
        if not isinstance(game, Game):
            self.game.device = self.device
        self.speaker = None if speaker is None else load_speaker(speaker, self.game).to(self.device)
        self.listeners = [load_listener(spec, self.game).to(self.device) for spec in listener_specs]
        if any(isinstance(agent, HumanListener) for agent in self.listeners):
            raise InputError("partner=human is for role=listener only: a corpus has no choices for new messages")

        corpus = load_corpus(self.game)[split or "train"] if isinstance(self.speaker, HumanSpeaker) else None
        if corpus and "context_size" in settings:
            reject_unused_setting("context_size", "on the corpus's rounds")
        self.round_sampler = RoundSampler(self.game, corpus)
        self.vocabulary = resolve_vocabulary(vocabulary, self.game, self.speaker, self.listeners)
        recorded_rounds = self.round_sampler.recorded_rounds
        self.max_message_length = length or compute_max_message_length(self.game, self.speaker, recorded_rounds)
        self.noise = ChannelNoise(noise, self.vocabulary) if noise else None
        # Prefetched messages would be stale if the speaker changed. One that is loaded by name cannot change, because
        # no caller holds a reference to it.
        is_loaded_by_name = isinstance(speaker, str)
        self._can_prefetch_messages = is_loaded_by_name and (self.speaker is None or is_deterministic(self.speaker))

        example_seeds = torch.zeros(_EXAMPLE_ROUND_COUNT, dtype=torch.long)
        example_batch = self._sample_round_batch(example_seeds, torch.arange(_EXAMPLE_ROUND_COUNT))
        self._example_context = example_batch.rounds.context  # determines the shapes of the spaces
        if requires_features:
            require_features(self._example_context.features.shape[-1])
        self._chunk_size = self._compute_chunk_size()

    @property
    def words(self) -> list[str]:
        """The text of each token. Token 0 is padding; the last is the unknown word, which is never a valid action."""
        return [*self.vocabulary.words, UNKNOWN_WORD]

    @property
    def envs_per_round(self) -> int:
        """The number of consecutive sub-environments that play each round of `round_batch`."""
        return self.round_request.copies if self.round_request else 1

    def get_observation_space(self, role: str) -> spaces.Dict:
        """Return the observation space of one sub-environment for `role`."""
        candidate_space = spaces.Box(*self.game.feature_range, self._example_context.features.shape[1:])
        if role == "speaker":
            return spaces.Dict(candidates=candidate_space, target=spaces.Discrete(self._example_context.size))
        message_space = spaces.MultiDiscrete([len(self.words)] * self.max_message_length)
        return spaces.Dict(candidates=candidate_space, message=message_space)

    def get_action_space(self, role: str) -> spaces.Space:
        """Return the action space of one sub-environment for `role`."""
        if role == "speaker":
            return spaces.MultiDiscrete([len(self.vocabulary)] * self.max_message_length)
        return spaces.Discrete(self._example_context.size)

    def seed_all_envs(self, seed: int, num_envs: int) -> None:
        """Distribute the episodes of `seed` round-robin over `num_envs` sub-environments."""
        self._seeds = torch.full([num_envs], seed)
        self._episode_strides = torch.full([num_envs], num_envs)
        self._episode_indices = torch.arange(-num_envs, 0)  # a reset adds the stride before it samples
        self._full_reset_count = 0
        self._prefetch_queue: deque[tuple[RoundBatch, MessageArrays | None]] = deque()

    def seed_single_env(self, env_index: int, seed: int) -> None:
        """Make the sub-environment at `env_index` play every episode of `seed`, in order."""
        self._seeds[env_index] = seed
        self._episode_strides[env_index] = 1
        self._episode_indices[env_index] = -1
        self._prefetch_queue.clear()

    def start_episodes(self, env_mask: np.ndarray | None = None) -> None:
        """Start the next episode where `env_mask [env]` is True (by default everywhere); a partner speaker speaks."""
        if env_mask is None or env_mask.all():
            self._start_all_episodes()
        else:
            self._start_masked_episodes(env_mask)
        self.outcomes: list[Outcome] = []  # one per listener, once the round has been played
        self.round_request: RoundRequest | None = None

    def start_requested_rounds(self, request: RoundRequest, num_envs: int) -> None:
        """Start the rounds of `request`, whose copies must fill exactly `num_envs` sub-environments."""
        round_count = len(request.rounds)
        if round_count * request.copies != num_envs:
            raise InputError(f"{request.copies} copies of {round_count} rounds do not fill {num_envs} environments")
        dice = request.make_dice(self.device)
        self.round_batch = RoundBatch(self.game, self.round_sampler.sample_rounds(dice), dice, self.noise)
        self.message_tokens, self.message_texts, _ = self._generate_partner_messages(self.round_batch, request.copies)
        self.outcomes = []
        self.round_request = request

    def get_observation(self, role: str) -> dict[str, np.ndarray]:
        """Return the batched observation of `role`.

        It has `candidates [env, candidate, feature]`, and the speaker's `target [env]` or the listener's
        `message [env, word]`.
        """
        rounds = self.round_batch.speaker_view if role == "speaker" else self.round_batch.rounds
        candidates = _to_numpy(rounds.context.features, self.envs_per_round)
        if role == "speaker":
            return {"candidates": candidates, "target": _to_numpy(rounds.target, self.envs_per_round)}
        return {"candidates": candidates, "message": self.message_tokens.copy()}

    def step_speaker(self, tokens: np.ndarray) -> None:
        """Send the caller's `tokens [env, word]` and run the partner listeners. Padding ends a message."""
        tokens = _validate_actions(tokens, self.message_tokens.shape, len(self.vocabulary), "a message")
        before_padding_mask = (tokens != PAD_TOKEN_ID).cumprod(-1)
        sent_messages = self._to_messages(tokens * before_padding_mask)
        sent_messages = sent_messages.rearrange_batch("(r m) 1 -> r m", m=self.envs_per_round)  # [round, copy]
        received_messages = self.round_batch.transmit_messages(sent_messages)
        self.message_tokens = _to_numpy(received_messages.tokens.flatten(0, 1))
        received_messages = retokenize_messages(self.game, received_messages.trim_padding())
        self.message_texts = np.array(received_messages.texts(), dtype=object)

        self.outcomes = []
        env_rounds = self._expand_rounds_to_envs().rounds
        requested_listeners = self.round_request.listeners if self.round_request else ()
        for listener in requested_listeners or self.listeners:
            chunk_outcomes = [
                self.round_batch[rows].run_listener(listener, received_messages[rows])
                for rows in self._get_chunk_slices(len(self.round_batch))
            ]
            log_probs = torch.cat([outcome.log_probs for outcome in chunk_outcomes])  # [env, candidate]
            choices = torch.cat([outcome.choice for outcome in chunk_outcomes])  # [env]
            env_messages = received_messages.rearrange_batch("r m -> (r m) 1")
            self.outcomes.append(Outcome(env_rounds, env_messages, log_probs, choices))

    def step_listener(self, choices: np.ndarray) -> None:
        """Record the caller's `choices [env]`, which are candidate indices, as the outcome of the current rounds."""
        choices = _validate_actions(choices, self.message_tokens.shape[:1], self._example_context.size, "a choice")
        env_batch = self._expand_rounds_to_envs()
        messages = self._to_messages(self.message_tokens)
        self.outcomes = [env_batch.build_outcome(messages, torch.from_numpy(choices).to(self.device))]

    def compute_rewards_and_info(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the rewards `[env]` and the info arrays `[env]`, whose indices are in the listener's order."""
        first_outcome = self.outcomes[0]
        rounds = first_outcome.rounds
        requested_reward_type = self.round_request.reward_type if self.round_request else None
        reward_type = requested_reward_type or self.reward_type
        listener_rewards = [outcome.compute_reward(self.word_cost, reward_type).double() for outcome in self.outcomes]
        rewards = _to_numpy(torch.stack(listener_rewards).mean(0))
        info = {
            "success": _to_numpy(first_outcome.success),
            "target": _to_numpy(rounds.target),
            "choice": _to_numpy(first_outcome.choice),
            "condition": np.array(rounds.conditions, dtype=object)[_to_numpy(rounds.condition)],
            "message": self.message_texts.copy(),
        }
        return rewards, info

    def advance_round(self, active_mask: np.ndarray) -> np.ndarray:
        """Finish the round where `active_mask [env]` is True, and return the mask of the episodes that terminated.

        An episode of this class is a single round. In a subclass, an episode that continues starts its next round.
        """
        return active_mask.copy()

    def get_episode_records(self) -> list[Record]:
        """Return a record of each sub-environment's current round. `choice` is None until the listener has acted."""
        choices = self.outcomes[0].choice.tolist() if self.outcomes else [None] * len(self.message_texts)
        round_columns = build_round_columns(self.game, self._expand_rounds_to_envs().rounds)
        return list(iter_records(round_columns | {"choice": choices, "message": self.message_texts}))

    def _start_all_episodes(self) -> None:
        if not self._prefetch_queue:
            self._prefetch_rounds()
        self._episode_indices = self._episode_indices + self._episode_strides
        self._full_reset_count += 1
        self.round_batch, prefetched_messages = self._prefetch_queue.popleft()
        messages = prefetched_messages or self._generate_partner_messages(self.round_batch)
        self.message_tokens, self.message_texts, _ = messages

    def _start_masked_episodes(self, env_mask: np.ndarray) -> None:
        """Start the next episode where `env_mask` is True. The other sub-environments resample their current round."""
        self._prefetch_queue.clear()
        mask_tensor = torch.from_numpy(env_mask)
        self._episode_indices += self._episode_strides * mask_tensor
        self.round_batch = self._sample_round_batch(self._seeds, self._episode_indices)
        self.message_tokens = self.message_tokens.copy()
        self.message_texts = self.message_texts.copy()
        if env_mask.any():
            tokens, texts, _ = self._generate_partner_messages(self.round_batch[mask_tensor.to(self.device)])
            self.message_tokens[env_mask] = tokens
            self.message_texts[env_mask] = texts

    def _prefetch_rounds(self) -> None:
        """Append the rounds of up to `_full_reset_count` later full resets to `_prefetch_queue`."""
        num_envs = len(self._seeds)
        reset_count = max(1, min(self._full_reset_count, _MAX_PREFETCHED_ROUNDS // num_envs))
        offsets = self._episode_strides * torch.arange(1, reset_count + 1)[:, None]  # [reset, env]
        episode_indices = (self._episode_indices + offsets).flatten()
        round_batch = self._sample_round_batch(self._seeds.repeat(reset_count), episode_indices)
        messages = self._generate_partner_messages(round_batch) if self._can_prefetch_messages else None
        for start in range(0, len(round_batch), num_envs):
            rows = slice(start, start + num_envs)
            reset_messages = tuple(array[rows] for array in messages) if messages else None
            self._prefetch_queue.append((round_batch[rows], reset_messages))

    def _sample_round_batch(self, seeds: Tensor, episode_indices: Tensor) -> RoundBatch:
        dice = Dice.for_episodes(seeds, episode_indices, self.device).fork(f"environment {self.stream}")
        return RoundBatch(self.game, self.round_sampler.sample_rounds(dice), dice, self.noise)

    def _generate_partner_messages(self, round_batch: RoundBatch, message_count: int = 1) -> MessageArrays:
        """Return `message_count` consecutive messages per round of `round_batch`; empty ones if the caller speaks."""
        shape = (len(round_batch), message_count)
        tokens = np.zeros((*shape, self.max_message_length), np.int64)
        received_texts = np.full(shape, "", object)
        sent_texts = received_texts.copy() if self.noise else received_texts
        if self.speaker:
            for rows in self._get_chunk_slices(len(round_batch)):
                chunk = round_batch[rows]
                sent_messages = chunk.run_speaker(self.speaker, self.should_sample, message_count)
                received_messages = chunk.transmit_messages(sent_messages)
                chunk_tokens = remap_tokens(received_messages.trim_padding(), self.vocabulary)  # [round, message, word]
                word_count = chunk_tokens.shape[-1]
                if word_count > self.max_message_length:
                    raise InputError(
                        f"the partner's message has {word_count} words, and the observation holds "
                        f"{self.max_message_length}: set max_words to truncate messages"
                    )
                tokens[rows, :, :word_count] = chunk_tokens.cpu()
                received_texts[rows] = np.array(received_messages.texts(), object).reshape(chunk_tokens.shape[:2])
                if self.noise:
                    sent_texts[rows] = np.array(sent_messages.texts(), object).reshape(chunk_tokens.shape[:2])
        return tokens.reshape(-1, self.max_message_length), received_texts.flatten(), sent_texts.flatten()

    def _expand_rounds_to_envs(self) -> RoundBatch:
        """Return `round_batch` with one row per sub-environment, by repeating each round `envs_per_round` times."""
        if self.envs_per_round == 1:
            return self.round_batch
        env_indices = torch.arange(len(self.message_tokens), device=self.device)
        return self.round_batch[env_indices // self.envs_per_round]

    def _to_messages(self, tokens: np.ndarray) -> Messages:
        """Convert `tokens [env, word]` to messages of shape `[env, 1]`."""
        return Messages(torch.from_numpy(tokens)[:, None].to(self.device), self.vocabulary)

    def _compute_chunk_size(self) -> int:
        """Return the number of rounds that the partners can process in one call with bounded memory."""
        partners = [agent for agent in (self.speaker, *self.listeners) if agent]
        if not partners:
            return _MAX_PREFETCHED_ROUNDS
        return compute_batch_size(partners, self._example_context, self.device)

    def _get_chunk_slices(self, round_count: int) -> list[slice]:
        return [slice(start, start + self._chunk_size) for start in range(0, round_count, self._chunk_size)]


def _to_list(agent_specs: Any) -> list[Any]:
    """Convert None, a single agent or a sequence of agents to a list."""
    if isinstance(agent_specs, list | tuple):
        return list(agent_specs)
    return [] if agent_specs is None else [agent_specs]


def _to_numpy(tensor: Tensor, repeat_count: int = 1) -> np.ndarray:
    """Copy `tensor` to an array in which each row occurs `repeat_count` times consecutively."""
    return tensor.cpu().numpy().repeat(repeat_count, 0)


def _validate_actions(actions: Any, shape: tuple[int, ...], value_count: int, action_name: str) -> np.ndarray:
    """Return `actions` as int64. Raise `InputError` unless they have `shape` and are in `range(value_count)`."""
    actions = np.asarray(actions)
    if actions.shape != shape or actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= value_count:
        raise InputError(
            f"{action_name} must be integers from 0 to {value_count - 1} of shape {shape[1:]} for each round"
        )
    return actions.astype(np.int64)


def get_first_row(batch: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the first sub-environment's value of each array in `batch`."""
    return {name: column[0] for name, column in batch.items()}


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed for `Dice` from `rng`."""
    return int(rng.integers(2**62))
