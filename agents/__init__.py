"""Speakers, listeners, and RSA around any of them."""

from .blends import Blend
from .interfaces import Decoding, Listener, Speaker
from .judges import load_judges
from .names import load_listener, load_speaker
from .rsa import RSA, PragmaticListener, PragmaticSpeaker, pragmatic
from .storage import save_agent
from .turns import play_rounds
from .words import NgramEmbedding

__all__ = [
    "RSA",
    "Blend",
    "Decoding",
    "Listener",
    "NgramEmbedding",
    "PragmaticListener",
    "PragmaticSpeaker",
    "Speaker",
    "load_judges",
    "load_listener",
    "load_speaker",
    "play_rounds",
    "pragmatic",
    "save_agent",
]
