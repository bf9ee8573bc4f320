"""The agents of `game=pictures`, by name."""

from refgame.agents.registry import GameAgents

from .captions import CaptionSpeaker
from .contrastive import ContrastiveListener, make_zero_shot_listener, make_zero_shot_speaker

AGENTS = GameAgents(
    speakers={"s0": make_zero_shot_speaker},
    listeners={"l0": make_zero_shot_listener},
    networks=(ContrastiveListener, CaptionSpeaker),
)
