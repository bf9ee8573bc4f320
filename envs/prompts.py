"""A game as prompts with a reward function, for other libraries that train or evaluate language models."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from refgame.agents import load_listener, load_speaker
from refgame.agents.adapters import build_sent_messages
from refgame.agents.base import get_agent_device
from refgame.agents.llm.answers import parse_speaker_message
from refgame.agents.llm.choices import parse_listener_choice
from refgame.agents.llm.prompts import (
    ContentPart,
    build_default_prompt,
    encode_image,
    load_user_prompt,
    render_candidate,
    render_prompt,
)
from refgame.agents.rollout import RoundBatch, compute_batch_size
from refgame.games import Dice, InputError, Rounds, load_corpus, load_game
from refgame.games.sampler import RoundSampler
from refgame.utils.errors import require_choice, require_range

from .arguments import load_game_split
from .core import TRAINING_STREAM_LABEL

type Completion = str | Sequence[dict[str, Any]]  # a text, or chat messages of which the last is the answer


class PromptedGame:
    """One role of a game, as prompts and the rewards of their completions. An episode's index identifies its round.

    The prompts are those of `chat:MODEL`, and the completions are read as its answers are.

    Args:
        game: anything that `load_game` accepts.
        role: the language model's role, `speaker` or `listener`.
        partner: the agent that plays the other role; by default `l0` or `s0`. `human` speaks the corpus's messages.
        is_training: if True, the rounds are those of `task=finetune`: from the train split, and from other random
            streams than any evaluation. If False, they are the rounds that `play` samples with `seed`.
        seed: selects the rounds.
        reward: `success`, or for a speaker also `expected` or `likelihood`.
        word_cost: subtracted from a speaker's reward for each word.
        prompt, as_pictures: as the `chat.` settings of these names.
        settings: passed to `load_game`.

    >>> game = PromptedGame("objects", "speaker")
    >>> [row] = game.get_prompts([0])
    >>> game.score_completions([row["target"]], [row["episode"]])
    [1.0]
    """

    def __init__(
        self,
        game: Any,
        role: str = "speaker",
        partner: Any = None,
        *,
        is_training: bool = False,
        seed: int = 0,
        reward: str = "success",
        word_cost: float = 0.0,
        prompt: str | None = None,
        as_pictures: bool | None = None,
        **settings: Any,
    ) -> None:
        require_choice("role", role, ["speaker", "listener"])
        require_choice("reward", reward, ["success", "expected", "likelihood"] if role == "speaker" else ["success"])
        require_range("word_cost", word_cost, 0)
        if word_cost and role == "listener":
            raise InputError("word_cost is for role=speaker: a listener does not choose the words")
        if is_training and settings.pop("split", "train") != "train":
            raise InputError("is_training=True plays the train split: omit split")
        self.game = (
            load_game_split(game, [partner], "train", settings)
            if is_training
            else load_game(game, [partner], **settings)
        )
        self.role = role
        self.is_training = is_training
        self.seed = seed
        self.reward_type = reward
        self.word_cost = word_cost
        self.as_pictures = as_pictures
        self.prompt = load_user_prompt(role, prompt) if prompt else build_default_prompt(role, self.game)
        self.partner: Any = (
            load_listener(partner or "l0", self.game) if role == "speaker" else load_speaker(partner or "s0", self.game)
        )

        corpus = None
        if self.partner.is_human:
            if role == "speaker":
                raise InputError("partner=human is for role=listener only: a corpus has no choices for new messages")
            corpus = load_corpus(self.game)["train" if is_training else settings.get("split", "dev")]
        self.round_sampler = RoundSampler(self.game, corpus)

    def get_prompts(self, episodes: Iterable[int]) -> list[dict[str, Any]]:
        """Return a row for each index in `episodes`, such as `range(1000)`.

        A row has the `episode`; the `prompt`, a list of one chat message in OpenAI's format; and the `target`, which
        is the target's name for a speaker, and its number for a listener. The model must see only the prompt.
        """
        episodes = list(episodes)
        rows: list[dict[str, Any]] = [{"episode": episode} for episode in episodes]
        for indices, batch in self._iter_round_batches(episodes):
            rounds = batch.speaker_view if self.role == "speaker" else batch.rounds
            texts = batch.run_speaker(self.partner).texts() if self.role == "listener" else [""] * len(batch)
            columns = zip(indices, self.game.names(rounds.context), rounds.target.tolist(), texts, strict=True)
            for index, names, target, text in columns:
                message = self.game.renderer.to_natural_language(text)
                fields = {"history": "", "target": str(target + 1), "message": message}
                content = render_prompt(self.prompt, self._render_candidates(names), fields)
                rows[index]["prompt"] = [{"role": "user", "content": content}]
                rows[index]["target"] = names[target] if self.role == "speaker" else fields["target"]
        return rows

    def score_completions(self, completions: Sequence[Completion], episodes: Sequence[int]) -> list[float]:
        """Return the reward of each of `completions`, which answers the prompt of its index in `episodes`.

        An unreadable speaker's answer is an empty message. An unreadable listener's answer has the reward 0.
        """
        if isinstance(completions, str) or len(completions) != len(episodes):
            raise InputError("completions and episodes must be lists of the same length")
        answers = [
            completion if isinstance(completion, str) else completion[-1]["content"] for completion in completions
        ]
        rewards = [0.0] * len(answers)
        for indices, batch in self._iter_round_batches(episodes):
            batch_answers = [answers[index] for index in indices]
            if self.role == "speaker":
                batch_rewards = self._score_messages(batch, batch_answers)
            else:
                batch_rewards = self._score_choices(batch.rounds, batch_answers)
            for index, reward in zip(indices, batch_rewards, strict=True):
                rewards[index] = reward
        return rewards

    def _score_messages(self, batch: RoundBatch, answers: list[str]) -> list[float]:
        texts = [parse_speaker_message(answer) or "" for answer in answers]
        messages = build_sent_messages(self.game, texts, batch.rounds.context)
        return batch.run_listener(self.partner, messages).compute_reward(self.word_cost, self.reward_type).tolist()

    def _score_choices(self, rounds: Rounds, answers: list[str]) -> list[float]:
        rewards = []
        for answer, names, target in zip(answers, self.game.names(rounds.context), rounds.target.tolist(), strict=True):
            candidates = [render_candidate(self.game, name, self.as_pictures) for name in names]
            rewards.append(float(parse_listener_choice(answer, candidates) == target))
        return rewards

    def _render_candidates(self, names: list[str]) -> list[str | ContentPart]:
        candidates = [render_candidate(self.game, name, self.as_pictures) for name in names]
        return [candidate if isinstance(candidate, str) else encode_image(candidate) for candidate in candidates]

    def _iter_round_batches(self, episodes: Sequence[int]) -> Iterator[tuple[list[int], RoundBatch]]:
        """Yield the rounds of `episodes` in batches of one context size, each with its indices into `episodes`."""
        if not len(episodes):
            return
        device = get_agent_device(self.partner)
        dice = Dice.for_episodes(self.seed, torch.tensor(episodes), device)
        if self.is_training:
            dice = dice.fork(TRAINING_STREAM_LABEL)
        for indices, rounds in self.round_sampler.sample_rounds(dice).even_parts():
            batch = RoundBatch(self.game, rounds, dice[indices])
            batch_size = compute_batch_size([self.partner], rounds.context, device)
            for start in range(0, len(batch), batch_size):
                rows = slice(start, start + batch_size)
                yield indices[rows].tolist(), batch[rows]
