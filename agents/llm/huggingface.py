"""A Hugging Face causal model in this process, as a speaker and as a listener (`hf:MODEL`)."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import permutations
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from refgame.agents.adapters import build_sent_messages, group_texts_by_round
from refgame.agents.base import Decoding, Listener, Speaker, get_agent_device
from refgame.games import Context, Dice, Game, InputError, Messages, Vocabulary
from refgame.games.repeated import get_names_and_histories
from refgame.utils.errors import MAX_MESSAGE_CHARACTERS, require_range

from .base import PromptedAgent
from .inference import END, InferenceRunner
from .language_model import Picture, Prompt, load_language_model
from .lora import LoraAdapter, build_lora_config
from .prompts import MAX_IMAGE_SIDE_PIXELS, ContentPart, format_history, render_prompt

_DEFAULT_MAX_TOKENS = 32
_TRAINING_MAX_TOKENS = 10  # training takes time in proportion to it
_TOKENS_PER_WORD = 4  # for the default `max_tokens` under a word limit


class HuggingFaceAgent(PromptedAgent):
    """The base class of `hf:` agents. Its only parameters are those of its LoRA adapter, if it has one."""

    is_language_model = True
    setting_names: tuple[str, ...] = ("prompt", "as_pictures", "dtype")

    def __init__(
        self,
        model: str,
        revision: str | None = None,
        lora_rank: int = 8,
        adapter_config: dict | None = None,
        **settings: Any,
    ) -> None:
        if unknown_names := settings.keys() - set(self.setting_names):
            raise InputError(f"{type(self).__name__} has no setting {min(unknown_names)}")
        super().__init__(**settings)
        require_range("lora_rank", lora_rank, 1, 1024)
        self.model = load_language_model(str(model), revision, self.settings.dtype)
        self.takes_pictures = self.model.takes_pictures
        if self.settings.as_pictures and not self.takes_pictures:
            raise InputError(f"chat.as_pictures=true, but hf:{model} takes only text")
        self.config = {name: getattr(self.settings, name) for name in self.setting_names}
        self.config |= {"model": self.model.name, "revision": self.model.revision, "lora_rank": lora_rank}
        self.config |= {"prompt": self.user_prompt, "adapter_config": adapter_config}
        # `adapter_config` has PEFT's arguments under `lora`, and the `word_limit` of the adapter's training.
        self.adapter = LoraAdapter(self.model, adapter_config["lora"]) if adapter_config else None
        if adapter_config:
            self.setting_names = ()  # its settings are stored with it
        self.register_buffer("device_marker", torch.zeros(0), persistent=False)  # follows `to(device)`

    @property
    def fingerprint_values(self) -> list[Any]:
        """The values that determine the answers, except for the adapter's weights."""
        settings = self.settings
        return [
            self.model.name,
            self.model.revision,
            self.prompt,
            settings.as_pictures,
            settings.max_tokens,
            settings.dtype,
        ]

    @property
    def word_limit(self) -> int | None:
        """The user's `max_words`, or else that of its adapter's training."""
        return self.game.word_limit or (self.config["adapter_config"] or {}).get("word_limit")

    def make_trainable_copy(self) -> Self:
        """Return a copy with an adapter, which is new unless this agent has one, and with a fixed prompt."""
        agent = deepcopy(self, {id(self.game): self.game})
        lora_config = self.adapter.config if self.adapter else build_lora_config(self.model, self.config["lora_rank"])
        if agent.adapter is None:
            agent.adapter = LoraAdapter(self.model, lora_config).to(get_agent_device(self))
        agent.user_prompt = self.prompt
        agent.config |= {"prompt": self.prompt, "adapter_config": {"lora": lora_config, "word_limit": self.word_limit}}
        return agent

    def encode_picture(self, picture: Image.Image) -> ContentPart:
        """Return `picture` at the size that chat models get."""
        image = picture.convert("RGB")  # a copy
        image.thumbnail((MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS))
        return {"type": "image", "picture": Picture.from_image(image)}

    def build_prompt(self, candidates: list[str | ContentPart], **fields: str) -> Prompt:
        """Return the model's prompt for `candidates` and the template's other `fields`."""
        return self.model.build_prompt(render_prompt(self.prompt, candidates, fields))

    def make_runner(self, context: Context) -> InferenceRunner:
        """Return a runner of the model and the adapter on the device of `context`."""
        return InferenceRunner(self.model, self.adapter, context.device)


