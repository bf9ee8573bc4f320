"""Whole runs with chat models, against a mock server on loopback."""

import re
from pathlib import Path

import pytest
from chat_server import Disconnect, Response, make_completion, make_error, run_chat_server
from helpers import load_episodes, load_results

from refgame.agents import ChatListener
from refgame.experiments import play
from refgame.games import InputError

API_KEY = "sk-test-0123456789abcdef"


def get_prompt_text(request):
    content = request["messages"][0]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "<picture>") for part in content)


def answer_with_candidate(request):
    """As a speaker, return the target's text. As a listener, select the candidate whose text equals the message."""
    prompt = get_prompt_text(request)
    candidates_by_number = dict(re.findall(r"^(\d+): (.*)$", prompt, re.MULTILINE))
    target_match = re.search(r"Describe number (\d+)", prompt)
    if target_match:
        return make_completion(candidates_by_number[target_match[1]])
    message = re.findall(r'The speaker wrote: "(.*)"', prompt)[-1]
    for number, candidate in candidates_by_number.items():
        if candidate == message:
            return make_completion(f"Answer: {number}")
    return make_completion("No idea.")


def make_responder(speaker_answer, listener_answer):
    return lambda request: make_completion(
        listener_answer if "Which one" in get_prompt_text(request) else speaker_answer
    )


def make_error_with_key(status):
    """Return an error response that echoes the API key."""
    return make_error(status, f"rejected: Bearer {API_KEY}")._replace(retry_after="0.01")


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("REFGAME_CACHE", str(tmp_path / "cache"))
    with run_chat_server() as chat_server:
        chat_server.respond = answer_with_candidate
        yield chat_server


@pytest.mark.slow
def test_run_retries_transient_failures_caches_answers_and_stores_no_key(cli, server):
    server.latency_seconds = 0.02
    server.queued_responses = [
        make_error_with_key(429),
        make_error_with_key(500),
        None,
        Disconnect(delay_seconds=1),  # longer than chat.timeout
        None,
        make_error_with_key(503),
        Disconnect(),
        make_error_with_key(429),
    ]
    agents = ["speaker=chat:m:7b", "listener=chat:m:7b"]
    arguments = [*agents, f"chat.url={server.url}", "chat.timeout=0.5", "episodes=30", "judges=false"]

    first_directory = cli(*arguments)
    results = load_results(first_directory)
    assert results["success"] == 1
    assert results["leaked_messages"] == 30
    assert "leak" in cli.stdout
    expected_usage = {
        "requests": 30,
        "cached_answers": 0,
        "prompt_tokens": 300,
        "completion_tokens": 60,
        "unreadable_answers": 0,
    }
    assert results["chat"] == {"speaker": expected_usage, "listener": expected_usage}
    assert len(server.requests) == 66  # 30 for each role, and 6 retries
    assert 1 < server.max_concurrency <= 8
    assert server.authorization_headers == {f"Bearer {API_KEY}"}
    assert {(request["model"], request["temperature"]) for request in server.requests} == {("m:7b", 0)}

    second_directory = cli(*arguments)
    assert len(server.requests) == 66
    assert load_results(second_directory)["chat"]["listener"]["cached_answers"] == 30
    assert load_episodes(second_directory) == load_episodes(first_directory)

    paths = [path for path in Path().rglob("*") if path.is_file()]
    assert len(paths) > 60  # the cache is included
    assert not [path for path in paths if API_KEY.encode() in path.read_bytes()]


@pytest.mark.slow
def test_permanent_error_stops_a_run_that_can_be_resumed(cli, server):
    arguments = ["game=objects", "speaker=s0", "listener=chat:m", f"chat.url={server.url}", "episodes=9", "out=run"]
    server.queued_responses = [None, None, None, make_error_with_key(401)]
    error = cli.capture_error(*arguments, "chat.parallel=1")
    assert "401" in error
    assert API_KEY not in error
    assert not Path("run/results.json").exists()

    run_directory = cli(*arguments, "resume=true")
    assert load_results(run_directory)["episodes"] == 9
    assert len(load_episodes(run_directory)) == 9


