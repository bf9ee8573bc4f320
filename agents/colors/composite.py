"""Agents of the colour game that are built from others: the papers' blends, `contrast`, and an untrained pair."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor

from refgame.agents import Blend, Listener, Speaker, load_listener
from refgame.agents.serialization import WEIGHTS_DIRECTORY
from refgame.games import Game
from refgame.utils.io import read_json

from .ensemble import EnsembleListener
from .listeners import ContrastListener
from .speakers import SequenceSpeaker

# name -> (A, B), for the blend L(t | u) ∝ A(t | u)^w · B(t | u)^(1 − w). Monroe et al. (2017) define la, lb and le;
# Brickner adds lc and le2. Each comment is the papers' symbol for w.
BLEND_COMPONENTS = {
    "la": ("l0", "l1"),  # βa
    "lb": ("l0", "l2"),  # βb
    "lc": ("l1", "l2"),  # δ
    "le": ("la", "lb"),  # γ
    "le2": ("la", "lc"),  # ε
}
BLEND_BASE_LISTENERS = ("l0", "l1", "l2")


def compute_blend_exponents(name: str, weights: Mapping[str, float]) -> Tensor:
    """Return the exponents `[3]` of l0, l1 and l2 in the listener `name`. `weights` maps each blend to its w."""
    if name in BLEND_BASE_LISTENERS:
        return torch.tensor([float(name == base_name) for base_name in BLEND_BASE_LISTENERS])
    first_name, second_name = BLEND_COMPONENTS[name]
    first_exponents = compute_blend_exponents(first_name, weights)
    second_exponents = compute_blend_exponents(second_name, weights)
    return weights[name] * first_exponents + (1 - weights[name]) * second_exponents


def load_pretrained_blend_weights() -> dict[str, float]:
    """Return each blend's w, as fitted for the pretrained agents."""
    return read_json(WEIGHTS_DIRECTORY / "colors" / "blends.json")["weights"]


def load_blend_listener(name: str, game: Game) -> Blend:
    """Return the blend `name` of the pretrained l0, l1 and l2, without the listeners whose exponent is 0."""
    exponents = compute_blend_exponents(name, load_pretrained_blend_weights())
    listeners = [
        load_listener(base_name, game)
        for base_name, exponent in zip(BLEND_BASE_LISTENERS, exponents, strict=True)
        if exponent
    ]
    return Blend(listeners, exponents[exponents != 0])


def load_first_ensemble_member(game: Game) -> Listener:
    """Return the listener `contrast`: the first member of `best`, with that ensemble's origin and known words."""
    ensemble = cast(EnsembleListener, load_listener("best", game))
    member = ensemble.members[0]
    member.origin = ensemble.origin | {"words": ensemble.get_known_words()}
    return member


def make_untrained_agents(game: Game, words: list[str]) -> tuple[Speaker, Listener]:
    """Return a randomly initialized speaker with the vocabulary `words`, and a small listener."""
    speaker = SequenceSpeaker(words, dropout=0.0)
    speaker.init_for_emergence()
    return speaker, ContrastListener(buckets=1024, width=64, dropout=0.0)
