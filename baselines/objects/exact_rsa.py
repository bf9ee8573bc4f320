"""Comparisons of exact RSA with the human responses of two published studies."""

import csv
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from refgame.agents import RSA, load_listener
from refgame.experiments.estimation.fit import fit
from refgame.games import Dice, Game
from refgame.utils.downloads import RemoteFile, fetch_file

# Qing & Franke (2015): target -> word -> the number of speakers who chose it, in a context of these three objects.
_WORD_COUNTS_BY_TARGET = {
    "blue circle": {"circle": 135, "blue": 9},
    "green square": {"green": 119, "square": 25},
    "blue square": {"blue": 63, "square": 81},
}

# Frank, Emilsson, Peloquin, Goodman & Potts (2016). In each row, `p` is the fraction of listeners who chose the face
# `object` of the context `matrix`, given the word `query`. The columns named in `_FACE_ROLES` are the measured prior.
_PRAGMODS_FILE = RemoteFile(
    "pragmods/models.csv",
    "https://raw.githubusercontent.com/langcog/pragmods/e285b13423b9578962b04eb3ebaa989c87813d76/models/data/models.csv",
    "d169c8299995aa9fe5c8f616bd5aea0d1f89b11a06883b51528cf750fdde6835",
)
_FACE_ROLES = ["foil", "target", "logical"]
_FACES_BY_MATRIX = {  # in the order of `_FACE_ROLES`
    "simple": ["plain", "glasses", "hat glasses"],
    "complex": ["mustache", "glasses mustache", "hat glasses"],
    "oddman": ["hat glasses", "hat mustache", "glasses mustache"],
    "twins": ["glasses mustache", "hat mustache", "hat mustache"],
}
_PUBLISHED_CORRELATIONS = {"l0": None, "l2": 0.86, "l4": 0.93, "l6": 0.95}


def fit_speaker_alpha(game: Game) -> dict[str, Any]:
    """Return the maximum-likelihood alpha of `s1` for Qing & Franke's (2015) speakers, with its 95% interval."""
    rows = []
    for target, word_counts in _WORD_COUNTS_BY_TARGET.items():
        distractors = [name for name in _WORD_COUNTS_BY_TARGET if name != target]
        for word, count in word_counts.items():
            rows += [[target, *distractors, word] for _ in range(count)]
    rounds = pd.DataFrame(rows, columns=["target", "distractor1", "distractor2", "message"])
    results = fit(game, speaker="s1", rounds=rounds, fit=["alpha"], device="cpu")
    return {"alpha": results["fitted"]["alpha"], "ci95": results["fitted_ci95"]["alpha"], "messages": len(rows)}


def compute_listener_correlations(game: Game) -> dict[str, Any]:
    """Return Pearson's r between each RSA listener's probabilities and the human choices in Frank et al. (2016).

    The listeners use alpha 1 and the prior that was measured for each row of the data.
    """
    with fetch_file(_PRAGMODS_FILE).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    prior = torch.tensor([[float(row[role]) for role in _FACE_ROLES] for row in rows])
    context = game.make_context([_FACES_BY_MATRIX[row["matrix"]] for row in rows])
    context = replace(context, prior=prior)
    messages = game.read([row["query"] for row in rows])
    dice = Dice.for_episodes(0, range(len(rows)))
    choices = [_FACE_ROLES.index(row["object"]) for row in rows]
    human_probabilities = [float(row["p"]) for row in rows]

    results = {}
    for name, published_correlation in _PUBLISHED_CORRELATIONS.items():
        listener = load_listener(name, game, RSA(alpha=1, alternatives=["hat", "glasses", "mustache"]))
        log_probs = listener.listen(context, messages, dice)  # [row, 1, candidate]
        model_probabilities = log_probs[range(len(rows)), 0, choices].exp()
        correlation = np.corrcoef(model_probabilities, human_probabilities)[0, 1]
        results[name] = {"r": float(correlation), "published": published_correlation}
    return results
