"""Loading of agents by name: `l2`, `s1@best`, `adaptive`, `chat:MODEL`, `hf:MODEL`, a run directory or a class path."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from refgame.games import Dice, Game, InputError, Rounds, Vocabulary
from refgame.games.channel import ChannelNoise, has_game_words
from refgame.games.registry import strip_agent_wrappers
from refgame.utils.errors import MAX_RSA_DEPTH, make_unknown_name_error, require_range
from refgame.utils.imports import import_class

from . import literal
from .adapters import ListenerAdapter, SpeakerAdapter, UserObjectHandle
from .adaptive.listener import AdaptiveListener
from .adaptive.speaker import AdaptiveSpeaker
from .base import Agent, Listener, Speaker, is_limited_to_game_words, iter_agent_modules
from .compatibility import find_incompatibility, find_known_words, get_speaker_vocabulary, list_candidate_words
from .llm.chat import ChatListener, ChatSpeaker
from .llm.huggingface import HuggingFaceListener, HuggingFaceSpeaker
from .llm.settings import parse_hugging_face_name
from .registry import load_game_agents
from .rsa.recursion import pragmatic
from .rsa.settings import RSA
from .rsa.wrapper import PragmaticAgent
from .serialization import OTHER_ROLE, has_saved_agent, load_saved_agent
from .simple import HumanListener, HumanSpeaker, RandomListener, RandomSpeaker

_RSA_NAME_PATTERN = re.compile(r"[sl](?P<depth>\d+)(?:@(?P<base>.+))?", re.IGNORECASE)  # l2, s1@best
_ADAPTIVE_NAME_PATTERN = re.compile(r"adaptive(?:@(?P<base>.+))?", re.IGNORECASE)  # adaptive, adaptive@l2
# package.Class, package.Class:runs/weights
_IMPORT_PATH_PATTERN = re.compile(r"(?P<class_path>[^\W\d]\w*(?:\.\w+)*\.\w+)(?::(?P<directory>.+))?")
_VOCABULARY_ROUND_COUNT = 2000  # generated rounds from which `get_default_words` collects the candidates' words


def load_speaker(agent: Any, game: Game, rsa: RSA | None = None, proposer: Any = None) -> Speaker:
    """Return `agent` as a `Speaker` for `game`, in evaluation mode.

    Args:
        agent: a name, a run directory, an import path, a class or an instance.
        game: from `load_game`.
        rsa: the RSA settings, if `agent` is the name of a pragmatic agent.
        proposer: the speaker that proposes that agent's alternatives, in any form that `agent` can have.

    >>> load_speaker("s1@best", load_game("colors")).depth
    1
    """
    return cast(Speaker, load_agent(agent, "speaker", game, rsa, proposer))


def load_listener(agent: Any, game: Game, rsa: RSA | None = None, proposer: Any = None) -> Listener:
    """Return `agent` as a `Listener` for `game`, in evaluation mode.

    Args:
        agent, game, rsa, proposer: as for `load_speaker`.

    >>> load_listener("l2", load_game("objects"), RSA(alpha=3)).depth
    2
    """
    return cast(Listener, load_agent(agent, "listener", game, rsa, proposer))


def load_agent(
    agent: Any,
    role: str,
    game: Game,
    rsa: RSA | None = None,
    proposer: Any = None,
    rounds: Rounds | None = None,
    chat: Mapping[str, Any] | None = None,
) -> Agent:
    """Return `agent` as an `Agent` of `role` for `game`, in evaluation mode.

    Args:
        agent, game, rsa, proposer: as for `load_speaker`.
        role: "speaker" or "listener".
        rounds: the recorded rounds that it will play, if any. A default proposer must be compatible with them.
        chat: the settings of every `chat:MODEL` and `hf:MODEL` in the agent.
    """
    if rsa is not None and rsa.proposer is not None:
        if proposer is not None:
            raise InputError("proposer= and RSA(proposer=...) are both set: set only one of them")
        proposer = rsa.proposer
        rsa = replace(rsa, proposer=None)
    return _AgentLoader(game, rsa, proposer, rounds, chat or {}).load_agent(agent, role)


@dataclass(frozen=True)
class _AgentLoader:
    """Holds the arguments of `load_agent` while a nested name, such as `s1@adaptive@l0`, is resolved recursively."""

    game: Game
    rsa: RSA | None
    proposer: Any
    rounds: Rounds | None
    chat_settings: Mapping[str, Any]

    def load_agent(self, agent: Any, role: str) -> Agent:
        """Resolve and wrap `agent`, and bind every agent inside it to the game."""
        if isinstance(agent, str | Path):
            name = os.path.expanduser(str(agent).strip())  # noqa: PTH111 (`Path` would drop the "./" of "./l0")
            agent = self._resolve_name(name, role)
        agent = _wrap_agent(agent, role, self.game)
        for module in iter_agent_modules(agent):
            self.game.provenance.check_origin(module.origin, f"this {type(module).__name__}")
            module.bind_game(self.game)
        return agent.eval()

    def _resolve_name(self, name: str, role: str) -> Any:
        """Return the agent or the user's class that `name` refers to. The forms are tried in order of precedence."""
        lower_name = name.lower()
        role_prefix = role[0]  # "s" or "l"
        factories = get_builtin_factories(self.game, role)
        if lower_name in factories:
            return self._load_builtin(factories[lower_name], role)
        match = _RSA_NAME_PATTERN.fullmatch(name)
        if match and lower_name[0] == role_prefix:
            return self._load_pragmatic(int(match["depth"]), match["base"], role)
        if match := _ADAPTIVE_NAME_PATTERN.fullmatch(name):
            return self._load_adaptive(match["base"], role)
        if lower_name.startswith("chat:"):
            chat_class = ChatSpeaker if role == "speaker" else ChatListener
            model_name = name.partition(":")[2].strip()
            return chat_class(model_name, **self.chat_settings)
        if (hugging_face_name := parse_hugging_face_name(name)) is not None:
            agent_class = HuggingFaceSpeaker if role == "speaker" else HuggingFaceListener
            settings = {key: value for key, value in self.chat_settings.items() if key in agent_class.setting_names}
            return agent_class(hugging_face_name, **settings)
        path = Path(name)
        if has_saved_agent(path, role) or has_saved_agent(path, OTHER_ROLE[role]):
            return load_saved_agent(path, role, self.game)
        if match := _IMPORT_PATH_PATTERN.fullmatch(name):
            user_class = import_class(match["class_path"])
            if not match["directory"]:
                return user_class
            return load_saved_agent(Path(match["directory"]).expanduser(), role, self.game, user_class)
        if len(path.parts) > 1:
            raise InputError(f"{role}={name} is not the directory of a train or finetune run: it has no {role}.json")
        valid_names = [*factories, f"{role_prefix}1", f"{role_prefix}2", "adaptive", "chat:MODEL", "hf:MODEL"]
        raise make_unknown_name_error(role, name, valid_names)

    def _load_builtin(self, make_agent: Callable[[Game], Any], role: str) -> Agent:
        """Call `make_agent`, and apply `rsa` and `proposer` to the pragmatic agents in the result, as in a blend."""
        agent = _wrap_agent(make_agent(self.game), role, self.game)
        for module in agent.modules():
            if isinstance(module, PragmaticAgent) and module.needs_alternatives:
                module.rsa = self.rsa or module.rsa
                module.proposer = self._load_proposer(self.proposer or module.proposer)
        return agent

    def _load_pragmatic(self, depth: int, base_name: str | None, role: str) -> Agent:
        """Return the RSA agent of `role` and `depth` over `base_name`, which defaults to `l0` or `s0`."""
        require_range("RSA depth", depth, 0, MAX_RSA_DEPTH)
        base_role = OTHER_ROLE[role] if depth % 2 else role
        base = self.load_agent(base_name or f"{base_role[0]}0", base_role)
        if not depth:
            return base
        proposer = self.proposer
        if not proposer:
            # `rsa.alternatives` will replace the proposer, so no compatible one has to be found for `base_name`.
            has_fixed_alternatives = self.rsa and self.rsa.alternatives
            proposer = _select_proposer(base, None if has_fixed_alternatives else base_name, self.game, self.rounds)
        return pragmatic(base, depth, self._load_proposer(proposer), self.game.max_words, self.rsa)

    def _load_adaptive(self, base_name: str | None, role: str) -> Agent:
        """Return the adaptive agent of `role` over `base_name`, which defaults to the game's choice, `l0` or `s0`."""
        base: Any = self.load_agent(base_name or self.game.kit.adapting.get(role, f"{role[0]}0"), role)
        return AdaptiveSpeaker(base) if role == "speaker" else AdaptiveListener(base)

    def _load_proposer(self, proposer: Any) -> Speaker:
        return cast(Speaker, load_agent(proposer, "speaker", self.game, chat=self.chat_settings))