class HuggingFaceSpeaker(HuggingFaceAgent, Speaker):
    """A Hugging Face causal model as speaker. S(u | t) is the probability that it answers the prompt with u, and ends.

    Args:
        model: the model's id on the hub, or its directory.
        revision: its commit on the hub; by default the latest.
        lora_rank: the rank of the adapter that training adds.
        adapter_config: describes that adapter in a saved agent.
        settings: the `chat.` settings `prompt`, `as_pictures`, `max_tokens` and `dtype`.

    >>> agent = HuggingFaceSpeaker("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=12)  # doctest: +SKIP
    >>> play("objects", agent, "l0", episodes=20)  # doctest: +SKIP
    """

    architecture = "hugging-face-speaker"
    role = "speaker"
    setting_names = (*HuggingFaceAgent.setting_names, "max_tokens")
    requires_validation = False
    has_normalized_scores = True

    @property
    def max_tokens(self) -> int:
        """The maximum number of tokens in a message."""
        default = _TOKENS_PER_WORD * self.word_limit if self.word_limit else _DEFAULT_MAX_TOKENS
        return self.settings.max_tokens or default

    @property
    def action_vocabulary(self) -> Vocabulary:
        """The tokenizer's tokens."""
        return self.model.vocabulary

    def get_max_action_length(self, game: Game) -> int:
        """Return `max_tokens`."""
        return self.max_tokens

    def prepare_for_finetuning(self) -> Self:
        """Return a copy with the token limit of fine-tuning, unless a limit is set or it has been trained."""
        if self.settings.max_tokens or self.word_limit or self.adapter:
            return self
        agent = deepcopy(self, {id(self.game): self.game})
        agent.settings = replace(self.settings, max_tokens=_TRAINING_MAX_TOKENS)
        agent.config["max_tokens"] = _TRAINING_MAX_TOKENS
        return agent

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return `[round, decoding.count]` messages in the game's words. Those that reach a limit count as cut."""
        actions, _ = self.speak_and_score(context, target, decoding, dice)
        texts = [text[:MAX_MESSAGE_CHARACTERS] for text in actions.texts()]
        messages = build_sent_messages(self.game, texts, context, self.word_limit)
        unfinished_indices = (actions.lengths.flatten() == self.max_tokens).nonzero()[:, 0].tolist()
        return replace(messages, cut=messages.cut.union(unfinished_indices))

    def speak_and_score(
        self, context: Context, target: Tensor, decoding: Decoding, dice: Dice
    ) -> tuple[Messages, Tensor]:
        """Return messages `[round, decoding.count]` in `action_vocabulary`, and their log probabilities."""
        prompts = self._build_prompts(context, target, decoding.count)
        message_dice = dice.streams(decoding.count) if decoding.sample else None
        answers, log_probs = self.make_runner(context).generate_answers(prompts, self.max_tokens, message_dice)
        tokens = self.model.vocabulary.from_tokenizer_ids(answers).to(context.device)
        messages = Messages(tokens.unflatten(0, (len(context), -1)), self.action_vocabulary)
        return messages, log_probs.view(len(context), -1)

    def score(self, context: Context, target: Tensor, messages: Messages, max_words: int | None = None) -> Tensor:
        """Return log S(u | t) as `[round, message]`.

        A text is scored in the tokenizer's own segmentation, and tokens of `action_vocabulary` as they are. With
        `max_words` the distribution is that of `speak`, in which a message at the limit needs no end token.
        """
        if messages.vocabulary is self.action_vocabulary:
            answers = self.model.vocabulary.to_tokenizer_ids(messages.tokens.flatten(0, 1))
            has_max_words = [False] * len(answers)
        else:
            encode_answer = cache(self.model.encode_answer)
            answers = [encode_answer(self.game.renderer.to_natural_language(text)) for text in messages.texts()]
            has_max_words = [length == self.word_limit for length in messages.lengths.flatten().tolist()]
        for index, answer in enumerate(answers):
            is_at_limit = has_max_words[index] or len(answer) >= self.max_tokens
            answers[index] = answer if max_words and is_at_limit else [*answer, END]
        prompts = self._build_prompts(context, target, messages.tokens.shape[1])
        log_probs = self.make_runner(context).score_answers(prompts, answers, as_sampled=bool(max_words))
        return log_probs.view(len(context), -1)

    def _build_prompts(self, context: Context, target: Tensor, message_count: int) -> list[Prompt]:
        """Return each round's prompt `message_count` times."""
        prompts = []
        for (candidates, history), target_index in zip(self.render_rounds(context), target.tolist(), strict=True):
            prompts += [self.build_prompt(candidates, history=history, target=str(target_index + 1))] * message_count
        return prompts


