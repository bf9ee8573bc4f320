"""Requests to a chat model's server: constrained answers, rejected parameters, retries and the cache."""

import hashlib
import json
import time

import pytest
from chat_server import Response, make_completion, make_error, run_chat_server

from refgame.agents import ChatListener, ChatSpeaker
from refgame.app.notebook import ask_listener
from refgame.experiments import play
from refgame.games import InputError, load_game

COLORS = ["#ff0000", "#00ff00", "#0000ff"]
SECOND_CANDIDATE = pytest.approx([0, 1, 0])
UNIFORM = pytest.approx([1 / 3] * 3)
# Release 0.2.0 sent this for COLORS and "green", and hashed it into the name of the cache file.
RELEASED_PROMPT = (
    "You are the listener in a reference game. A speaker has described one of these colours.\n"
    '1: #ff0000\n2: #00ff00\n3: #0000ff\n\nThe speaker wrote: "green"\nWhich one is meant? Reply with its number alone.'
)


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("REFGAME_CACHE", str(tmp_path / "cache"))
    with run_chat_server() as chat_server:
        yield chat_server


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Record the argument of each `time.sleep` call, and return immediately."""
    recorded_delays = []
    monkeypatch.setattr(time, "sleep", recorded_delays.append)
    return recorded_delays


def get_probabilities(server, **settings):
    listener = ChatListener("m", url=server.url, **settings)
    return ask_listener("colors", listener, COLORS, "green").probabilities


def measure_listener_usage(server, **settings):
    chat = {"url": server.url, "parallel": 1, **settings}
    return play("objects", "s0", "chat:m", chat=chat, episodes=4)["chat"]["listener"]


def play_speaker(server, **settings):
    return play("objects", "chat:m", "l0", chat={"url": server.url, **settings}, episodes=3)


def reject_parameter(name, response):
    return lambda request: response if name in request else make_completion("2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Of the 3 colours, the first is the darkest.", UNIFORM),
        ("Anything but 2", UNIFORM),
        ("Answer: 2\nThe next best answer is 3.", SECOND_CANDIDATE),
        ("No. 2", SECOND_CANDIDATE),
        ('{"number": 2}', SECOND_CANDIDATE),
        ('{"number": null}', UNIFORM),
        (None, UNIFORM),
        ([{"type": "reasoning", "text": "Answer: 1"}, {"type": "text", "text": "2"}], SECOND_CANDIDATE),
        (
            [{"type": "thinking", "thinking": [{"type": "text", "text": "1"}]}, {"type": "text", "text": "2"}],
            SECOND_CANDIDATE,
        ),
    ],
)
def test_listener_reads_constrained_and_free_answers(server, content, expected):
    server.respond = lambda request: make_completion(content)
    assert get_probabilities(server) == expected


def test_default_prompt_constrains_the_answer(server):
    get_probabilities(server)
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["number"]["enum"] == [1, 2, 3, None]


@pytest.mark.parametrize("settings", [{"prompt": "Think aloud, then answer."}, {"max_tokens": 2}])
def test_user_prompt_or_low_token_limit_is_unconstrained(server, settings):
    assert get_probabilities(server, **settings) == SECOND_CANDIDATE
    assert "response_format" not in server.requests[0]


@pytest.mark.parametrize(
    "response",
    [
        make_error(400, "This response_format type is unavailable now"),
        make_error(400, "Bad request"),
        make_error(404, "No endpoints found that support structured outputs"),
        make_error(500, "response_format.type: input should be 'text' or 'json_object'"),
        make_error(200, "json_schema is not supported", code=400),
        Response({"detail": "Unsupported fields in the request: {'response_format'}"}, 422),
    ],
)
def test_rejected_response_format_is_sent_once(server, response):
    server.respond = reject_parameter("response_format", response)
    usage = measure_listener_usage(server, retries=0)
    assert usage["unreadable_answers"] == 0
    assert len(server.requests) == usage["requests"] + 1


def test_response_format_is_omitted_after_an_internal_server_error(server):
    server.respond = reject_parameter("response_format", Response(b"Internal Server Error", 500))
    assert get_probabilities(server) == SECOND_CANDIDATE


def answer_as_reasoning_model(request):
    if "max_tokens" in request:
        message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return make_error(400, message, param="max_tokens")
    if request.get("temperature", 1) != 1:
        return make_error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return make_completion("2")


def test_rejected_max_tokens_is_sent_as_max_completion_tokens(server):
    server.respond = answer_as_reasoning_model
    usage = measure_listener_usage(server, max_tokens=500, retries=0)
    assert len(server.requests) == usage["requests"] + 2
    assert server.requests[-1]["max_completion_tokens"] == 500
    assert "response_format" in server.requests[-1]


def test_max_tokens_keeps_its_name_unless_rejected(server):
    get_probabilities(server, max_tokens=500)
    assert server.requests[0]["max_tokens"] == 500
    assert "max_completion_tokens" not in server.requests[0]


def test_explicit_temperature_is_never_replaced(server):
    server.respond = answer_as_reasoning_model
    with pytest.raises(InputError, match=r"chat\.temperature=0\.5"):
        get_probabilities(server, temperature=0.5)


def test_rejected_seed_is_omitted(server):
    server.respond = reject_parameter("seed", make_error(400, 'Unknown name "seed": Cannot find field.'))
    assert get_probabilities(server, temperature=1.0) == SECOND_CANDIDATE


@pytest.mark.parametrize("status", [400, 401, 402, 404])
def test_permanent_error_is_not_retried(server, delays, status):
    server.respond = lambda request: make_error(status, "no such model")
    with pytest.raises(InputError, match=f"{status}.*no such model"):
        get_probabilities(server)
    assert not delays


TRANSIENT_FAILURES = [
    make_completion("1", "error"),
    make_completion("1", "abort"),
    make_completion("", "insufficient_system_resource"),
    make_error(200, "Provider returned error", code=502),
    Response({"error": "overloaded"}),
    Response({"object": "error", "message": "engine died", "code": 500}),
    Response({"choices": [{"message": {"content": "1"}, "error": {"code": 502, "message": "disconnected"}}]}),
    Response({"choices": []}),
    Response({"choices": None}),
    Response({"choices": [{"message": None}]}),
    Response(b"\n  \n"),
    Response(b'{"choices": [{"mess'),
]


@pytest.mark.parametrize("response", TRANSIENT_FAILURES)
def test_failure_with_status_200_is_retried(server, response):
    server.queued_responses = [response]
    assert get_probabilities(server) == SECOND_CANDIDATE


@pytest.mark.parametrize("response", TRANSIENT_FAILURES)
def test_failure_with_status_200_is_never_scored_or_cached(server, tmp_path, response):
    server.respond = lambda request: response
    with pytest.raises(InputError, match="no answer"):
        get_probabilities(server, retries=2)
    assert len(server.requests) == 3
    assert not list(tmp_path.glob("cache/chat/*/*"))


@pytest.mark.parametrize(
    "response",
    [
        make_completion("the red", "length"),
        make_completion("the red", "content_filter"),
        make_completion("red red red", "repetition"),
        make_completion(None, refusal="I cannot help with that."),
        make_error(400, "The response was filtered", code="content_filter"),
        make_error(400, "Could not finish the message because max_tokens or model output limit was reached."),
    ],
)
def test_incomplete_message_is_counted_and_not_sent(server, response):
    server.respond = lambda request: response
    for _ in ("from the server", "from the cache"):
        results = play_speaker(server)
        assert results["chat"]["speaker"]["unreadable_answers"] == 3
        assert results["words"] == 0
        assert "unreadable" in " ".join(results["notes"])


def test_filtered_choice_is_unreadable(server):
    server.respond = lambda request: make_completion("2", "content_filter")
    assert get_probabilities(server) == UNIFORM


def test_reasoning_is_not_sent_to_the_listener(server):
    server.respond = lambda request: make_completion("[THINK]It is the second one.[/THINK]blue")
    assert play_speaker(server)["words"] == 1


@pytest.mark.parametrize("response", [make_error(429, "Too many requests"), make_error(200, "Slow down", code=429)])
def test_retry_delays_exceed_a_per_minute_quota(server, delays, response):
    server.respond = lambda request: response if sum(delays) < 90 else make_completion("2")
    assert get_probabilities(server) == SECOND_CANDIDATE


def test_rate_limited_request_is_not_starved_by_concurrent_requests(server):
    def answer_request(request):
        if len(server.requests) <= 8:
            listener.client.endpoint.success_count += 1  # a parallel request consumed the renewed quota
            return make_error(429, "Too many requests")
        return make_completion("2")

    server.respond = answer_request
    listener = ChatListener("m", url=server.url, retries=2)
    assert ask_listener("colors", listener, COLORS, "green").probabilities == SECOND_CANDIDATE


def test_retry_after_is_obeyed(server, delays):
    server.queued_responses = [Response({}, 429, "7")]
    get_probabilities(server)
    assert delays == [7]


@pytest.mark.parametrize(
    "response", [Response({}, 429, "86400"), make_error(429, "Check your billing details", code="insufficient_quota")]
)
def test_exhausted_quota_raises_without_a_retry(server, delays, response):
    server.respond = lambda request: response
    with pytest.raises(InputError, match="429"):
        get_probabilities(server)
    assert not delays


def test_cache_of_the_previous_release_is_used(server, tmp_path):
    request = {"messages": [{"role": "user", "content": RELEASED_PROMPT}], "temperature": 0.0}
    digest = hashlib.sha256(json.dumps([server.url, "m", request], separators=(",", ":")).encode()).hexdigest()
    path = tmp_path / "cache" / "chat" / digest[:2] / f"{digest}.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"format": 1, "text": "No. 2", "is_cut": false}')
    assert get_probabilities(server) == SECOND_CANDIDATE
    assert not server.requests


def test_fingerprint_equals_that_of_the_previous_release(server):
    listener = ChatListener("m", url=server.url)
    listener.bind_game(load_game("colors"))
    template = RELEASED_PROMPT.replace("1: #ff0000\n2: #00ff00\n3: #0000ff\n", "{candidates}\n{history}")
    assert listener.fingerprint_values == ["m", server.url, template.replace("green", "{message}"), None, None, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_prompt_file_is_decoded_like_a_table(server, tmp_path, encoding):
    prompt = "Décris l'objet très brièvement, à la façon d'un élève.\nNe répète pas le numéro.\n"
    path = tmp_path / "prompt.txt"
    path.write_text(prompt, encoding, newline="\r\n")
    play("objects", ChatSpeaker("m", url=server.url, prompt=str(path)), "l0", episodes=1)
    assert server.requests[0]["messages"][0]["content"].startswith(prompt)
