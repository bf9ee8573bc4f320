"""Rollout collection: the agents that are being trained act in the batched Gymnasium environment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from torch import Tensor, nn

from refgame.agents import Decoding, HuggingFaceSpeaker, Listener, Speaker
from refgame.agents.adapters import use_response_cache
from refgame.agents.base import call_listen, call_score, call_speak
from refgame.agents.nn.decoder import LSTMSpeaker
from refgame.envs import SeatVectorEnv
from refgame.envs.core import RoundRequest, RoundState
from refgame.games import Context, Dice, InputError, Messages
from refgame.games.channel import retokenize_messages
from refgame.games.rounds import compute_reward_from_log_prob, gather_rows
from refgame.utils.subclassing import has_overrides

from .batch import ListenerRollout, RoleView, RolloutBatch, SpeakerRollout, concatenate_batches
from .finetune_setup import FinetuneSetup
from .rewards import RewardFunctionWrapper, compute_target_log_prob


def make_training_env(setup: FinetuneSetup, context_count: int, device: torch.device) -> SeatVectorEnv:
    """Create the environment for `setup` on `device`, with one sub-environment per sample of `context_count` contexts.

    With `learn=both` it is the speaker's environment, and the listener is one of its partners.
    """
    settings = setup.settings
    env_kwargs: dict[str, Any] = {
        "num_envs": context_count * settings.samples,
        "game": setup.game,
        "noise": settings.noise,
        "device": device,
        "requires_features": not setup.has_language_model_learner,
    }
    if settings.learn == "listener":
        return SeatVectorEnv(role="listener", partner=setup.speaker, decoding="sample", **env_kwargs)
    return SeatVectorEnv(
        role="speaker",
        partner=list(setup.partners) or setup.listener,
        vocabulary=setup.speaker.action_vocabulary,
        length=setup.speaker.get_max_action_length(setup.game),
        **env_kwargs,
    )


class RolloutCollector:
    """Collects `settings.samples` episodes per context, and requests the contexts from the environment by index.

    Args:
        setup: the game, the settings and the fixed partners.
        env: a `SeatVectorEnv`, or a `SyncVectorEnv` with one `SeatEnv` per sample. Either may have wrappers.
        on_step: called after each step with the batched observations, actions, rewards and infos.
    """

    def __init__(self, setup: FinetuneSetup, env: VectorEnv, on_step: Callable[..., None] | None = None) -> None:
        self.finetune_setup = setup
        self.settings = setup.settings
        self.on_step = on_step
        self.base_envs = _get_base_envs(env)
        self.env = RewardFunctionWrapper(env, setup.reward_function, self.base_envs) if setup.reward_function else env
        self.device = self.base_envs[0].device
        self.response_cache: dict[tuple, Any] = {}  # of the partners that are wrapped in an `AgentAdapter`
        self._validate_env()

    @torch.no_grad()
    def collect_rollouts(self, speaker: Any, listener: Any, context_indices: range) -> RolloutBatch:
        """Play the contexts at `context_indices`. `speaker` or `listener` is None if that role is not trained."""
        settings = self.settings
        contexts_per_step = self.env.num_envs // settings.samples
        envs_per_round = settings.samples // len(self.base_envs)
        reward_type = settings.reward if settings.is_env_reward_sufficient else "success"
        step_batches = []
        with use_response_cache(self.finetune_setup.partners, self.response_cache):
            for start in range(context_indices.start, context_indices.stop, contexts_per_step):
                rounds = range(start, start + contexts_per_step)
                request = RoundRequest(settings.seed, rounds, envs_per_round, reward_type=reward_type)
                if settings.learn == "listener":
                    step_batches.append(self._collect_listener_step(listener, request))
                else:
                    step_batches.append(self._collect_speaker_step(speaker, listener, request))
        # The last step fills the environment, so it may play more contexts than were requested.
        return concatenate_batches(step_batches)[: len(context_indices)]

    def _collect_speaker_step(self, speaker: Speaker, listener: Listener, request: RoundRequest) -> RolloutBatch:
        """Play the rounds of `request` in the speaker's environment, with messages sampled from `speaker`.

        With `learn=both`, `listener` receives them in addition to the partners.
        """
        setup = self.finetune_setup
        settings = self.settings
        trained_listeners = [listener] if settings.learn == "both" else []
        request = request._replace(listeners=[*map(_SamplingListener, trained_listeners), *setup.partners])
        observation, _, states = self._reset_env(request)
        dice = request.make_dice(self.device)
        context = self._build_context(observation, states[0].round_batch.speaker_view.context)
        if settings.blur:
            context = self._blur_context(context, dice.fork("blur"))
        target = self._group_by_context(observation["target"])[:, 0].long()
        decoding = Decoding(setup.max_words, sample=True, count=settings.samples)
        messages, log_prob = _sample_messages(speaker, context, target, decoding, dice.fork("speaker"))
        padding_length = states[0].message_tokens.shape[-1] - messages.tokens.shape[-1]
        tokens = nn.functional.pad(messages.tokens, (0, padding_length))  # [context, sample, word]

        batch, states = self._step_env(observation, tokens)
        reference_log_prob = log_prob
        if settings.pretrained:
            reference_log_prob = call_score(setup.speaker, context, target, messages, setup.max_words)
        batch.speaker = SpeakerRollout(
            view=RoleView.from_context(context, target),
            tokens=tokens,
            word_counts=retokenize_messages(setup.game, messages).lengths,
            log_prob=log_prob,
            reference_log_prob=reference_log_prob,
            task_reward=batch.success,
            word_cost=batch.success.new_zeros(len(context)),
            reward=torch.zeros_like(log_prob),
            advantage=torch.zeros_like(log_prob),
        )
        if settings.is_env_reward_sufficient:
            return batch

        [state] = states
        batch.listener = self._build_listener_rollout(state)
        if settings.reward == "naming" or settings.impatient:
            target_log_probs = self._recompute_target_log_probs(state, [*trained_listeners, *setup.partners])
            batch.target_prob = target_log_probs.exp().mean(0)
        else:
            target_log_probs = self._get_target_log_probs(state)
        if settings.reward != "success":
            batch.speaker.task_reward = compute_reward_from_log_prob(target_log_probs, settings.reward).mean(0)
        return batch

    def _build_listener_rollout(self, state: RoundState) -> ListenerRollout:
        """Return the inputs and outputs of the first listener in `state`, the speaker's environment after a step."""
        rounds = state.round_batch.rounds
        log_probs = self._group_by_context(state.outcomes[0].log_probs)
        return ListenerRollout(
            view=RoleView.from_context(rounds.context, rounds.target),
            received_messages=self._group_by_context(state.message_tokens),
            log_probs=log_probs,
            choice=self._group_by_context(state.outcomes[0].choice),
            advantage=torch.zeros_like(log_probs),
        )

    def _get_target_log_probs(self, state: RoundState) -> Tensor:
        """Return the target's log probability `[listener, context, sample]` in the outcomes of `state`."""
        log_probs = [gather_rows(outcome.log_probs, outcome.rounds.target) for outcome in state.outcomes]
        return torch.stack([self._group_by_context(log_prob) for log_prob in log_probs])

    def _recompute_target_log_probs(self, state: RoundState, listeners: list[Listener]) -> Tensor:
        """Return `compute_target_log_prob` in `state` for each of `listeners`, as `[listener, context, sample]`."""
        setup = self.finetune_setup
        rounds = state.round_batch.rounds
        dice = state.round_batch.dice
        received_messages = Messages(self._group_by_context(state.message_tokens), setup.speaker.action_vocabulary)
        messages = retokenize_messages(setup.game, received_messages)
        log_probs = [
            compute_target_log_prob(
                listener, rounds.context, rounds.target, messages, dice, self.settings, setup.max_words
            )
            for listener in listeners
        ]
        return torch.stack(log_probs)

    def _collect_listener_step(self, listener: Listener, request: RoundRequest) -> RolloutBatch:
        """Play the rounds of `request` in the listener's environment, with choices sampled from `listener`."""
        sample_count = self.settings.samples
        observation, info, states = self._reset_env(request)
        dice = request.make_dice(self.device)
        rounds = states[0].round_batch.rounds
        context = self._build_context(observation, rounds.context)
        texts = self._get_message_texts(observation, info, states)
        messages = self.finetune_setup.game.read(texts)
        messages = messages.rearrange_batch("(r m) 1 -> r m", m=sample_count).to(self.device)
        log_probs = call_listen(listener, context, messages, dice.fork("listener"))  # [context, sample, candidate]
        choice_dice = dice.fork("choice").streams(sample_count)
        choices = choice_dice.sample_categorical(log_probs.flatten(0, 1)).view(-1, sample_count)

        batch, _ = self._step_env(observation, choices)
        batch.listener = ListenerRollout(
            view=RoleView.from_context(context, rounds.target),
            received_messages=texts.reshape(-1, sample_count),
            log_probs=log_probs,
            choice=choices,
            advantage=torch.zeros_like(log_probs),
        )
        return batch

    def _get_message_texts(self, observation: Any, info: dict[str, Any], states: list[RoundState]) -> np.ndarray:
        """Return the listener's messages `[env]` as strings.

        They come from `info`, whose texts keep out-of-vocabulary words. A message whose tokens differ from those in
        `states`, because a wrapper has changed them, is decoded from `observation` instead.
        """
        texts = info["message"].copy()
        words = self.base_envs[0].words
        separator = self.finetune_setup.game.separator
        original_tokens = np.vstack([state.message_tokens for state in states])
        is_modified = (observation["message"] != original_tokens).any(1)
        for row in np.flatnonzero(is_modified):
            texts[row] = separator.join(words[token] for token in observation["message"][row] if token)
        return texts

    def _reset_env(self, request: RoundRequest) -> tuple[Any, dict[str, Any], list[RoundState]]:
        """Start the rounds of `request`, and return the observation, the info and the state of each base environment.

        Raise `InputError` unless the wrappers preserved the request and the observation's type.
        """
        observation, info = self.env.reset(options={"deal": request})
        states = [env.get_round_state() for env in self.base_envs]
        if any(state.request != request for state in states):
            raise InputError("a wrapper must pass reset's options on: options['deal'] selects the rounds to play")
        if not isinstance(observation, dict):
            raise InputError(
                f"a wrapper must keep the observation a dictionary; reset returned a {type(observation).__name__}"
            )
        return observation, info, states

    def _step_env(self, observation: Any, actions: Tensor) -> tuple[RolloutBatch, list[RoundState]]:
        """Step with `actions [context, sample, ...]`. Return the rewards, and the state of each base environment."""
        env_actions = actions.flatten(0, 1).cpu().numpy()
        _, env_rewards, _, _, info = self.env.step(env_actions)
        if not np.isfinite(env_rewards).all():
            raise InputError("a reward is not a finite number: check reward_function and the environment's wrappers")
        if self.on_step:
            self.on_step(observation, env_actions, env_rewards, info)
        states = [env.get_round_state() for env in self.base_envs]
        batch = RolloutBatch(
            env_reward=self._group_by_context(env_rewards).float(),
            success=self._compute_mean_listener_reward(states, "success"),
            target_prob=self._compute_mean_listener_reward(states, "expected"),
        )
        return batch, states

    def _compute_mean_listener_reward(self, states: list[RoundState], reward_type: str) -> Tensor:
        """Return the reward `[context, sample]` of `reward_type` in `states`, averaged over the listeners."""
        mean_rewards = []
        for state in states:
            listener_rewards = [outcome.compute_reward(reward_type=reward_type) for outcome in state.outcomes]
            mean_rewards.append(torch.stack(listener_rewards).mean(0))
        return self._group_by_context(torch.cat(mean_rewards)).float()

    def _build_context(self, observation: Any, env_context: Context) -> Context:
        """Return `env_context` with the features in `observation`, which a wrapper may have changed."""
        features = self._group_by_context(observation["candidates"])[:, 0].float().contiguous()
        return replace(env_context, features=features)

    def _blur_context(self, context: Context, dice: Dice) -> Context:
        """Interpolate each candidate of `context` towards a random candidate, by a weight of up to `settings.blur`.

        This is data augmentation: a pretrained speaker has memorized its training candidates, but not their mixtures.
        """
        random_features = self.finetune_setup.game.deal(dice).context.features
        mixing_weights = self.settings.blur * dice.uniform(context.size, 1)  # [context, candidate, 1]
        features = context.features.lerp(random_features, mixing_weights)
        if context.ids is None:
            return Context(features)
        # No two mixtures are equal, so each gets a unique id, with the name of its original candidate.
        names = [context.names[index] for index in context.ids.flatten().tolist()]
        ids = torch.arange(len(names), device=self.device).view_as(context.ids)
        return Context(features, ids, names)

    def _group_by_context(self, column: np.ndarray | Tensor) -> Tensor:
        """Reshape `column [env, ...]` to a tensor `[context, sample, ...]`."""
        return torch.as_tensor(column, device=self.device).unflatten(0, (-1, self.settings.samples))

    def _validate_env(self) -> None:
        """Raise `InputError` if the environment is incompatible with the settings or with the speaker."""
        setup = self.finetune_setup
        settings = self.settings
        if self.env.num_envs % settings.samples:
            raise InputError(f"num_envs={self.env.num_envs} must be a multiple of samples={settings.samples}")
        if self.env.unwrapped.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP:
            raise InputError("autoreset_mode=SameStep is not supported, as training resets the environment: omit it")
        if settings.learn == "listener":
            return
        if isinstance(self.env.unwrapped, SyncVectorEnv) and not settings.is_env_reward_sufficient:
            raise InputError("learn=both, gumbel and naming need the batched environment: use make_vec, not make")
        if self.base_envs[0].words[:-1] != setup.speaker.action_vocabulary.words:  # the last is the unknown word
            raise InputError("the environment's vocabulary is not the speaker's: create it with vocabulary=")
        max_message_length = self.base_envs[0].max_message_length
        if max_message_length < setup.speaker.get_max_action_length(setup.game):
            raise InputError(
                f"the environment's messages are limited to {max_message_length} words, fewer than the "
                f"speaker's: create it with max_words={setup.max_words}"
            )


