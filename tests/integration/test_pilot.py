"""DAN's pilot study, from a table of regions to a study with people."""

import csv
import json
from pathlib import Path

import pytest
from helpers import DATA_DIRECTORY, load_results, skip_without_model
from PIL import Image

from refgame.agents import load_speaker
from refgame.app.study.service import StudyService
from refgame.app.study.settings import StudySettings
from refgame.experiments import RunFolder, play
from refgame.games import ImageGame, read_rounds

PILOT_ARGUMENTS = ("task=reproduce", "game=images")


@pytest.mark.slow
@pytest.mark.data("refcoco", "visa")
def test_pilot_matches_its_pairs_and_writes_a_study_that_people_can_play(cli):
    skip_without_model("facebook/dinov2-small")
    entries = json.loads((DATA_DIRECTORY / "refcoco" / "refcoco+_testB.json").read_text())
    Path("regions.json").write_text(json.dumps(entries[:60]))
    run_directory = cli(*PILOT_ARGUMENTS, "regions=regions.json", f"photos={DATA_DIRECTORY / 'refcoco' / 'images'}")
    pilot = load_results(run_directory)["pilot"]
    assert "model listeners" in " ".join(cli.stdout.split())

    game = ImageGame()
    rounds = read_rounds(game, run_directory / "pairs.jsonl")
    assert pilot["pair_count"] == len(rounds) > 20
    assert pilot["best"]["listener_success"] == pytest.approx(play(game, "human", "best", rounds=rounds)["success"])
    assert pilot["random"]["listener_success"] == 0.5
    best = load_speaker("best", game)
    first, second = best.network(rounds.context.features).sigmoid().unbind(1)
    predicted_mask = first * (1 - second) + second * (1 - first) > 0.5
    assert pilot["best"]["attribute_count"] == pytest.approx(predicted_mask.sum().item() / len(rounds))
    attributes = best.config["attributes"]
    hits = [mask[attributes.index(message)].item() for mask, message in zip(predicted_mask, rounds.said, strict=True)]
    assert pilot["best"]["recall"] == pytest.approx(sum(hits) / len(hits))

    study_path = run_directory / "study.csv"
    [first_row, *_] = rows = list(csv.DictReader(study_path.read_text().splitlines()))
    assert len(rows) == pilot["study"]["pair_count"]
    replayed_success = play(game, "human", "best", rounds=study_path)["success"]
    assert pilot["study"]["model_listeners"]["best"]["success"] == pytest.approx(replayed_success)
    with RunFolder("study") as run_folder:
        service = StudyService(game, StudySettings(seat="listener", speaker="human", rounds=study_path), run_folder)
        state = service.get_page_state(service.get_or_create_session("007", "", "listener", {}))
    assert state["message"] == first_row["message"]
    assert sorted(state["candidates"]) == sorted([first_row["target"], first_row["distractor1"]])


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((*PILOT_ARGUMENTS, "regions=regions.csv"), "has no valid pair"),
        ((*PILOT_ARGUMENTS, "regions=corners.csv"), "has no box"),
        ((*PILOT_ARGUMENTS, "regions=regions.csv", "photos=missing"), "photos=missing"),
        ((*PILOT_ARGUMENTS, "regions=regions.csv", "split=dev"), "split"),
        ((*PILOT_ARGUMENTS, "photos=."), "photos"),
        (("task=reproduce", "game=colors", "regions=regions.csv"), "regions"),
    ],
)
def test_invalid_pilot_is_rejected(cli, arguments, expected_message):
    Image.new("RGB", (9, 9)).save("a.png")
    Path("regions.csv").write_text("picture,box,expression\na.png,0 0 5 5,red\na.png,1 1 5 5,other")
    Path("corners.csv").write_text("picture,x1,y1,x2,y2,expression,split\na.png,0,0,5,5,red,testB")
    assert expected_message in cli.capture_error(*arguments)
