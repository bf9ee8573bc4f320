"""Counts and limits the requests to chat models, since providers may charge for each."""

from collections.abc import Iterable

from refgame.agents.adaptive.speaker import DESCRIPTION_COUNT, AdaptiveSpeaker
from refgame.agents.base import Agent
from refgame.agents.llm.chat import find_chat_agents
from refgame.agents.rsa.listener import PragmaticListener

_DEFAULT_ROUND_COUNT = 100
_DEFAULT_GAME_COUNT = 5
_MAX_DEFAULT_REQUESTS = 1000


def count_requests(agents: Iterable[Agent], context_size: int) -> int:
    """Return an upper bound on the chat requests that `agents` send in one turn each, without retries."""
    request_count = 0
    for agent in agents:
        message_count = agent.count_scored_messages(context_size)
        if any(isinstance(module, PragmaticListener) for module in agent.modules()):
            message_count += 1  # the received message, in addition to the alternatives
        if isinstance(agent, AdaptiveSpeaker):
            message_count *= DESCRIPTION_COUNT
        request_count += len(find_chat_agents(agent)) * message_count
    return request_count


def count_round_requests(speakers: Iterable[Agent], listeners: Iterable[Agent], context_size: int) -> int:
    """Return `count_requests` for one round, in which every listener receives every speaker's message."""
    speakers = list(speakers)
    return count_requests(speakers, context_size) + len(speakers) * count_requests(listeners, context_size)


def get_default_episode_count(requests_per_round: int, rounds_per_episode: int) -> int:
    """Return the episode count to use if `episodes` is not set, reduced to fit `_MAX_DEFAULT_REQUESTS` if possible."""
    default_count = _DEFAULT_ROUND_COUNT if rounds_per_episode == 1 else _DEFAULT_GAME_COUNT
    max_count = _MAX_DEFAULT_REQUESTS // (requests_per_round * rounds_per_episode)
    return max(1, min(default_count, max_count))


def print_request_count(request_count: int) -> None:
    """Print `request_count`, the upper bound on a run's chat requests, unless it is 0."""
    if request_count:
        print(f"Sending up to {request_count:,} requests to chat models, not counting retries.", flush=True)
