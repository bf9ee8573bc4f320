"""Properties that hold for every registered game with each of its agents, and for a user's game."""

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import DATA_DIRECTORY, count_different_episodes, load_episodes, requires_two_cpus
from pettingzoo.test import api_test, seed_test

from examples.faces import Faces
from refgame.agents.loading import get_builtin_factories
from refgame.app.notebook import read_episodes
from refgame.envs import two_seat_env
from refgame.experiments import RunFolder, crossplay, play
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.games import check_game, load_game
from refgame.games.registry import GAMES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

USER_GAME_NAME = "examples.faces.Faces"


def parametrize_games(slow_names=()):
    """Parametrize a test's `game_name`, and mark `slow_names` as slow, and `pictures` for its Hugging Face model."""
    parameters = [
        pytest.param(name, marks=[pytest.mark.slow] if name in ("pictures", *slow_names) else [])
        for name in [*GAMES, USER_GAME_NAME]
    ]
    return pytest.mark.parametrize("game_name", parameters)


class FirstCandidateListener:
    def listen_batch(self, candidates, messages, ids):
        return [[1] + [0] * (len(round_ids) - 1) for round_ids in ids]


class ConventionAgent:
    """Assigns a new word to each target. As a listener, it knows a word only from the feedback in `history`."""

    def speak(self, candidates, target, ids, history):
        earlier_messages = (turn.message for turn in history if turn.target == ids[target])
        return next(earlier_messages, f"w{len(history)}")

    def listen(self, candidates, message, ids, history):
        earlier_targets = {turn.target for turn in history if turn.message == message}
        return [candidate_id in earlier_targets for candidate_id in ids]


@pytest.fixture
def game_settings(game_name, request):
    if game_name == "pictures":
        return request.getfixturevalue("tiny_pictures")
    return {"context_size": 4} if game_name == "tangrams" else {}


@pytest.fixture
def game(game_name, game_settings):
    return load_game(game_name, **game_settings)


def make_rsa_settings(game, sample_count):
    """Return `rsa=` settings with `sample_count` alternatives, or None if RSA enumerates them in `game`."""
    if game.name in ("images", "Faces") or "objects" in game.name:
        return None
    return {"samples": sample_count}


def list_agent_names(game, role):
    """Return the built-in agents for `role` and two RSA levels, except `human` and those whose data is missing."""
    excluded_names = {"human"} if (DATA_DIRECTORY / "visa").exists() else {"human", "visa"}
    builtin_names = [name for name in get_builtin_factories(game, role) if name not in excluded_names]
    return [*builtin_names, f"{role[0]}1", f"{role[0]}2"]


def record_crossplay(run_directory, game, listeners, **settings):
    """Play every speaker of `game` with `listeners`, and return the episodes."""
    speakers = list_agent_names(game, "speaker")
    rsa = make_rsa_settings(game, sample_count=2)
    with RunFolder(run_directory) as run_folder:
        crossplay(game, speakers, listeners, run_folder, judges=False, decoding="sample", rsa=rsa, **settings)
    return load_episodes(run_directory)


def get_probabilities_by_candidate(episode):
    return dict(zip(episode["context"], episode["probabilities"], strict=True))


@parametrize_games()
def test_check_game_passes(game_name, game_settings):
    assert check_game(game_name, **game_settings) is None


@pytest.mark.slow
@parametrize_games(slow_names=["colors", "grids", "images", "tangrams"])
def test_listener_that_ignores_the_message_is_at_chance_with_every_speaker(game):
    speakers = list_agent_names(game, "speaker")
    listeners = ["random", FirstCandidateListener()]
    rsa = make_rsa_settings(game, sample_count=1)
    results = crossplay(game, speakers, listeners, episodes=900, judges=False, rsa=rsa)
    for success_by_listener in results["matrix"].values():
        assert list(success_by_listener.values()) == pytest.approx([1 / game.context_size] * 2, abs=0.05)


