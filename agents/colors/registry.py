"""The agents of `game=colors`, by name."""

from functools import partial

from refgame.agents.registry import GameAgents
from refgame.agents.serialization import load_pretrained_agent

from .composite import load_blend_listener, load_first_ensemble_member, make_untrained_agents
from .ensemble import EnsembleListener
from .listeners import ContrastListener, QuadraticListener, TransformerListener
from .peephole import PeepholeListener, PeepholeSpeaker
from .speakers import ContrastSpeaker, SequenceSpeaker

AGENTS = GameAgents(
    speakers={
        "s0": partial(load_pretrained_agent, "colors/s0", "speaker"),
        "best": partial(load_pretrained_agent, "colors/best", "speaker"),
        "tuned": partial(load_pretrained_agent, "colors/tuned", "speaker"),
    },
    listeners={
        "l0": partial(load_pretrained_agent, "colors/l0", "listener"),
        "best": partial(load_pretrained_agent, "colors/best", "listener"),
        "la": partial(load_blend_listener, "la"),
        "lb": partial(load_blend_listener, "lb"),
        "lc": partial(load_blend_listener, "lc"),
        "le": partial(load_blend_listener, "le"),
        "le2": partial(load_blend_listener, "le2"),
        "contrast": load_first_ensemble_member,
    },
    judges={
        "quadratic": partial(load_pretrained_agent, "colors/judges/quadratic", "listener"),
        "contrast": partial(load_pretrained_agent, "colors/judges/contrast", "listener"),
        "transformer": partial(load_pretrained_agent, "colors/judges/transformer", "listener"),
    },
    networks=(
        QuadraticListener,
        ContrastListener,
        TransformerListener,
        EnsembleListener,
        PeepholeListener,
        SequenceSpeaker,
        ContrastSpeaker,
        PeepholeSpeaker,
    ),
    make_untrained_agents=make_untrained_agents,
)
