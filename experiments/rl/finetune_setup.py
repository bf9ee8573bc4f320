"""The game, initial agents and data of a fine-tuning run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from refgame.agents import Listener, Speaker, load_listener, load_speaker
from refgame.agents.base import Agent
from refgame.agents.compatibility import find_incompatibility, get_speaker_vocabulary
from refgame.agents.llm.settings import get_role_chat_settings
from refgame.agents.loading import load_agent
from refgame.agents.registry import load_game_agents
from refgame.agents.rsa.wrapper import PragmaticAgent
from refgame.agents.serialization import OTHER_ROLE
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.trainer import use_torch_seed
from refgame.games import Game, InputError, load_corpus
from refgame.games.records import Record
from refgame.utils.config import reject_unused_setting
from refgame.utils.imports import import_function

from .population import get_module_id
from .settings import FinetuneSettings

DEFAULT_AGENT_NAMES = {"speaker": "s0", "listener": "l0"}
# The settings whose values can be large objects. A `FinetuneSetup` is pickled for Ray's workers, so they are cleared in
# its copy of the settings.
_OBJECT_SETTINGS = ("speaker", "listener", "partners", "validator", "corpus", "reward_function")


@dataclass
class FinetuneSetup:
    """The state of a fine-tuning run that stays constant during training.

    A *learner* is an agent that is being trained. It starts as a copy of `speaker` or `listener`, or as a new network.
    """

    game: Game  # its train split
    settings: FinetuneSettings
    speaker: Speaker  # initial weights: the KL reference of a trained speaker, or else the listener's partner
    listener: Listener  # initial weights
    partners: list[Listener]  # frozen listeners that reward a trained speaker, together with any trained listener
    words: list[str] = field(default_factory=list)  # the vocabulary of agents that are trained from scratch
    rehearsal_dataset: MessageDataset | None = None  # human messages for the listener's supervised loss
    reward_function: Callable[[Record], float] | None = None
    notes: tuple[str, ...] = ()  # about the rehearsal corpus; copied to the results

    def __post_init__(self) -> None:
        self.max_words = self.speaker.get_max_words(self.game)

    @property
    def weight_decay(self) -> float:
        """`settings.weight_decay` if it is set; else 0 for pretrained agents, or the untrained speaker's default."""
        if self.settings.weight_decay is not None:
            return self.settings.weight_decay
        if self.settings.pretrained:
            return 0.0
        return getattr(self.speaker, "default_weight_decay", 0.0)

    @property
    def has_language_model_learner(self) -> bool:
        """Whether `hf:MODEL` is trained."""
        return any(getattr(self, role).is_language_model for role in self.settings.learner_roles)

    def to(self, device: torch.device) -> FinetuneSetup:
        """Move the agents and the rehearsal dataset to `device` in place, and return `self`."""
        for agent in (self.speaker, self.listener, *self.partners):
            agent.to(device)
        self.rehearsal_dataset = self.rehearsal_dataset.to(device) if self.rehearsal_dataset else None
        return self

    def create_initial_learners(self) -> dict[str, Agent]:
        """Return new learners with their initial weights, by module id."""
        return {
            get_module_id(role, agent_index): self.create_learner(role, agent_index)
            for role in self.settings.learner_roles
            for agent_index in range(self.settings.population)
        }

    def create_learner(self, role: str, serial_number: int) -> Agent:
        """Return a new learner for `role`.

        Pretrained learners start as the same policy. An untrained learner has random weights that are seeded by
        `serial_number`, which counts the initial population and then its replacements.
        """
        rng = np.random.default_rng([self.settings.seed, serial_number])
        with use_torch_seed(int(rng.integers(2**62))):  # a new adapter has random weights too
            if self.settings.pretrained or not serial_number:
                return getattr(self, role).make_trainable_copy()
            return _create_untrained_agents(self.game, self.settings, self.words)[role]


def build_finetune_setup(game: Game, settings: FinetuneSettings, words: list[str] | None = None) -> FinetuneSetup:
    """Load and validate the agents and data that `settings` specifies for `game`.

    `words` is the vocabulary for `pretrained=false`; by default it is `w0`, `w1` …
    """
    cleared_values: dict[str, Any] = dict.fromkeys(_OBJECT_SETTINGS)
    worker_settings = replace(settings, **cleared_values)
    training_game = game.on_part("train")
    words = words or [f"w{index}" for index in range(settings.vocab_size)]
    with use_torch_seed(settings.seed):
        if settings.pretrained:
            agents = _load_pretrained_agents(game, settings)
            partners = _load_partners(game, settings, agents["speaker"])
        else:
            agents = _create_untrained_agents(training_game, settings, words)
            partners = []
    setup = FinetuneSetup(training_game, worker_settings, agents["speaker"], agents["listener"], partners, words)
    _validate_agent_capabilities(setup)
    if settings.reward_function:
        setup.reward_function = import_function(settings.reward_function)
    if "listener" in settings.learner_roles and settings.rehearsal:
        _add_rehearsal_dataset(setup, game, settings.corpus)
    return setup


def require_trainable_network(agent: Agent, role: str) -> None:
    """Raise `InputError` if `agent`, which would be trained as `role`, uses RSA or has no parameters."""
    has_parameters = agent.is_language_model or list(agent.parameters())
    if any(isinstance(module, PragmaticAgent) for module in agent.modules()) or not has_parameters:
        raise InputError(
            f"the {role} to train must be a base network, with parameters and without RSA, but it is a "
            f"{type(agent).__name__}: set {role}= to a network, such as a run directory, or set pretrained=false"
        )


