"""A chat model as a speaker and as a listener."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from refgame.agents.adapters import build_sent_messages, group_texts_by_round
from refgame.agents.base import Decoding, Listener, Speaker
from refgame.games import Context, Dice, Messages

from .answers import parse_speaker_message
from .base import PromptedAgent
from .choices import build_response_format, parse_listener_choice
from .client import USAGE_KEYS, ChatClient
from .prompts import ContentPart, render_prompt
from .protocol import ChatRequest

_MIN_JSON_TOKENS = 32  # a lower `chat.max_tokens` could truncate a JSON answer where a bare number fits


class ChatAgent(PromptedAgent):
    """The base class of chat agents. `model` is the model's name on the server; `settings` are `ChatSettings`."""

    setting_names = (
        "url",
        "prompt",
        "as_pictures",
        "temperature",
        "max_tokens",
        "parallel",
        "timeout",
        "retries",
        "cache",
    )

    def __init__(self, model: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.client = ChatClient(model, self.settings)

    @property
    def fingerprint_values(self) -> list[Any]:
        """The values that determine the answers. They are stored in a run's fingerprint."""
        settings = self.settings
        generation_settings = [settings.as_pictures, settings.temperature, settings.max_tokens]
        return [self.client.model, settings.url, self.prompt, *generation_settings]

    def build_request(
        self, candidates: list[str | ContentPart], fields: dict[str, str], seed: int, sample: bool = False
    ) -> ChatRequest:
        """Return the request for one answer. The order and the types of its values are part of its cache key.

        Args:
            candidates: a text or an image for each candidate.
            fields: the values of the prompt's other fields.
            seed: gives each sample its own cache key. It is omitted at temperature 0.
            sample: whether the default temperature is 1 instead of 0.
        """
        temperature = float(sample) if self.settings.temperature is None else self.settings.temperature
        content = render_prompt(self.prompt, candidates, fields)
        request: ChatRequest = {"messages": [{"role": "user", "content": content}], "temperature": temperature}
        if temperature:
            request["seed"] = seed
        if self.settings.max_tokens is not None:
            request["max_tokens"] = self.settings.max_tokens
        return request


class ChatSpeaker(ChatAgent, Speaker):
    """A language model as speaker. For a truncated, empty, overlong or refused answer it sends an empty message.

    Args:
        model: the model's name on the server.
        settings: the `chat.` settings, of which `url` is required.

    >>> agent = ChatSpeaker("llama3.2", url="http://localhost:11434/v1")
    >>> play("colors", speaker=agent, episodes=20)  # doctest: +SKIP
    """

    requires_validation = False
    role = "speaker"

    def speak(self, context: Context, target: Tensor, decoding: Decoding, dice: Dice) -> Messages:
        """Return messages `[round, decoding.count]`, with one request for each."""
        rounds = zip(self.render_rounds(context), target.tolist(), _sample_seeds(dice, decoding.count), strict=True)
        requests = []
        for (candidates, history), target_index, seeds in rounds:
            fields = {"history": history, "target": str(target_index + 1)}
            requests += [self.build_request(candidates, fields, seed, decoding.sample) for seed in seeds]
        texts = [parse_speaker_message(answer.text, answer.is_cut) for answer in self.client.fetch_answers(requests)]
        self.client.usage["unreadable_answers"] += texts.count(None)
        return build_sent_messages(self.game, [text or "" for text in texts], context)


class ChatListener(ChatAgent, Listener):
    """A language model as listener. The candidate that it selects has probability 1; an unreadable answer is a guess.

    Args:
        model: the model's name on the server.
        settings: the `chat.` settings, of which `url` is required.

    >>> agent = ChatListener("llama3.2", url="http://localhost:11434/v1")
    >>> play("colors", listener=agent, episodes=20)  # doctest: +SKIP
    """

    requires_validation = False
    can_use_prior = False
    role = "listener"

    def listen(self, context: Context, messages: Messages, dice: Dice) -> Tensor:
        """Return log probabilities `[round, message, candidate]`, with one request for each message."""
        rounds = zip(self.render_rounds(context), group_texts_by_round(messages), _sample_seeds(dice, 1), strict=True)
        requests = []
        candidate_lists = []
        for (candidates, history), texts, [seed] in rounds:
            for text in texts:
                fields = {"history": history, "message": self.game.renderer.to_natural_language(text)}
                requests.append(self.build_request(candidates, fields, seed) | self._build_constraint(len(candidates)))
                candidate_lists.append(candidates)
        answers = zip(self.client.fetch_answers(requests), candidate_lists, strict=True)
        choices = [parse_listener_choice(answer.text, candidates, answer.is_cut) for answer, candidates in answers]
        self.client.usage["unreadable_answers"] += choices.count(None)
        # One-hot weights for a choice, and uniform weights for an unreadable answer.
        weights = [[float(choice in (index, None)) for index in range(context.size)] for choice in choices]
        log_probs = torch.tensor(weights, device=context.device).log().log_softmax(-1)
        return log_probs.view(len(context), -1, context.size)

    def _build_constraint(self, candidate_count: int) -> ChatRequest:
        """Return the `response_format` parameter; nothing for a user's prompt, which may ask for reasoning."""
        max_tokens = self.settings.max_tokens
        if self.user_prompt or (max_tokens is not None and max_tokens < _MIN_JSON_TOKENS):
            return {}
        return {"response_format": build_response_format(candidate_count)}


def find_chat_agents(agent: nn.Module) -> list[ChatAgent]:
    """Return the chat agents among `agent` and its submodules."""
    return [module for module in agent.modules() if isinstance(module, ChatAgent)]


def pop_usage_counts(agent: nn.Module) -> list[int]:
    """Return and reset the counts of `USAGE_KEYS`, summed over all chat models in `agent`."""
    usage = Counter[str]()
    for chat_agent in find_chat_agents(agent):
        usage += chat_agent.client.usage
        chat_agent.client.usage.clear()
    return [usage[name] for name in USAGE_KEYS]


def _sample_seeds(dice: Dice, count: int) -> list[list[int]]:
    """Return `count` request seeds for each round of `dice`."""
    return dice.fork("chat").sample_integers(2**31, count).tolist()
