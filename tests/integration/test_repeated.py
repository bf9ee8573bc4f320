"""Repeated games: from tables, with adaptive agents, in environments and in a study."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import load_results
from pettingzoo.test import api_test

from refgame.agents import AdaptiveSpeaker, load_speaker
from refgame.app.notebook import play_episodes
from refgame.app.study.results import compute_study_results
from refgame.app.study.service import StudyService
from refgame.app.study.settings import StudySettings
from refgame.envs import two_seat_env
from refgame.experiments import RunFolder, crossplay, play
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.games import InputError, load_game, read_rounds

CANDIDATES = ["aa", "bb", "cc", "dd"]
CANDIDATE_COLUMNS = ["target", "distractor1", "distractor2", "distractor3"]


def make_repeated_frame(make_message, game_count):
    """Return `game_count` games of 3 repetitions. `make_message` takes the game's, target's and round's indices."""
    rng = np.random.default_rng(0)
    rows = []
    for game_index, repetition_index in np.ndindex(game_count, 3):
        for round_index, target_index in enumerate(rng.permutation(4), start=4 * repetition_index):
            candidates = np.roll(CANDIDATES, -target_index)
            message = make_message(game_index, target_index, round_index)
            rows.append([*candidates, game_index, repetition_index + 1, round_index + 1, message])
    return pd.DataFrame(rows, columns=[*CANDIDATE_COLUMNS, "game", "repetition", "round", "message"])


def make_pair_specific_message(game_index, target_index, round_index):
    """Return one of four words, with a mapping from targets to words that depends on the game."""
    return ["dax", "wug", "zib", "fep"][(target_index + game_index) % 4]


@pytest.mark.slow
def test_adaptive_listener_learns_each_pairs_words_from_earlier_rounds_only(monkeypatch):
    frame = make_repeated_frame(make_pair_specific_message, game_count=60)
    results = play("objects", "human", "adaptive", rounds=frame)
    assert results["by_repetition"] == {"1": pytest.approx(0.25, abs=0.08), "2": 1, "3": 1}
    assert results["ruling_out"]["by_repetition"]["1"] == pytest.approx((1 / 4 + 1 / 3 + 1 / 2 + 1) / 4, abs=0.08)
    assert results["episodes"] == 720
    assert results["games"] == 60
    assert results["interval_over"] == "games"

    # Neither the block size nor the row order matters.
    monkeypatch.setattr(EvaluationPlan, "get_max_block_size", lambda *_: 7)
    reordered_results = play("objects", "human", "adaptive", rounds=frame.sort_values(["game", "target"]))
    assert reordered_results["by_repetition"] == results["by_repetition"]


@pytest.mark.parametrize(
    "make_message",
    [lambda *_: "that one", lambda game_index, target_index, round_index: f"w{round_index}x"],
    ids=["constant", "unique"],
)
def test_adaptive_listener_does_not_eliminate_earlier_targets(make_message):
    frame = make_repeated_frame(make_message, game_count=80)
    assert play("objects", "human", "adaptive", rounds=frame)["success"] < 0.29


def test_adaptive_agents_without_history_equal_their_base(colors):
    expected = play(colors, "s0", "l0", episodes=99, judges=False)
    actual = play(colors, "adaptive@s0", "adaptive@l0", episodes=99, judges=False)
    assert actual["perplexity"] == expected["perplexity"]
    assert "only its base" in actual["notes"][0]


def test_adaptive_speaker_shortens_after_success_and_reverts_after_failure():
    class SixWordSpeaker:
        def speak(self, candidates, target):
            return " ".join(f"{candidates[target]}{index}" for index in range(6))

    class MinLengthListener:
        """Chooses the target if the message has at least 3 words, and a distractor otherwise."""

        def listen(self, candidates, message):
            is_long_enough = len(message.split()) >= 3
            return [(candidate in message) == is_long_enough for candidate in candidates]

    game = load_game("objects", attributes=[6])
    speaker = AdaptiveSpeaker(load_speaker(SixWordSpeaker, game))
    episodes = play_episodes(game, speaker, MinLengthListener, repetitions=5, episodes=3)
    word_counts = episodes["message"].str.split().str.len()
    assert set(zip(episodes["repetition"], word_counts, strict=True)) == {(1, 6), (2, 3), (3, 1), (4, 3), (5, 3)}


@pytest.mark.slow
def test_recorded_run_replays_with_its_repetitions(cli):
    run_directory = cli("game=objects", "speaker=adaptive", "listener=adaptive", "repetitions=3", "episodes=20")
    assert "In the course of a game" in (run_directory / "report.html").read_text()

    replay_directory = cli("game=objects", "speaker=human", "listener=human", f"rounds={run_directory}/episodes.jsonl")
    replay_results = load_results(replay_directory)
    assert replay_results["by_repetition"] == load_results(run_directory)["by_repetition"]
    assert "peoples_games" not in replay_results


def test_each_crossplay_listener_has_a_separate_history():
    class ConstantListener:
        def listen(self, candidates, message, history):
            assert all(turn.choice == "aa" for turn in history)
            return [candidate == "aa" for candidate in candidates]

    frame = make_repeated_frame(make_pair_specific_message, game_count=12)
    matrix = crossplay("objects", ["human"], ["adaptive", ConstantListener], rounds=frame)["matrix"]
    assert matrix["human"]["ConstantListener"] == 0.25
    assert matrix["human"]["adaptive"] > 0.7