def get_builtin_factories(game: Game, role: str) -> dict[str, Callable[[Game], Any]]:
    """Return the factories of the built-in agents of `role`, by name. Those of `game` override the generic ones."""
    game_agents = load_game_agents(game.kit)
    if role == "speaker":
        return {
            "s0": literal.make_literal_speaker,
            "random": _make_random_speaker,
            "human": lambda _: HumanSpeaker(),
            **game_agents.speakers,
        }
    return {
        "l0": literal.make_literal_listener,
        "random": lambda _: RandomListener(),
        "human": lambda _: HumanListener(),
        **game_agents.listeners,
    }


def get_default_words(game: Game, s0: Speaker | None = None) -> list[str]:
    """Return the words of `s0`, which defaults to the game's; if it has none, the words in the candidates' names."""
    s0 = s0 or load_speaker("s0", game)
    words = s0.get_known_words()
    if not words:
        vocabulary = get_speaker_vocabulary(s0)
        words = vocabulary.words[1:] if vocabulary else []
    if words:
        return list(words)
    rounds = game.deal(Dice.for_episodes(0, range(_VOCABULARY_ROUND_COUNT)))
    return sorted(list_candidate_words(game, rounds))


def _make_random_speaker(game: Game) -> Speaker:
    """Return a `RandomSpeaker` over the default words of `game`, without S0's line break token."""
    s0 = load_speaker("s0", game)
    words = [word for token, word in enumerate(get_default_words(game, s0), 1) if token != s0.line_break]
    return RandomSpeaker(Vocabulary(words, game.separator))


