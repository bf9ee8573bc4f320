"""The agents of `game=grids`, by name."""

from functools import partial

from refgame.agents.registry import GameAgents
from refgame.agents.serialization import load_pretrained_agent

from .ensemble import GridEnsemble
from .listener import GridListener
from .speaker import GridSpeaker

AGENTS = GameAgents(
    speakers={
        "s0": partial(load_pretrained_agent, "grids/s0", "speaker"),
        "tuned": partial(load_pretrained_agent, "grids/tuned", "speaker"),
    },
    listeners={
        "l0": partial(load_pretrained_agent, "grids/l0", "listener"),
        "best": partial(load_pretrained_agent, "grids/best", "listener"),
    },
    judges={"held-out": partial(load_pretrained_agent, "grids/judge", "listener")},
    networks=(GridListener, GridEnsemble, GridSpeaker),
)