def test_crossplay_rejects_an_adaptive_speaker_with_several_listeners(cli):
    error_line = cli.capture_error("task=crossplay", "game=objects", "speakers=adaptive", "repetitions=2")
    assert "adaptive can adapt to only one" in error_line


def test_condition_is_recomputed_for_each_target(colors):
    episodes = play_episodes(colors, "s0", "l0", repetitions=1, episodes=9, judges=False)
    for episode in episodes.to_dict("records"):
        candidates = [colors.parse_candidate(name, None) for name in episode["context"]]
        target = candidates.pop(episode["target"])
        [expected_condition] = colors.classify_contexts(colors.make_context([[target, *candidates]]))
        assert episode["condition"] == expected_condition


@pytest.mark.parametrize(
    ("corrupt_frame", "expected_message"),
    [
        (lambda frame: pd.concat([frame, frame[:1]]), "duplicates .*row 0"),
        (lambda frame: pd.concat([frame, frame[:1]]).drop(columns="round"), "duplicates .*row 0"),
        (lambda frame: frame.drop(columns="game"), "game column"),
        (lambda frame: frame.assign(game="NA"), "game is empty"),
        (lambda frame: frame.assign(repetition="first"), "repetition is 'first'"),
    ],
)
def test_table_with_an_ambiguous_history_is_rejected(corrupt_frame, expected_message):
    frame = make_repeated_frame(make_pair_specific_message, game_count=2)
    with pytest.raises(InputError, match=expected_message):
        read_rounds(load_game("objects"), corrupt_frame(frame))


def test_elimination_baseline_is_omitted_if_targets_recur_within_a_repetition():
    frame = make_repeated_frame(make_pair_specific_message, game_count=2).assign(repetition=1)
    assert "ruling_out" not in play("objects", "human", "l0", rounds=frame)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_environment_checkers_pass_with_repetitions():
    check_env(gymnasium.make("refgame/ColorsListener-v0", repetitions=2).unwrapped)
    api_test(two_seat_env("objects", repetitions=2), num_cycles=20)


def test_environment_episode_has_one_step_per_round():
    env = gymnasium.make("refgame/ObjectsSpeaker-v0", partner="adaptive@random", repetitions=3)
    observation, _ = env.reset(seed=0)
    token_by_target = {}
    steps = []
    for _ in range(9):
        target = observation["candidates"][observation["target"]]
        token = token_by_target.setdefault(target.tobytes(), [1, 5, 9][len(token_by_target) % 3])
        observation, reward, terminated, _, info = env.step(np.array([token]))
        assert (observation["last_target"] == target).all()
        assert observation["last_message"].tolist() == [token]
        steps.append((info["repetition"], terminated, reward))

    assert len(token_by_target) == 3
    assert steps[3:] == [(2, False, 1)] * 3 + [(3, False, 1)] * 2 + [(3, True, 1)]


def get_valid_info_values(info, key):
    """Return the entries of a vector environment's `info[key]` that its mask marks as present."""
    return info[key][info[f"_{key}"]] if key in info else []


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
@pytest.mark.slow
def test_batched_environment_equals_sync_vector_env_after_a_partial_reset(autoreset_mode):
    env_id = "refgame/ObjectsListener-v0"
    settings = {"partner": "adaptive", "repetitions": 2, "noise": 0.2}
    batched_env = gymnasium.make_vec(env_id, 2, autoreset_mode=autoreset_mode, **settings)
    reference_env = gymnasium.make_vec(env_id, 2, "sync", {"autoreset_mode": autoreset_mode}, **settings)
    batched_env.reset(seed=[3, 4])
    reference_env.reset(seed=[3, 4])

    for step_index in range(20):
        if step_index == 2:
            batched_env.reset(options={"reset_mask": np.array([False, True])})
            reference_env.reset(options={"reset_mask": np.array([False, True])})
        *actual, actual_info = batched_env.step(np.array([step_index % 3, 0]))
        *expected, expected_info = reference_env.step(np.array([step_index % 3, 0]))
        np.testing.assert_equal(actual, expected)
        for key in ("success", "message", "next_message"):
            np.testing.assert_equal(get_valid_info_values(actual_info, key), get_valid_info_values(expected_info, key))


def play_study_session(service, participant_id, role):
    """Answer every round, with a fixed word for each target or with candidate 0, and return the feedback of each."""
    session = service.get_or_create_session(participant_id, "", role)
    word_by_target = {}
    feedback_by_round = []
    while "done" not in (state := service.get_page_state(session)):
        answer = 0
        if role == "speaker":
            target = state["candidates"][state["target"]]
            answer = word_by_target.setdefault(target, "xyz"[len(word_by_target) % 3])
        feedback_by_round.append(service.submit_answer(session, state["step"], answer, 5))
    return feedback_by_round


def test_study_participant_plays_a_repeated_game_with_one_partner_and_feedback(tmp_path):
    game = load_game("objects")
    settings = StudySettings(speakers=["s0", "adaptive"], listener="adaptive@random", repetitions=2)
    with RunFolder(tmp_path) as run_folder:
        service = StudyService(game, settings, run_folder)
        for index, role in enumerate(["speaker", "listener", "listener"]):
            for feedback in play_study_session(service, f"p{index}", role):
                assert {"target", "choice"} <= feedback.keys()

    results_by_pair = compute_study_results(service)["pairs"]
    assert [results["episodes"] for results in results_by_pair.values()] == [6, 6, 6]
    assert results_by_pair["human → adaptive@random"]["by_repetition"]["2"] == 1
    assert play(game, "human", "l0", rounds=tmp_path / "episodes.jsonl")["games"] == 3