@pytest.mark.parametrize(
    ("responses", "expected_message"),
    [([make_error_with_key(500)] * 2, "500"), ([Response(b"<html>", content_type="text/html")], "chat protocol")],
)
def test_failed_request_raises_instead_of_being_scored(server, responses, expected_message):
    server.queued_responses = list(responses)
    with pytest.raises(InputError, match=expected_message):
        play("objects", "s0", ChatListener("m", url=server.url, retries=1), episodes=1)


def test_unreadable_answers_are_counted_and_guessed(server):
    server.respond = make_responder(speaker_answer=None, listener_answer="1, or perhaps 2")
    results = play("objects", "chat:m", "chat:m", chat={"url": server.url}, episodes=40)
    assert results["chat"]["speaker"]["unreadable_answers"] == 40
    assert results["chat"]["listener"]["unreadable_answers"] == 40
    assert results["perplexity"] == pytest.approx(3)
    assert results["words"] == 0
    assert "unreadable" in " ".join(results["notes"])


@pytest.mark.slow
def test_prompts_contain_pictures_and_history_but_no_file_names(server, tiny_pictures):
    message = "It is IMG_3.png or img_4 or img_5"
    server.respond = make_responder(speaker_answer=message, listener_answer="1")
    chat = {"url": server.url}
    results = play("pictures", "chat:m", "chat:m", chat=chat, repetitions=1, episodes=12, **tiny_pictures)

    prompts = [get_prompt_text(request).replace(message, "") for request in server.requests]
    assert {prompt.count("<picture>") for prompt in prompts} == {4}
    assert not any("img_" in prompt for prompt in prompts)
    assert {prompt.count(", and the listener ") for prompt in prompts} == {0, 1, 2, 3}
    # The message leaks only in games that have one of these files as a candidate, and then in all four rounds.
    assert 0 < results["leaked_messages"] < 48
    assert results["leaked_messages"] % 4 == 0


def test_sampling_uses_distinct_seeds_and_the_speakers_settings(server, tmp_path):
    prompt_path = tmp_path / "prompt.txt"
    prompt_path.write_text("Sois bref. {candidates} {autre}", "utf-8-sig")
    server.respond = lambda request: make_completion("blue")
    chat = {"url": server.url, "speaker": {"prompt": str(prompt_path), "max_tokens": 5}}
    play("objects", "chat:m", "l0", chat=chat, decoding="sample", episodes=20, attributes=[2], context_size=2)

    assert len({request["seed"] for request in server.requests}) == 20
    assert server.requests[0]["max_tokens"] == 5
    expected_prompt = r"Sois bref. 1: \w+\n2: \w+ {autre}\n\nDescribe number \d."
    assert re.fullmatch(expected_prompt, get_prompt_text(server.requests[0]))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("listener=chat:m", r"needs chat\.url"),
        ("listener=chat: chat.url={url}", "chat:.*model"),
        ("listener=chat:m chat.url=localhost:{port}", r"chat\.url=localhost"),
        ("listener=chat:m chat.url=http://me:secret@127.0.0.1:{port}", "OPENAI_API_KEY"),
        ("listener=chat:m chat.url={url} chat.prompt=missing.txt", r"missing\.txt"),
        ("listener=chat:m chat.url={url} chat.speaker.timeout=3", r"chat\.speaker\.timeout.*no effect"),
        ("listener=l0 chat.url={url}", r"chat\.url.*no effect"),
    ],
)
def test_invalid_setting_is_rejected_before_any_request(cli, server, monkeypatch, arguments, expected_message):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)  # not a default for chat.url
    error = cli.capture_error("game=objects", *arguments.format(url=server.url, port=server.server_port).split())
    assert re.search(expected_message, error)
    assert "secret" not in error
    assert not server.requests
    assert not list(Path().glob("run*"))
