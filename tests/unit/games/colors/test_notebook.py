"""The notebook functions agree with played episodes."""

import pytest
from helpers import load_results

from refgame.app.notebook import ask_listener, ask_speaker, play_episodes, read_episodes, show
from refgame.games import InputError


@pytest.fixture(scope="module")
def episode():
    [episode] = play_episodes("colors", "s0", "best", episodes=1, judges=False).to_dict("records")
    return episode


def test_ask_speaker_returns_the_played_message(episode):
    assert ask_speaker("colors", "s0", episode["context"], episode["target"]).message == episode["message"]


def test_ask_listener_returns_the_played_probabilities(episode):
    response = ask_listener("colors", "best", episode["context"], episode["message"])
    assert response.probabilities == pytest.approx(episode["probabilities"], abs=1e-4)


def test_alternatives_are_a_distribution_that_starts_with_the_message(episode):
    response = ask_speaker("colors", "s1", episode["context"])
    assert next(iter(response.alternatives)) == response.message
    assert sum(response.alternatives.values()) == pytest.approx(1)


def test_response_repr_notes_out_of_distribution_candidates():
    assert "never learned" in repr(ask_listener("colors", "l2", ["navy", "red"], "blue"))


@pytest.mark.parametrize(("name", "value"), [("target", 3), ("episodes", 5)])
def test_ask_speaker_rejects_an_invalid_argument(episode, name, value):
    with pytest.raises(InputError, match=name):
        ask_speaker("colors", "s0", episode["context"], **{name: value})


@pytest.mark.slow
def test_episodes_load_as_a_data_frame_and_display_as_escaped_cards(cli):
    run_directory = cli("speaker=s0", "listener=l0", "episodes=100", "judges=false")
    episodes = read_episodes(run_directory)
    assert episodes["success"].mean() == load_results(run_directory)["success"]

    failures = episodes[~episodes["success"]].assign(message="<b>")
    display = show("colors", failures, 3)
    html = display._repr_html_()
    assert html.count('class="card failed') == 3
    assert repr(display).count("✗") == 3
    assert ">&lt;b&gt;</bdi>" in html
