"""The agents of `game=tangrams`, by name. Its speakers are the picture game's `CaptionSpeaker`."""

from functools import partial

from refgame.agents.registry import GameAgents
from refgame.agents.serialization import load_pretrained_agent

from .judge import load_kilogram_listener
from .listeners import ShapeListener, load_first_ensemble_member

AGENTS = GameAgents(
    speakers={
        "s0": partial(load_pretrained_agent, "tangrams/s0", "speaker"),
        "tuned": partial(load_pretrained_agent, "tangrams/tuned", "speaker"),
    },
    listeners={
        "best": partial(load_pretrained_agent, "tangrams/best", "listener"),
        "l0": load_first_ensemble_member,
    },
    judges={"kilogram": load_kilogram_listener},
    networks=(ShapeListener,),
)
