"""RefBank studies, in the current and the legacy schema, as `rounds=` and `corpus=`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import DATA_DIRECTORY, TEST_DATA_DIRECTORY, load_episodes, load_results

from refgame.app.notebook import play_episodes
from refgame.experiments import RunFolder, play
from refgame.games import InputError

# Game g has a group of three, whose describer then gets a new partner. Game h is excluded.
LEGACY_STUDY_LINES = {
    "trials.csv": [
        "trial_id,game_id,stage_num,room_num,rep_num,trial_num,option_set,target,exclude,describer,matchers",
        "2,g,1,1,1,2,A;B,B,NA,1,2;3",
        "1,g,1,1,1,1,A;B,A,FALSE,1,2;3",
        "3,g,1,1,2,10,A;B,A,NA,2,1;3",
        "4,g,1,1,2,11,A;B,B,NA,2,1;3",
        "5,g,2,1,3,12,A;B,A,NA,1,4",
        "6,h,1,1,1,1,A;B,A,TRUE,5,6",
    ],
    "messages.csv": [
        "trial_id,role,message_number,message_irrelevant,text",
        "1,describer,10,NA,wug",
        '1,describer,2,FALSE,"the, um,"',
        "1,matcher,3,NA,this?",
        "1,describer,1,TRUE,hello",
        "2,describer,1,NA,dax",
        "3,describer,1,NA,wug",
        "4,describer,1,NA,NA",
        "5,describer,1,NA,wug",
        "6,describer,1,NA,zib",
    ],
    "choices.csv": [
        "trial_id,player_id,choice_id",
        "1,2,A",
        "1,3,timed_out",
        "2,2,A",
        "2,3,B",
        "3,1,A",
        "3,3,NA",
        "6,6,A",
    ],
}


@pytest.fixture
def study_directory(tmp_path):
    return Path(shutil.copytree(TEST_DATA_DIRECTORY / "refbank-2026", tmp_path / "study"))


@pytest.fixture
def legacy_directory(tmp_path):
    directory = tmp_path / "legacy"
    directory.mkdir()
    for filename, lines in LEGACY_STUDY_LINES.items():
        (directory / filename).write_text("\n".join(lines))
    return directory


def replace_first_occurrence(path, old_bytes, new_bytes):
    path.write_bytes(path.read_bytes().replace(old_bytes, new_bytes, 1))


@pytest.mark.slow
def test_current_schema_replays(cli, study_directory):
    results = load_results(cli("game=tangrams", f"rounds={study_directory}", "speaker=human", "listener=human"))
    assert results["episodes"] == 6
    assert results["success"] == pytest.approx(5 / 6)


def test_unknown_selection_is_a_failure(cli, study_directory):
    replace_first_occurrence(study_directory / "selections.csv", b"A,2,NA,1", b"unk,2,NA,1")
    run_directory = cli("game=tangrams", f"rounds={study_directory}", "speaker=human", "listener=human", "judges=false")
    assert load_results(run_directory)["success"] == pytest.approx(4 / 6)
    assert load_episodes(run_directory)[0]["choice"] is None


def test_study_without_selections_requires_a_model_listener(study_directory):
    (study_directory / "selections.csv").write_text("selected_image,player_id,time_stamp,trial_id\n")
    results = play("tangrams", "human", "l0", rounds=study_directory, judges=False)
    assert results["episodes"] == 6
    assert "by_repetition" not in results["peoples_games"]
    with pytest.raises(InputError, match="no selections"):
        play("tangrams", "human", "human", rounds=study_directory, judges=False)


def test_condition_label_is_the_condition(study_directory):
    (study_directory / "conditions.csv").write_text("condition_label,condition_id\nfree,2\ncued,1\n")
    replace_first_occurrence(study_directory / "trials.csv", b"match,1,", b"match,2,")
    episodes = play_episodes("tangrams", "human", "human", rounds=study_directory, judges=False)
    assert episodes["condition"].tolist() == ["free", *["cued"] * 5]


@pytest.mark.slow
def test_study_is_a_corpus_for_training(cli, study_directory):
    for path in list(study_directory.iterdir()):
        frame = pd.read_csv(path)
        copies = [frame.assign(trial_id=frame["trial_id"] + 6 * game_id, game_id=game_id) for game_id in range(10)]
        pd.concat(copies).to_csv(path, index=False)
    replace_first_occurrence(study_directory / "messages.csv", b"a waiter", b"a\xc9waiter")

    results = load_results(cli("game=tangrams", "task=train", "model=s0", f"corpus={study_directory}", "epochs=1"))
    assert results["rounds"] == {"train": 48, "dev": 6}
    assert "messages.csv is not valid UTF-8" in " ".join(results["notes"])


@pytest.mark.data("refbank/v13")
@pytest.mark.slow
def test_published_study_matches_an_independent_count():
    directory = DATA_DIRECTORY / "refbank" / "v13" / "leung2024_scaffolding"
    trials = pd.read_csv(directory / "trials.csv", encoding_errors="replace")
    messages = pd.read_csv(directory / "messages.csv", encoding_errors="replace")
    selections = pd.read_csv(directory / "selections.csv", encoding_errors="replace")
    described_ids = messages.dropna(subset="text").query("role == 'describer'")["trial_id"]
    included_trials = trials[~trials["exclude"] & trials["trial_id"].isin(described_ids)]
    responses = included_trials.merge(selections, on="trial_id")

    results = play("objects", "human", "human", rounds=directory, judges=False)
    assert results["episodes"] == len(responses)
    assert results["success"] == pytest.approx((responses["selected_image"] == responses["target_image"]).mean())


def test_legacy_study_plays_the_describers_relevant_messages_in_order(legacy_directory):
    episodes = play_episodes("objects", "human", "adaptive", rounds=legacy_directory)
    assert episodes["message"].tolist() == ["the, um, wug", "dax", "wug", "wug"]
    assert episodes.attrs["trials_left_out"] == {"are marked exclude": 1, "have no message": 1}


def test_adaptive_listener_history_resets_with_a_new_partner(legacy_directory):
    episodes = play_episodes("objects", "human", "adaptive", rounds=legacy_directory)
    is_confident = [max(probabilities) > 0.9 for probabilities in episodes["probabilities"]]
    assert is_confident == [False, False, True, False]


def test_legacy_choices_give_the_same_human_success_in_every_task(legacy_directory, tmp_path):
    with RunFolder(tmp_path / "replay") as run_folder:
        human_results = play("objects", "human", "human", run_folder, rounds=legacy_directory)
    model_results = play("objects", "human", "adaptive", rounds=legacy_directory)
    assert human_results["by_repetition"] == {"1": 0.5, "2": 1}
    assert model_results["peoples_games"]["by_repetition"] == {"1": 0.5, "2": 1}
    assert play("objects", "human", "human", rounds=run_folder.episodes_path)["success"] == 0.6


@pytest.mark.slow
def test_keep_excluded_includes_excluded_trials(cli, legacy_directory):
    arguments = ["game=objects", f"rounds={legacy_directory}", "speaker=human", "listener=l0", "keep_excluded=true"]
    assert load_results(cli(*arguments))["episodes"] == 5


def test_study_with_fewer_than_three_games_is_rejected_as_a_corpus(legacy_directory):
    with pytest.raises(InputError, match="three games"):
        play("objects", "human", corpus=legacy_directory)


@pytest.mark.parametrize(
    ("filename", "old_bytes", "new_bytes", "expected_message"),
    [
        ("choices.csv", b"1,2,A", b"1.0,2,Z", "trials.csv, row 3: .*'Z'"),
        ("choices.csv", b"1,3,timed_out", b"1,2,B", "choices.csv, row 3: player 2 .*two different choices"),
        ("trials.csv", b"6,h", b"5,h", "trials.csv .*trial_id '5' more than once"),
        ("trials.csv", b"TRUE", b"WAHR", "trials.csv, row 7: exclude is 'WAHR'"),
    ],
)
def test_invalid_legacy_study_is_rejected(legacy_directory, filename, old_bytes, new_bytes, expected_message):
    replace_first_occurrence(legacy_directory / filename, old_bytes, new_bytes)
    with pytest.raises(InputError, match=expected_message):
        play("objects", "human", rounds=legacy_directory)


def test_legacy_study_without_choices_is_rejected(legacy_directory):
    (legacy_directory / "choices.csv").unlink()
    with pytest.raises(InputError, match="no choices.csv"):
        play("objects", "human", rounds=legacy_directory)