@pytest.mark.slow
@parametrize_games(slow_names=["colors", "grids", "images", "tangrams"])
def test_episodes_are_independent_of_the_block_size(game, tmp_path, monkeypatch):
    listeners = list_agent_names(game, "listener")
    expected = record_crossplay(tmp_path / "one_block", game, listeners, episodes=6)
    monkeypatch.setattr(EvaluationPlan, "get_max_block_size", lambda *_: 2)
    actual = record_crossplay(tmp_path / "three_blocks", game, listeners, episodes=6)
    # Rounding may change one message, which every listener receives.
    assert count_different_episodes(expected, actual) <= len(listeners)


@pytest.mark.slow
@pytest.mark.ray
@requires_two_cpus
@parametrize_games()
def test_episodes_are_independent_of_the_worker_count(game_name, game_settings, tmp_path):
    game = load_game(Faces if game_name == USER_GAME_NAME else game_name, **game_settings)
    listeners = list_agent_names(game, "listener")
    expected = record_crossplay(tmp_path / "local", game, listeners, episodes=6, workers=0)
    actual = record_crossplay(tmp_path / "distributed", game, listeners, episodes=6, workers=2)
    assert count_different_episodes(expected, actual) <= len(listeners)


@parametrize_games()
def test_recorded_episodes_replay(game, tmp_path):
    recorded_episodes = record_crossplay(tmp_path / "recorded", game, ["l0"], episodes=10)
    with RunFolder(tmp_path / "replayed") as run_folder:
        play(game, "human", "l0", run_folder, rounds=tmp_path / "recorded" / "episodes.jsonl", judges=False)
    for expected, actual in zip(recorded_episodes, load_episodes(run_folder.path), strict=True):
        assert actual["message"] == expected["message"]
        assert actual["condition"] == expected["condition"]
        if ". ." not in expected["message"]:  # consecutive "." tokens are read back as one token
            expected_probabilities = get_probabilities_by_candidate(expected)
            assert get_probabilities_by_candidate(actual) == pytest.approx(expected_probabilities, abs=1e-4)

    frame = read_episodes(tmp_path / "recorded")
    for speaker, speaker_frame in frame.groupby(frame["pair"].str[0]):
        results = play(game, "human", "human", rounds=speaker_frame, judges=False)
        assert results["success"] == speaker_frame["success"].mean(), speaker


@parametrize_games(slow_names=["objects", USER_GAME_NAME])
@pytest.mark.parametrize("role", ["Speaker", "Listener"])
def test_gymnasium_checker_passes(game_name, game_settings, role):
    if game_name == USER_GAME_NAME:
        env = gymnasium.make(f"refgame/{role}-v0", game=game_name)
    else:
        env = gymnasium.make(f"refgame/{game_name.title()}{role}-v0", **game_settings)
    check_env(env.unwrapped)


@parametrize_games()
def test_pettingzoo_checkers_pass(game_name, game_settings):
    api_test(two_seat_env(game_name, **game_settings), num_cycles=10)
    seed_test(lambda: two_seat_env(game_name, **game_settings), num_cycles=10)


@parametrize_games(slow_names=["colors", "grids", "images", "tangrams"])
def test_repeated_game_passes_the_history_to_both_roles(game, game_name, game_settings, tmp_path):
    settings = {"repetitions": 3, "episodes": 100, "judges": False, **game_settings}
    with RunFolder(tmp_path) as run_folder:
        results = play(game_name, ConventionAgent(), ConventionAgent(), run_folder, **settings)
    assert results["by_repetition"] == {"1": pytest.approx(1 / game.context_size, abs=0.12), "2": 1, "3": 1}
    assert results["words_by_repetition"] == {"1": 1, "2": 1, "3": 1}
    assert results["interval_over"] != "rounds"

    round_count = 3 * game.context_size
    first_game = load_episodes(tmp_path)[:round_count]
    assert [episode["game"] for episode in first_game] == [0] * round_count
    assert [episode["round"] for episode in first_game] == list(range(1, round_count + 1))
    targets = [episode["context"][episode["target"]] for episode in first_game]
    assert sorted(targets) == sorted(first_game[0]["context"] * 3)
