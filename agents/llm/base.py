"""The base class of agents that present a round to a language model as a prompt."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from PIL import Image
from torch import nn

from refgame.agents.base import Agent
from refgame.games import Context, Game
from refgame.games.repeated import get_names_and_histories
from refgame.utils.config import reject_unused_setting

from .prompts import ContentPart, build_default_prompt, encode_image, format_history, load_user_prompt, render_candidate
from .settings import ChatSettings, flatten_chat_settings


class PromptedAgent(Agent):
    """A language model in one role. `settings` are the fields of `ChatSettings`."""

    role: str
    setting_names: Sequence[str] = ()  # the fields of `ChatSettings` that affect it
    takes_pictures = True

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = ChatSettings(**settings)
        self.user_prompt = self.settings.prompt and load_user_prompt(self.role, self.settings.prompt)

    @property
    def fingerprint_values(self) -> list[Any]:
        """The values that determine the answers, for a run's fingerprint. The first two identify the model."""
        raise NotImplementedError

    def bind_game(self, game: Game) -> None:
        """Store `game`, and select the user's prompt or else the default prompt for `game`."""
        super().bind_game(game)
        self.game = game
        self.prompt = self.user_prompt or build_default_prompt(self.role, game)

    def encode_picture(self, picture: Image.Image) -> ContentPart:
        """Return `picture` as a part of a chat message's content."""
        return encode_image(picture)

    def render_rounds(self, context: Context) -> Iterator[tuple[list[str | ContentPart], str]]:
        """Yield the candidates and the history of each round of `context`, as the prompt presents them."""
        render_cached_candidate = cache(self.render_candidate)
        for names, history in get_names_and_histories(self.game, context):
            yield list(map(render_cached_candidate, names)), format_history(self.game, history, names)

    def render_candidate(self, name: str) -> str | ContentPart:
        """Return the candidate `name` as a text or a picture, according to the game and `chat.as_pictures`."""
        as_pictures = self.settings.as_pictures if self.takes_pictures else False
        candidate = render_candidate(self.game, name, as_pictures)
        return candidate if isinstance(candidate, str) else self.encode_picture(candidate)


def find_prompted_agents(*agents: nn.Module) -> list[PromptedAgent]:
    """Return the language models among `agents` and their submodules."""
    return [module for agent in agents for module in agent.modules() if isinstance(module, PromptedAgent)]


def reject_unused_chat_settings(chat: Any, agents_by_role: Mapping[str, Sequence[nn.Module]]) -> None:
    """Raise `InputError` if a key of `chat`, such as `url` or `speaker.url`, affects no agent of `agents_by_role`."""
    used_keys = set()
    for role, agents in agents_by_role.items():
        for agent in find_prompted_agents(*agents):
            used_keys |= {prefix + name for prefix in ("", f"{role}.") for name in agent.setting_names}
    for key in flatten_chat_settings(chat):
        if key not in used_keys:
            reject_unused_setting(f"chat.{key}", "unless that role has a chat:MODEL or hf:MODEL that reads it")