class HuggingFaceListener(HuggingFaceAgent, Listener):
    """A Hugging Face causal model as listener, by the probability that it answers with each candidate's number.

    The n candidates are sorted by name, and shown in each of their n rotations, so that each has every number once:

        L(t | u) ∝ exp(mean over the rotations of log P(the number of t | prompt))

    A preference for a number therefore cancels, and the order of the candidates in the round has no effect.

    Args:
        model, revision, lora_rank, adapter_config: as for `HuggingFaceSpeaker`.
        settings: the `chat.` settings `prompt`, `as_pictures` and `dtype`.

    >>> agent = HuggingFaceListener("HuggingFaceTB/SmolVLM-256M-Instruct", as_pictures=True)  # doctest: +SKIP
    >>> play("objects", "s0", agent, episodes=20)  # doctest: +SKIP
    """

    architecture = "hugging-face-listener"
    role = "listener"
    requires_validation = False
    can_use_prior = False

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log L(t | u) as `[round, message, candidate]`."""
        render_candidate = cache(self.render_candidate)
        number_answers = self._encode_numbers(context.size)
        rounds = get_names_and_histories(self.game, context)
        prompts = []
        answers = []
        for (names, history), texts in zip(rounds, group_texts_by_round(messages), strict=True):
            sorted_names = sorted(names)
            for shift in range(context.size):
                shown_names = sorted_names[shift:] + sorted_names[:shift]
                candidates = list(map(render_candidate, shown_names))
                history_text = format_history(self.game, history, shown_names)
                for text in texts:
                    message = self.game.renderer.to_natural_language(text)
                    prompts += [self.build_prompt(candidates, history=history_text, message=message)] * context.size
                    answers += [number_answers[(rank - shift) % context.size] for rank in range(context.size)]
        log_probs = self.make_runner(context).score_answers(prompts, answers)
        scores = log_probs.view(len(context), context.size, -1, context.size).mean(1)  # [round, message, rank]

        # Each candidate gets the score of its rank by name. Equal candidates get the mean of their ranks' scores.
        is_same_name = [[[name == other for other in names] for name in sorted(names)] for names, _ in rounds]
        weights = torch.tensor(is_same_name, device=context.device).float()  # [round, rank, candidate]
        return (scores @ (weights / weights.sum(1, keepdim=True))).log_softmax(-1)

    def _encode_numbers(self, count: int) -> list[list[int]]:
        """Return the answers "1" to `count`. They have an end token only if one begins with another, as "10" can."""
        answers = [self.model.encode_answer(str(number)) for number in range(1, count + 1)]
        if any(second[: len(first)] == first for first, second in permutations(answers, 2)):
            return [[*answer, END] for answer in answers]
        return answers
