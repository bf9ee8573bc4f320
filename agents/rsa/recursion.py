"""Construction of an RSA agent of any depth."""

from refgame.agents.base import Agent, Listener, Speaker
from refgame.utils.errors import MAX_RSA_DEPTH, require_range

from .listener import PragmaticListener
from .settings import RSA
from .speaker import PragmaticSpeaker


def pragmatic(base: Agent, depth: int, proposer: Speaker, max_words: int, rsa: RSA | None = None) -> Agent:
    """Return `base` inside `depth` RSA wrappers, which alternate between speaker and listener.

    Depths 1, 2, 3 … give s1, l2, s3 … if `base` is a listener, and l1, s2, l3 … if it is a speaker.

    Args:
        base: a speaker or a listener.
        depth: the number of recursion steps; 0 returns `base`.
        proposer: the speaker that proposes the alternatives.
        max_words: the maximum number of words in an alternative.
        rsa: the RSA settings of every wrapper; by default, the game's.

    >>> game = load_game("objects")
    >>> type(pragmatic(load_listener("l0", game), 4, load_speaker("s0", game), 1)).__name__  # l4
    'PragmaticListener'
    """
    require_range("RSA depth", depth, 0, MAX_RSA_DEPTH)
    agent = base
    for _ in range(depth):
        wrapper_class = PragmaticSpeaker if isinstance(agent, Listener) else PragmaticListener
        agent = wrapper_class(agent, proposer, max_words, rsa)
    return agent
