"""A study's design, records and restarts."""

import random
from collections import Counter
from pathlib import Path

import pytest
from helpers import load_episodes, load_results

from refgame.app.study import session_store
from refgame.app.study.results import compute_study_results
from refgame.app.study.settings import StudySettings
from refgame.games import InputError


class NondeterministicSpeaker:
    def speak(self, candidates, target):
        return str(random.random())


def join_as_listener(service, participant_id):
    return service.get_or_create_session(participant_id, "", "listener", {})


def play_as_listener(service, participant_id, max_round_count=99):
    """Choose candidate 0 in the participant's remaining rounds, and return the messages that were shown."""
    session = join_as_listener(service, participant_id)
    messages = []
    while len(messages) < max_round_count:
        state = service.get_page_state(session)
        if "done" in state:
            break
        service.submit_answer(session, state["step"], 0, 812.4)
        messages.append(state["message"])
    return messages


@pytest.fixture
def two_speaker_episodes(open_study, rounds_table):
    """The records of a finished study in `run`, with two speakers, four rounds and two participants."""
    with open_study(seat="listener", speakers=["s0", "random"], rounds=rounds_table) as service:
        play_as_listener(service, "007")
        play_as_listener(service, "=B2")
    return load_episodes("run")


def test_listener_state_omits_target_and_speaker(open_study, rounds_table):
    with open_study(seat="listener", speakers=["s0", "random"], rounds=rounds_table) as service:
        state = service.get_page_state(join_as_listener(service, "007"))
    assert set(state) == {"step", "title", "earlier_milliseconds", "message", "candidates"}


def test_speakers_are_balanced_over_rounds_and_participants(two_speaker_episodes):
    counts_by_round = Counter((episode["round"], episode["speaker"]) for episode in two_speaker_episodes)
    counts_by_participant = Counter((episode["participant"], episode["speaker"]) for episode in two_speaker_episodes)
    assert counts_by_round == {(round_id, speaker): 1 for round_id in "ABCD" for speaker in ("s0", "random")}
    assert set(counts_by_participant.values()) == {2}


def test_record_has_participant_id_as_text_and_rounded_response_time(two_speaker_episodes):
    assert two_speaker_episodes[0]["participant"] == "007"
    assert two_speaker_episodes[0]["milliseconds"] == 812


def test_study_records_replay(two_speaker_episodes, cli):
    results = load_results(cli("rounds=run/episodes.jsonl", "speaker=human", "listener=human"))
    assert "8 of these messages were a model's" in cli.stdout
    assert results["success"] == sum(episode["target"] == 0 for episode in two_speaker_episodes) / 8


@pytest.mark.slow
def test_study_records_are_a_training_corpus(two_speaker_episodes, cli):
    results = load_results(cli("task=train", "corpus=run/episodes.jsonl", "epochs=1"))
    assert results["rounds"] == {"train": 6, "dev": 1}


@pytest.mark.slow
def test_shared_stimuli_have_the_messages_of_task_play(open_study, rounds_table, cli):
    run_directory = cli("speaker=s1", "decoding=sample", f"rounds={rounds_table}", "judges=false")
    expected = [episode["message"] for episode in load_episodes(run_directory)]
    with open_study(seat="listener", speaker="s1", decoding="sample", rounds=rounds_table) as service:
        for participant_id in "abcdef":
            assert play_as_listener(service, participant_id) == expected
    assert {episode["target"] for episode in load_episodes("run") if episode["round"] == "A"} == {0, 1}


def test_individual_stimuli_differ_between_participants(open_study, rounds_table):
    with open_study(seat="listener", speaker="s1", decoding="sample", rounds=rounds_table, stimuli="own") as service:
        assert play_as_listener(service, "a") != play_as_listener(service, "b")


def test_resume_rejects_changed_stimuli(open_study, rounds_table):
    settings = {"seat": "listener", "speaker": "s0", "rounds": rounds_table}
    with open_study(**settings) as service:
        play_as_listener(service, "a")
    with pytest.raises(InputError, match="stimuli=same"), open_study(**settings, stimuli="own"):
        pass


def test_speaker_role_accepts_table_without_messages(open_study, rounds_table):
    with open_study(seat="speaker", rounds=rounds_table) as service:
        session = service.get_or_create_session("a", "", "listener")  # `seat` overrides the requested role
        assert "target" in service.get_page_state(session)


def test_completion_url_with_placeholder_requires_participant_id(open_study):
    with (
        open_study(seat="speaker", completion="https://lab.example/{participant}") as service,
        pytest.raises(session_store.InvalidRequestError, match="participant id"),
    ):
        service.get_or_create_session("", "another browser", "speaker")


def test_restart_reuses_presented_messages_and_drops_partial_record(open_study, rounds_table):
    settings = {"seat": "listener", "speaker": NondeterministicSpeaker, "rounds": rounds_table, "practice": "1"}
    with open_study(**settings) as service:
        answered_messages = play_as_listener(service, "a", 3)
        pending_state = service.get_page_state(join_as_listener(service, "a"))
    with Path("run/episodes.jsonl").open("a") as file:
        file.write('{"context":["#ff')  # as after a power failure

    practice_message, *study_messages = [*answered_messages, pending_state["message"]]
    with open_study(**settings) as service:
        service.submit_answer(join_as_listener(service, "A"), pending_state["step"], 1, 5)
        assert play_as_listener(service, "b", 4) == [practice_message, *study_messages]
    assert [episode["message"] for episode in load_episodes("run")] == study_messages * 2


def test_new_participant_gets_the_order_of_a_dropout(open_study, monkeypatch):
    round_counts_by_participant = {"a": 2, "b": 1, "c": 2, "d": 2, "e": 0, "f": 2}
    with open_study(seat="listener", speakers=["s0", "random", "tuned"], episodes=2) as service:
        for participant_id, round_count in round_counts_by_participant.items():
            play_as_listener(service, participant_id, round_count)
        monkeypatch.setattr(session_store, "DROPOUT_TIMEOUT_SECONDS", 0)
        play_as_listener(service, "g")
        play_as_listener(service, "h")
        results = compute_study_results(service)
    assert [order["finished"] for order in results["orders"]] == [2, 2, 2]
    assert [order["dropped out"] for order in results["orders"]] == [1, 1, 0]
    assert results["participants"] == 8
    assert results["finished"] == 6
    assert "did not finish" in results["notes"][-1]


def test_stored_study_without_seat_resumes(open_study, rounds_table, monkeypatch):
    settings = {"speaker": "s0", "listener": "l0", "rounds": rounds_table}
    with monkeypatch.context() as patch:
        patch.setattr(StudySettings, "require_participant_role", lambda self: None)  # release 0.2.0 had no such check
        with open_study(**settings) as service:
            play_as_listener(service, "a", 1)
    with open_study(**settings) as service:
        assert len(play_as_listener(service, "a")) == 3


def test_rater_agreement_compares_candidates_not_screen_positions(open_study, rounds_table):
    with open_study(seat="listener", speaker="s0", rounds=rounds_table) as service:
        play_as_listener(service, "first")
        assert "rater_agreement" not in compute_study_results(service)["pairs"]["s0 → human"]
        play_as_listener(service, "second")
        agreement = compute_study_results(service)["pairs"]["s0 → human"]["rater_agreement"]

    chosen_names = [episode["context"][episode["choice"]] for episode in load_episodes("run")]
    agreed_count = sum(first == second for first, second in zip(chosen_names[:4], chosen_names[4:], strict=True))
    assert agreed_count < 4  # although both always clicked position 0
    assert agreement["agreement"] == agreed_count / 4
    assert agreement["comparison_count"] == 4
