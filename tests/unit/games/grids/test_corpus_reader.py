"""Game logs in McDowell & Goodman's format."""

import json

import pytest

from refgame.games import InputError, load_corpus, load_game, read_rounds


def make_record(contents=("top left~~~", 7), clicked_position=0):
    """Return a round with a red, a green and a blue grid. Blue is the target, and green is first on the screen."""
    grids = [{"shapes": [{"color": [hue, 100, 50]}] * 9} for hue in (0, 120, 240)]
    state = {"objs": grids, "target": 2, "listenerOrder": [1, 2, 0], "condition": {"name": "FAR"}}
    events = [{"eventType": "utterance", "sender": "speaker", "contents": text} for text in contents]
    events += [
        {"eventType": "utterance", "sender": "listener", "contents": "which?"},
        {"eventType": "state", "state": state},
        {"eventType": "action", "action": {"lClicked": clicked_position}},
    ]
    return {"roundNum": 1, "events": events}


def read_log(tmp_path, text):
    path = tmp_path / "games.jsonl"
    path.write_text(text)
    return read_rounds(load_game("grids"), path)


def test_click_is_a_position_on_the_listeners_screen(tmp_path):
    records = [make_record(), make_record(clicked_position=1), make_record(contents=[" "])]
    rounds = read_log(tmp_path, json.dumps({"gameid": "g", "records": records}))
    first_cells = [name.split()[0] for name in load_game("grids").names(rounds.context)[0]]
    assert first_cells[rounds.target[0]] == "#0000ff"
    assert [first_cells[choice] for choice in rounds.choice] == ["#00ff00", "#0000ff"]
    assert rounds.said.tolist() == ["top left. ~ 7"] * 2
    assert sum(rounds.left_out.values()) == 1


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ('"objs"', '"objects"', "'objs' is missing"),
        ('"lClicked": 0', '"lClicked": -1', "lClicked"),
        ("[240, 100, 50]", "[240, 100, 500]", "from 0 to 100"),
        ('[{"color": [0, 100, 50]}, ', "[", "8 shapes"),
    ],
)
def test_malformed_game_is_rejected_with_its_row(tmp_path, old_text, new_text, expected_message):
    line = json.dumps({"gameid": "g", "records": [make_record()]})
    with pytest.raises(InputError, match=f"row 2: .*{expected_message}"):
        read_log(tmp_path, f"{line}\n{line.replace(old_text, new_text)}")


@pytest.mark.slow
@pytest.mark.data("grids")
def test_corpus_has_the_published_splits_and_human_accuracies():
    corpus = load_corpus(load_game("grids"))
    assert [len(set(rounds.source["game"])) for rounds in corpus.values()] == [158, 21, 18]
    accuracies = [(rounds.choice == rounds.target).float().mean().item() for rounds in corpus.values()]
    assert accuracies == pytest.approx([0.931, 0.934, 0.937], abs=0.0005)