def _create_untrained_agents(game: Game, settings: FinetuneSettings, words: list[str]) -> dict[str, Any]:
    """Return a randomly initialized speaker and listener with the vocabulary `words`, by role."""
    game_agents = load_game_agents(game.kit)
    if settings.network:
        if settings.network not in game_agents.untrained_agents_by_network:
            reject_unused_setting("network", f"on game={game.name}, which has one pair of networks for each algorithm")
        speaker, listener = game_agents.untrained_agents_by_network[settings.network](game, words)
    elif settings.algorithm == "gumbel":
        speaker, listener = game_agents.make_untrained_soft_agents(game, words)
    else:
        speaker, listener = game_agents.make_untrained_agents(game, words)
    listener.origin = {"words": speaker.vocabulary.words[1:]}
    return {"speaker": load_speaker(speaker, game), "listener": load_listener(listener, game)}


def load_role_agent(agent_spec: Any, role: str, game: Game, settings: FinetuneSettings) -> Any:
    """Return `agent_spec` as an agent of `role`, with that role's `chat.` settings."""
    return load_agent(agent_spec, role, game, chat=get_role_chat_settings(settings.chat, role))


def _load_pretrained_agents(game: Game, settings: FinetuneSettings) -> dict[str, Any]:
    """Return the initial speaker and listener, by role."""
    agents: dict[str, Any] = {
        role: load_role_agent(getattr(settings, role) or default_name, role, game, settings)
        for role, default_name in DEFAULT_AGENT_NAMES.items()
    }
    for role in settings.learner_roles:
        require_trainable_network(agents[role], role)
    if "speaker" in settings.learner_roles:
        agents["speaker"] = agents["speaker"].prepare_for_finetuning()
    if "listener" in settings.learner_roles:  # otherwise the listener does not play
        for role, default_name in DEFAULT_AGENT_NAMES.items():
            if getattr(settings, role) is None:
                _require_compatible_default(default_name, agents[role], agents[OTHER_ROLE[role]], game, role)
    return agents


def _load_partners(game: Game, settings: FinetuneSettings, speaker: Speaker) -> list[Listener]:
    """Return the frozen listeners that reward `speaker`; an empty list if it is not trained."""
    if "speaker" not in settings.learner_roles:
        return []
    names = settings.partners or game.kit.partners
    partners = [load_role_agent(name, "listener", game, settings) for name in names]
    if not settings.partners:
        for name, partner in zip(names, partners, strict=True):
            _require_compatible_default(name, partner, speaker, game, "partners")
    return partners


def _require_compatible_default(name: str, default_agent: Agent, partner: Agent, game: Game, setting_key: str) -> None:
    """Raise `InputError` if `default_agent`, the default of `setting_key`, has no language in common with `partner`."""
    if reason := find_incompatibility(default_agent, game, partner=partner):
        raise InputError(f"the default agent {name} is incompatible with its partner (it {reason}): set {setting_key}=")


def _add_rehearsal_dataset(setup: FinetuneSetup, game: Game, corpus: Any) -> None:
    """Store the train split of `corpus` in `setup`. If `corpus` is None, the corpus of `game` is used."""
    rounds_by_split = load_corpus(game, corpus)
    if corpus is None:
        dev_texts = rounds_by_split["dev"].require_messages()
        if reason := find_incompatibility(setup.listener, game, message_texts=dev_texts):
            raise InputError(f"the listener would rehearse the game's corpus, and {reason}: set corpus= or rehearsal=0")
    setup.rehearsal_dataset = MessageDataset.from_rounds(
        game, rounds_by_split["train"], keep_texts=setup.listener.is_language_model
    )
    setup.notes = rounds_by_split["train"].notes


def _validate_agent_capabilities(setup: FinetuneSetup) -> None:
    """Raise `InputError` if an agent of `setup` lacks an optional method or attribute that the settings require."""
    settings = setup.settings
    speaker = setup.speaker
    listeners: list[Any] = list(setup.partners)
    if "listener" in settings.learner_roles:
        listeners.insert(0, setup.listener)

    if "speaker" in settings.learner_roles and speaker.is_language_model:
        if settings.noise:
            raise InputError("noise replaces words, but hf:MODEL is fine-tuned on its tokens: set noise=0")
        if settings.blur:
            raise InputError("blur mixes candidates' features, which hf:MODEL does not read: set blur=0")
    elif "speaker" in settings.learner_roles and not get_speaker_vocabulary(speaker):
        raise InputError(f"to be trained, {type(speaker).__name__} must have a vocabulary")
    if settings.algorithm == "gumbel":
        requirement = "algorithm=gumbel needs agents that take soft words, as those of pretrained=false do"
        _require_attribute([speaker], "speak_softly", requirement)
        _require_attribute(listeners, "takes_soft_words", requirement)
    if settings.variety:
        _require_attribute([speaker], "speak_softly", "variety needs a speaker that takes soft words")
    if settings.reward == "naming":
        requirement = "reward=naming needs listeners that can pick among all objects"
        _require_attribute(listeners, "compute_naming_log_probs", requirement)
    if settings.algorithm == "gumbel":
        for listener in listeners:
            if listener.vocabulary.words != speaker.vocabulary.words:
                raise InputError("algorithm=gumbel needs listeners with the speaker's vocabulary")


def _require_attribute(agents: list[Any], attribute_name: str, requirement: str) -> None:
    """Raise `InputError` with the text `requirement` if `attribute_name` is missing or false in any of `agents`."""
    for agent in agents:
        if not getattr(agent, attribute_name, None):
            raise InputError(f"{requirement}; {type(agent).__name__} has no {attribute_name}")
