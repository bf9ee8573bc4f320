"""A chat model as the partner in a study, on a mock server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from chat_server import make_completion, run_chat_server
from helpers import load_episodes, load_results

from refgame.app.study.results import compute_study_results
from refgame.experiments.reporting.evaluation import summarize_study

UNREADABLE_CHOICE = make_completion("I cannot tell.")


@pytest.fixture
def chat_server(monkeypatch, tmp_path):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("REFGAME_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with run_chat_server() as server:
        yield server


@pytest.fixture
def open_chat_study(open_study, chat_server):
    return partial(open_study, chat={"url": chat_server.url})


def play_round(service, participant_id, answer):
    """Submit `answer` for the participant's next round, and return the feedback."""
    session = service.get_or_create_session(participant_id, "", "", {})
    state = service.get_page_state(session)
    return service.submit_answer(session, state["step"], answer, 500)


@pytest.mark.parametrize("listener", ["chat:m", "adaptive@chat:m"])
def test_unreadable_choice_is_marked_and_counted_across_a_restart(open_chat_study, chat_server, listener):
    settings = {"seat": "speaker", "listener": listener, "episodes": 2}
    chat_server.queued_responses.append(UNREADABLE_CHOICE)
    with open_chat_study(**settings) as service:
        feedback = play_round(service, "a", "blue")
    assert feedback == {"unreadable_answer": True}

    with open_chat_study(**settings) as service:
        session = service.get_or_create_session("a", "", "", {})
        assert service.submit_answer(session, 1, "blue", 500) == feedback
        assert "success" in play_round(service, "a", "green")
        assert "of 1 rounds succeeded" in service.get_page_state(session)["done"]
        results = compute_study_results(service)
    assert [record["unreadable_answer"] for record in load_episodes("run")] == [True, False]
    assert results["chat"]["listener"]["unreadable_answers"] == 1
    assert results["chat"]["listener"]["requests"] == 2
    assert results["pairs"][f"human → {listener}"]["chat"] == results["chat"]
    assert any("unreadable" in note for note in results["notes"])
    assert "Chat models" in [table.title for table in summarize_study(results).tables]


def test_unreadable_shared_message_marks_every_round_that_uses_it(open_chat_study, chat_server):
    settings = {"seat": "listener", "speaker": "chat:m", "episodes": 1, "stimuli": "same"}
    chat_server.queued_responses.append(make_completion(""))
    with open_chat_study(**settings) as service:
        service.get_page_state(service.get_or_create_session("a", "", "", {}))
    with open_chat_study(**settings) as service:
        assert play_round(service, "a", 0) == {"unreadable_answer": True}
        assert play_round(service, "b", 1) == {"unreadable_answer": True}
        results = compute_study_results(service)
    assert [record["unreadable_answer"] for record in load_episodes("run")] == [True, True]
    assert results["chat"]["speaker"]["unreadable_answers"] == 1


def test_records_with_unreadable_answer_replay(open_chat_study, chat_server, cli):
    chat_server.queued_responses.append(UNREADABLE_CHOICE)
    with open_chat_study(seat="speaker", listener="chat:m") as service:
        play_round(service, "a", "blue")
    run_directory = cli("rounds=run/episodes.jsonl", "speaker=human", "listener=l0", "judges=false")
    assert load_results(run_directory)["episodes"] == 1


def test_unreadable_answer_gives_no_feedback_with_feedback_false(open_chat_study, chat_server):
    chat_server.queued_responses.append(UNREADABLE_CHOICE)
    with open_chat_study(seat="speaker", listener="chat:m", feedback=False) as service:
        assert play_round(service, "a", "blue") == {}


def test_concurrent_requests_overlap_and_only_the_unreadable_one_is_marked(open_chat_study, chat_server):
    participant_count = 4
    barrier = threading.Barrier(participant_count, timeout=30)

    def wait_and_respond(request):
        chat_server.lock.release()  # the handler holds it, which would serialize the requests
        try:
            barrier.wait()
        finally:
            chat_server.lock.acquire()
        return UNREADABLE_CHOICE if "message0" in str(request) else make_completion("2")

    chat_server.respond = wait_and_respond
    with open_chat_study(seat="speaker", listener="chat:m") as service, ThreadPoolExecutor(participant_count) as pool:
        futures = []
        for index in range(participant_count):
            futures.append(pool.submit(play_round, service, f"p{index}", f"message{index}"))
        for future in futures:
            future.result()
        usage = compute_study_results(service)["chat"]["listener"]
    assert [record["participant"] for record in load_episodes("run") if record["unreadable_answer"]] == ["p0"]
    assert usage["requests"] == participant_count