def _select_proposer(base: Agent, base_name: str | None, game: Game, rounds: Rounds | None) -> Speaker | str:
    """Return the default proposer for RSA over `base`, or its name.

    In order of preference it is `base` itself, the speaker that was trained with it, or a pretrained speaker that is
    compatible with its language and with `rounds`.
    """
    if isinstance(base, PragmaticAgent):
        return base.proposer
    if isinstance(base, AdaptiveListener):
        inner_name = strip_agent_wrappers(base_name) if base_name else base_name
        return _select_proposer(base.base, inner_name, game, rounds)
    base_speaker = base if isinstance(base, Speaker) else base.get_shared_weights_agent()
    if base_speaker:
        return cast(Speaker, base_speaker)
    if base_name is None or base_name.lower() in ("l0", "adaptive"):
        return "s0"
    has_saved_speaker = has_saved_agent(Path(base_name).expanduser(), "speaker")
    if has_saved_speaker or base_name.lower() in load_game_agents(game.kit).speakers:
        return base_name
    for proposer_name in game.kit.proposers:
        proposer = load_speaker(proposer_name, game)
        reason = find_incompatibility(proposer, game, rounds, partner=base)
        if not reason:
            return proposer
    raise InputError(
        f"no pretrained speaker can propose alternatives for {base_name} ({proposer_name} {reason}): "
        "train one with task=train model=s0, and set rsa.proposer="
    )


def _wrap_agent(agent: Any, role: str, game: Game) -> Agent:
    """Instantiate `agent` if it is a class, and wrap it in an adapter unless it is already an `Agent` of `role`."""
    handle = UserObjectHandle.from_class(agent) if isinstance(agent, type) else UserObjectHandle(agent)
    if isinstance(handle.instance, Speaker if role == "speaker" else Listener):
        handle.instance.is_built_from_class |= handle.is_built_from_class
        return handle.instance
    method_name = "speak" if role == "speaker" else "listen"
    if not handle.has_method(method_name):
        raise InputError(f"{type(handle.instance).__name__} cannot be a {role}: it has no method {method_name}")
    return SpeakerAdapter(handle, game) if role == "speaker" else ListenerAdapter(handle, game)


def reject_ambiguous_agent_name(name: str, game: Game) -> None:
    """Raise `InputError` if the base of `name` is a built-in agent that would shadow a saved agent's directory."""
    name = strip_agent_wrappers(name)
    builtin_names = [*get_builtin_factories(game, "speaker"), *get_builtin_factories(game, "listener"), "adaptive"]
    is_builtin = _RSA_NAME_PATTERN.fullmatch(name) or name.lower() in builtin_names
    if is_builtin and any(has_saved_agent(Path(name), role) for role in OTHER_ROLE):
        raise InputError(f"{name} is both a built-in agent and a directory: write ./{name}, or rename the directory")


def make_noise(speaker: Speaker, game: Game, probability: float, rounds: Rounds | None = None) -> ChannelNoise | None:
    """Return channel noise that replaces each word with `probability`, or None if that is 0.

    The replacements are the words of `speaker` if they are known, and otherwise the default words of `game`. A human
    speaker's words are those of the messages in `rounds`.
    """
    if not probability:
        return None
    vocabulary = get_speaker_vocabulary(speaker)
    if vocabulary and (is_limited_to_game_words(speaker) or has_game_words(game, vocabulary)):
        return ChannelNoise(probability, vocabulary)
    if rounds and speaker.is_human:
        return ChannelNoise(probability, game.read(rounds.require_messages()).vocabulary)
    words = find_known_words(speaker, game, rounds) or get_default_words(game)
    return ChannelNoise(probability, Vocabulary(words, game.separator))
