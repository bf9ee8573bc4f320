"""The pilot study in section 6 of Lazaridou et al. (2016): attribute models on regions that people have described."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from refgame.agents import Listener, load_listener, load_speaker, play_rounds
from refgame.agents.images.attributes import AttributeSpeaker
from refgame.agents.images.dan import DANSpeaker
from refgame.agents.rollout import RoundBatch
from refgame.experiments.metrics.agreement import compute_rater_agreement
from refgame.experiments.metrics.success_counts import SuccessCounts
from refgame.experiments.result_types import RateEstimate
from refgame.experiments.run_folder import RunFolder
from refgame.games import Dice, ImageGame, InputError, Rounds
from refgame.games.datasets.readers import read_table
from refgame.games.images.visa import build_attribute_matrix, load_visa
from refgame.games.pictures.captions import has_captions, read_captions
from refgame.games.pictures.game import PictureGame
from refgame.games.rng import get_argmax_mask
from refgame.games.rounds import gather_rows
from refgame.utils.io import write_atomic
from refgame.utils.json_lines import serialize_json_lines
from refgame.utils.regions import split_region

from .models import AttributeModel, compute_soft_xor
from .pilot_pairs import PilotPair, build_pilot_pairs

MODEL_NAMES = ("dan", "best", "random")
SET_SIZES = (4, 20)  # the paper's mean set sizes of DAN and of its random baseline
STUDY_PAIR_COUNT = 100
PUBLISHED_PILOT = {  # on 790 pairs from ReferIt; `agreement` is between two people, on 100 of them
    "pair_count": 790,
    "dan": {"recall": 0.12, "attribute_count": 4},
    "random": {"recall": 0.15, "attribute_count": 20},
    "agreement": 0.78,
}


@torch.no_grad()
def run_pilot(game: ImageGame, run_folder: RunFolder, seed: int, regions: str, photos: str | None) -> dict[str, Any]:
    """Return the pilot's results for the pretrained models, and write `pairs.jsonl` and `study.csv` to `run_folder`.

    `regions` is a table of pictures, boxes and expressions, and `photos` is the directory of those pictures.
    """
    speakers = {name: cast(AttributeSpeaker, load_speaker(name, game)) for name in ("dan", "best")}
    listeners = {name: load_listener(name, game) for name in MODEL_NAMES}
    attributes = speakers["dan"].config["attributes"]
    pairs, notes = _load_pairs(regions, photos, attributes, seed)
    frequencies = _compute_attribute_frequencies(game, attributes)
    _write_pairs(run_folder.path / "pairs.jsonl", pairs)

    rounds = _build_rounds(game, pairs)
    dice = Dice.for_episodes(seed, range(len(pairs)))
    attribute_indices = torch.tensor([attributes.index(pair.attribute) for pair in pairs])
    pilot: dict[str, Any] = {"pair_count": len(pairs), "distinct_attributes": len(attribute_indices.unique())}
    for name in MODEL_NAMES:
        if name in speakers:
            scores = _predict_differences(speakers[name], rounds)
            predicted_mask = scores > 0.5
        else:
            predicted_mask, scores = _sample_random_differences(frequencies, dice.fork("random baseline"))
        outcome = play_rounds(game, load_speaker("human", game), listeners[name], rounds, dice)
        choice_mask = get_argmax_mask(outcome.log_probs)  # a tie counts as half a success
        successes = gather_rows(choice_mask, rounds.target) / choice_mask.sum(-1)
        pilot[name] = _compute_model_metrics(predicted_mask, scores, successes, attribute_indices)

    study_listeners = {name: listeners[name] for name in speakers}
    pilot["study"] = _write_and_evaluate_study(
        game, speakers["dan"], study_listeners, rounds, dice, run_folder.path / "study.csv"
    )
    return {"pilot": pilot, "published": PUBLISHED_PILOT, "notes": notes}


def _load_pairs(
    regions: str, photos: str | None, attributes: list[str], seed: int
) -> tuple[list[PilotPair], list[str]]:
    """Return the pairs of the table `regions`, with absolute paths, and the notes from reading it."""
    picture_game = PictureGame(photos)  # only resolves names, so it loads no encoder
    table = read_table(regions, has_captions)
    table.columns.pop("split", None)  # every row is used, and RefCOCO's splits have other names
    expressions = [
        replace(caption, picture=str(picture_game.get_photo_path(caption.picture)))
        for caption in read_captions(table, picture_game)
    ]
    if not any(split_region(expression.picture)[1] for expression in expressions):
        raise InputError(f"regions={regions} has no box: add a column box, with x, y, width and height in pixels")
    photo_ids = [picture_game.get_fingerprint(expression.picture) for expression in expressions]
    pairs = build_pilot_pairs(expressions, photo_ids, attributes, seed)
    if not pairs:
        raise InputError(
            f"regions={regions} has no valid pair: an expression must name one of ViSA's attributes, such as red, "
            "and an expression for another photo must not"
        )
    return pairs, list(table.notes)


def _write_pairs(path: Path, pairs: Sequence[PilotPair]) -> None:
    """Write `pairs` to `path` as a table of rounds in JSON Lines, with each attribute as the message."""
    columns = {
        "target": [pair.referent.picture for pair in pairs],
        "distractor1": [pair.context.picture for pair in pairs],
        "message": [pair.attribute for pair in pairs],
        "referent_expression": [pair.referent.text for pair in pairs],
        "context_expression": [pair.context.text for pair in pairs],
    }
    write_atomic(path, serialize_json_lines(columns))


def _build_rounds(game: ImageGame, pairs: Sequence[PilotPair]) -> Rounds:
    """Encode the regions of `pairs`, and return their rounds: the referent first, and the attribute as the message."""
    context = game.make_context([[pair.referent.picture, pair.context.picture] for pair in pairs])
    zeros = torch.zeros(len(pairs), dtype=torch.long)
    return Rounds(context, zeros, zeros, ("all",), np.array([pair.attribute for pair in pairs], dtype=object))


def _predict_differences(speaker: AttributeSpeaker, rounds: Rounds) -> Tensor:
    """Return `[pair, attribute]` scores, which exceed 0.5 where `speaker` predicts that the two regions differ."""
    compare = speaker.discriminative if isinstance(speaker, DANSpeaker) else compute_soft_xor
    features = rounds.context.features.flatten(0, 1)  # referents and contexts alternate
    return AttributeModel(speaker.network, compare)(features, slice(0, None, 2), slice(1, None, 2))


def _compute_attribute_frequencies(game: ImageGame, attributes: list[str]) -> Tensor:
    """Return `[attribute]`: the fraction of the training concepts of `game` that have each of `attributes`."""
    album_attributes, gold_attributes = build_attribute_matrix(load_visa(game.data), game.album.concepts)
    train_concepts = game.album.split_concepts(game.fold)["train"]
    frequencies = gold_attributes[train_concepts].float().mean(0)
    return frequencies[[album_attributes.index(attribute) for attribute in attributes]]


def _sample_random_differences(frequencies: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
    """Return the random baseline's predicted mask, and scores that rank its attributes. Both are `[pair, attribute]`.

    An attribute is predicted with the probability that it differs between two concepts, given its `frequencies`. The
    top k of the scores are k attributes that are sampled without replacement, in proportion to that probability.
    """
    probabilities = compute_soft_xor(frequencies, frequencies)
    uniforms = dice.uniform(len(frequencies))
    exponential_noise = -(1 - uniforms).log()
    return uniforms < probabilities, probabilities / exponential_noise


def _compute_model_metrics(
    predicted_mask: Tensor, scores: Tensor, successes: Tensor, attribute_indices: Tensor
) -> dict[str, Any]:
    """Return one model's entry in the results. Intervals are clustered by attribute.

    Args:
        predicted_mask: `[pair, attribute]`, the predicted set of discriminative attributes.
        scores: `[pair, attribute]`, which rank the attributes for sets of a fixed size.
        successes: `[pair]`, the probability that its listener chooses the referent, given the expression's attribute.
        attribute_indices: `[pair]`, the expression's attribute.
    """
    recall = _estimate_rate(gather_rows(predicted_mask, attribute_indices), attribute_indices)
    listener_success = _estimate_rate(successes, attribute_indices)
    recall_by_size = {}
    for size in SET_SIZES:
        is_recalled = (scores.topk(size).indices == attribute_indices[:, None]).any(-1)
        recall_by_size[str(size)] = _estimate_rate(is_recalled, attribute_indices)
    return {
        "recall": recall["success"],
        "recall_ci95": recall["ci95"],
        "attribute_count": float(predicted_mask.sum(-1).double().mean()),
        "recall_at_size": {size: estimate["success"] for size, estimate in recall_by_size.items()},
        "recall_at_size_ci95": {size: estimate["ci95"] for size, estimate in recall_by_size.items()},
        "listener_success": listener_success["success"],
        "listener_success_ci95": listener_success["ci95"],
    }


def _estimate_rate(outcomes: Tensor, cluster_ids: Tensor | None = None) -> RateEstimate:
    """Return the mean of `outcomes [pair]`, from 0 to 1, with an interval that is clustered by `cluster_ids [pair]`."""
    clusters = None if cluster_ids is None else cluster_ids[:, None].numpy()
    conditions = np.zeros(len(outcomes), dtype=int)
    counts = SuccessCounts.from_outcomes(outcomes[:, None].numpy(), conditions, ("all",), clusters)
    rate = counts.compute_success_rate(0)
    return {"success": rate["success"], "ci95": rate["ci95"]}


def _write_and_evaluate_study(
    game: ImageGame, dan: AttributeSpeaker, listeners: dict[str, Listener], rounds: Rounds, dice: Dice, path: Path
) -> dict[str, Any]:
    """Write a sample of the distinct `rounds`, with the messages of `dan`, to the CSV file `path`.

    Return the success and the agreement of the two `listeners` on those messages.
    """
    row_by_names = {tuple(names): row for row, names in enumerate(game.names(rounds.context))}
    distinct_rows = torch.tensor(list(row_by_names.values()))
    sampled_rows = distinct_rows[dice[distinct_rows].fork("study").uniform().argsort()[:STUDY_PAIR_COUNT]]
    round_batch = RoundBatch(game, rounds[sampled_rows], dice[sampled_rows])
    outcomes = round_batch.play_round(dan, list(listeners.values()), sample=False)

    table_text = io.StringIO()
    writer = csv.writer(table_text)
    writer.writerow(["target", "distractor1", "message"])
    for names, message in zip(game.names(round_batch.rounds.context), outcomes[0].messages.texts(), strict=True):
        writer.writerow([*names, game.renderer.to_natural_language(message)])
    write_atomic(path, table_text.getvalue().encode())

    choices = torch.stack([outcome.choice for outcome in outcomes], 1).tolist()  # [pair][listener]
    return {
        "pair_count": len(choices),
        "model_listeners": {
            name: _estimate_rate(outcome.success) for name, outcome in zip(listeners, outcomes, strict=True)
        },
        "model_agreement": compute_rater_agreement(choices, [2] * len(choices)),
    }
