"""Thread-safe calls to a study's agents, with the chat usage of each call."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy

from refgame.agents.base import Agent
from refgame.agents.llm.chat import ChatAgent, find_chat_agents, pop_usage_counts
from refgame.agents.llm.client import USAGE_KEYS
from refgame.games import Game

from .session_store import SessionStore


class AgentDispatcher:
    """Gives each call exclusive use of an agent, so that its usage counters belong to that call alone.

    A chat agent is copied once for each concurrent call, so no participant waits for another's request. Any other
    agent runs under `game_lock`, since it may not be thread-safe.
    """

    def __init__(self, game: Game, game_lock: AbstractContextManager, session_store: SessionStore) -> None:
        self.game = game
        self.game_lock = game_lock
        self.session_store = session_store
        self._idle_copies: dict[Agent, list[Agent]] = defaultdict(list)
        self._pool_lock = threading.Lock()

    def call_agent[A: Agent, T](
        self, agent: A, agent_name: str, role: str, function: Callable[[A], T]
    ) -> tuple[T, bool]:
        """Return `function(agent)`, and whether a chat model gave an unreadable answer during the call.

        The usage is stored under `agent_name` and `role`, even if `function` raises.
        """
        with self._acquire_agent(agent) as acquired_agent:
            try:
                result = function(acquired_agent)
            finally:
                usage = self._store_usage(acquired_agent, agent_name, role)
        return result, usage["unreadable_answers"] > 0

    def _store_usage(self, agent: Agent, agent_name: str, role: str) -> Counter[str]:
        """Move the chat usage counts of `agent` to the session store, and return them."""
        if not find_chat_agents(agent):
            return Counter()
        usage = dict(zip(USAGE_KEYS, pop_usage_counts(agent), strict=True))
        if any(usage.values()):
            self.session_store.save_chat_usage(agent_name, role, usage)
        return Counter(usage)

    @contextmanager
    def _acquire_agent[A: Agent](self, agent: A) -> Iterator[A]:
        """Yield a pooled copy of a chat `agent`, or any other `agent` itself while holding `game_lock`."""
        if not isinstance(agent, ChatAgent):
            with self.game_lock:
                yield agent
            return
        with self._pool_lock:
            idle_copies: list = self._idle_copies[agent]
            # The memo argument makes the copy share the game.
            agent_copy = idle_copies.pop() if idle_copies else deepcopy(agent, {id(self.game): self.game})
        try:
            yield agent_copy
        finally:
            with self._pool_lock:
                idle_copies.append(agent_copy)
