"""Defaults that limit the number of requests to a chat model."""

import re

import pytest
from chat_server import run_chat_server
from helpers import load_results

from refgame.agents import ChatListener
from refgame.experiments import RunFolder, finetune, play
from refgame.games import InputError


@pytest.fixture
def chat_server():
    with run_chat_server() as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_episode_count"),
    [
        ("speaker=chat:m listener=l0", 100),
        ("game=objects speaker=s0 listener=chat:m repetitions=2", 5),
        ("speaker=s1@chat:m listener=l0", 41),
        pytest.param("speaker=human listener=chat:m", 100, marks=pytest.mark.data("colors")),
        pytest.param("speaker=chat:m listener=l0 people=true", 100, marks=pytest.mark.data("colors")),
    ],
)
def test_default_episode_count_limits_requests(cli, chat_server, arguments, expected_episode_count):
    run_directory = cli(*arguments.split(), f"chat.url={chat_server.url}", "judges=false")
    count_match = re.match(r"Sending up to ([\d,]+)", cli.stdout)
    printed_request_count = int(count_match[1].replace(",", ""))
    assert load_results(run_directory)["episodes"] == expected_episode_count
    assert 0 < len(chat_server.requests) <= printed_request_count
    assert printed_request_count <= 1000


def test_request_count_is_printed_before_first_request(colors, chat_server, capsys):
    stdout_before_requests = []
    default_respond = chat_server.respond

    def capture_stdout_and_respond(request):
        stdout_before_requests.append(capsys.readouterr().out)
        return default_respond(request)

    chat_server.respond = capture_stdout_and_respond
    play(colors, "s0", ChatListener("m", url=chat_server.url), episodes=3, judges=False)
    assert stdout_before_requests[0].startswith("Sending up to 3 requests")


def test_finetune_with_chat_partner_requires_episodes(colors, chat_server, tmp_path):
    partner = ChatListener("m", url=chat_server.url)
    with RunFolder(tmp_path) as run_folder, pytest.raises(InputError, match="episodes="):
        finetune(colors, run_folder, partners=[partner])
    assert not chat_server.requests
