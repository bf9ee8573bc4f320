"""The networks of `game=objects`. Its `s0` and `l0` are the built-in literal agents."""

from refgame.agents.registry import GameAgents

from .networks import NamingListener, ObjectSpeaker, make_untrained_agents
from .recurrent import RecurrentListener, RecurrentSpeaker, make_recurrent_agents

AGENTS = GameAgents(
    networks=(ObjectSpeaker, NamingListener, RecurrentSpeaker, RecurrentListener),
    make_untrained_agents=make_untrained_agents,
    make_untrained_soft_agents=make_untrained_agents,
    untrained_agents_by_network={"linear": make_untrained_agents, "recurrent": make_recurrent_agents},
)
