"""The study's Flask app validates requests, and reveals neither other participants nor internal errors."""

import pytest
from helpers import load_episodes

from refgame.app.study.pages import make_app
from refgame.app.study.server import wrap_proxy_middleware
from refgame.games import InputError

VALID_ANSWER = {"step": 1, "answer": 0, "milliseconds": 5}


@pytest.fixture
def service(open_study):
    """A study in which participants choose their role."""
    with open_study(speaker="s0", listener="l0", feedback=False) as study_service:
        yield study_service


@pytest.fixture
def app(service):
    flask_app = make_app(service, "secret")
    flask_app.wsgi_app = wrap_proxy_middleware(flask_app.wsgi_app, 8000)
    return flask_app


@pytest.fixture
def client(app):
    return app.test_client()


def join_study(client, role, participant_id="anna", path="/"):
    """Submit the welcome form, and return the URL of the session's current round."""
    response = client.post(path, data={"seat": role, "participant": participant_id})
    return response.location.replace("play", "/round", 1)


def test_participant_id_is_unique_ignoring_case(app, client):
    join_study(client, "listener", "anna")
    response = app.test_client().post("/", data={"seat": "listener", "participant": "Anna"})
    assert "is taken" in response.text


def test_answer_to_unpresented_round_is_rejected(client):
    round_url = join_study(client, "listener")
    assert client.post(round_url, json=VALID_ANSWER).status_code == 400


def test_only_speaker_receives_target(app, client):
    listener_url = join_study(client, "listener")
    speaker_url = join_study(app.test_client(), "speaker", "", path="/?PROLIFIC_PID={{%PROLIFIC_PID%}}")
    assert "target" in client.get(speaker_url).json
    assert "target" not in client.get(listener_url).json


@pytest.mark.parametrize(
    ("role", "overrides"),
    [
        ("listener", {"answer": 3}),
        ("listener", {"step": 2}),
        ("listener", {"milliseconds": "x"}),
        ("speaker", {"answer": " "}),
        ("speaker", {"answer": 0}),
        ("speaker", {"answer": "x" * 3000}),
    ],
)
def test_invalid_answer_is_rejected_and_not_saved(service, client, role, overrides):
    round_url = join_study(client, role)
    assert client.get(round_url).json["step"] == 1
    assert client.post(round_url, json=VALID_ANSWER | overrides).status_code == 400
    assert client.get(round_url).json["step"] == 1
    assert not service.episodes_path.exists()


def test_only_first_answer_to_a_round_is_saved(client):
    round_url = join_study(client, "listener")
    client.get(round_url)
    assert client.post(round_url, json=VALID_ANSWER).json == {}
    assert client.post(round_url, json=VALID_ANSWER).json == {}
    assert client.post(round_url, json=VALID_ANSWER | {"answer": 1}).json == {"answered_elsewhere": True}
    assert [episode["choice"] for episode in load_episodes("run")] == [0]


@pytest.mark.parametrize("path", ["/round?game=x", "/progress", "/progress?key=é"])
def test_wrong_token_or_key_gets_404(client, path):
    join_study(client, "listener")
    assert client.get(path).status_code == 404


def test_participant_id_appears_only_on_progress_page(client):
    join_study(client, "listener", "anna")
    assert "anna" in client.get("/progress?key=secret").text
    assert "anna" not in client.get("/").text


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [("evil.example:8000", 400), ("lab.example", 200), ("lab.example:8443", 200), ("[::1]:8000", 200)],
)
def test_foreign_host_header_is_rejected_only_with_the_server_port(client, host, expected_status):
    assert client.get("/", headers={"Host": host}).status_code == expected_status


def test_agent_error_is_logged_and_hidden_from_participant(service, client, monkeypatch, caplog):
    def raise_server_error(*args):
        raise InputError("chat:m at http://inside:11434 gave no answer")

    listener = service.design.partners_by_participant_role["speaker"]["l0"]
    monkeypatch.setattr(listener, "compute_choice_scores", raise_server_error)
    round_url = join_study(client, "speaker")
    client.get(round_url)
    response = client.post(round_url, json=VALID_ANSWER | {"answer": "blue"})
    assert response.status_code == 503
    assert "inside" not in response.text
    assert "inside" in caplog.text


def test_resume_button_works_only_in_the_browser_that_joined(service, app, client):
    game_url = client.post("/", data={"seat": "listener", "participant": "anna"}).location
    form = {"resume": service.session_store.find_by_participant("anna").game}
    assert client.post("/", data=form).location == game_url
    assert app.test_client().post("/", data=form).status_code == 400