class _SamplingListener(Listener, trusted=True):
    """Wraps a listener that is being trained, so that its choice is sampled instead of being the argmax."""

    def __init__(self, learner: Listener) -> None:
        super().__init__()
        self.learner = learner

    def compute_choice_scores(self, context: Context, messages: Messages, dice: Dice) -> tuple[Tensor, Tensor]:
        """Return log probabilities `[round, message, candidate]`, and scores whose argmax is a sample (Gumbel-max)."""
        log_probs = call_listen(self.learner, context, messages, dice)
        uniform_noise = dice.fork("choice").uniform(*log_probs.shape[1:])
        gumbel_noise = -(-uniform_noise.log()).log()
        return log_probs, log_probs + gumbel_noise


def _get_base_envs(env: VectorEnv) -> list[SeatVectorEnv]:
    """Return the `SeatVectorEnv` under the wrappers of `env`, or that of each sub-environment of a `SyncVectorEnv`."""
    base_env: Any = env.unwrapped
    if not isinstance(base_env, SyncVectorEnv):
        return [base_env]
    sub_envs: list[Any] = [sub_env.unwrapped for sub_env in base_env.envs]
    return [sub_env.vector_env for sub_env in sub_envs]


def _sample_messages(
    speaker: Speaker, context: Context, target: Tensor, decoding: Decoding, dice: Dice
) -> tuple[Messages, Tensor]:
    """Return messages `[context, sample]` from `speaker`, and their log probabilities."""
    if isinstance(speaker, HuggingFaceSpeaker) or (
        isinstance(speaker, LSTMSpeaker) and not has_overrides(type(speaker), LSTMSpeaker, ("speak", "score"))
    ):
        return speaker.speak_and_score(context, target, decoding, dice)
    messages = call_speak(speaker, context, target, decoding, dice).trim_padding()
    if messages.vocabulary.words != speaker.vocabulary.words or messages.tokens.shape[-1] > decoding.max_words:
        raise InputError(
            f"to be trained, {type(speaker).__name__} must return messages in its vocabulary, "
            f"of at most decoding.max_words={decoding.max_words} words"
        )
    return messages, call_score(speaker, context, target, messages, decoding.max_words)
