"""The agents of `game=images`, by name."""

from functools import partial

from refgame.agents.registry import GameAgents
from refgame.agents.serialization import load_pretrained_agent

from .attributes import AttributeListener, AttributeSpeaker, make_untrained_agents
from .dan import DANSpeaker
from .judges import load_cached_visa_listener, load_siglip_listener, load_visa_listener

AGENTS = GameAgents(
    speakers={
        "s0": partial(load_pretrained_agent, "images/best", "speaker"),
        "best": partial(load_pretrained_agent, "images/best", "speaker"),
        "dan": partial(load_pretrained_agent, "images/dan", "speaker"),
        "tuned": partial(load_pretrained_agent, "images/tuned", "speaker"),
    },
    listeners={
        "l0": partial(load_pretrained_agent, "images/best", "listener"),
        "best": partial(load_pretrained_agent, "images/best", "listener"),
        "dan": partial(load_pretrained_agent, "images/dan", "listener"),
        "visa": load_visa_listener,
    },
    judges={"visa": load_cached_visa_listener, "siglip": load_siglip_listener},
    networks=(AttributeListener, AttributeSpeaker, DANSpeaker),
    make_untrained_agents=make_untrained_agents,
)
