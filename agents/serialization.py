"""Saving and loading of agents as `ROLE.json` and `ROLE.safetensors` or `ROLE_adapter/`.

Loading never executes stored code.
"""

from pathlib import Path
from typing import Any

from torch import Tensor

from refgame.games import Game, InputError
from refgame.utils.io import read_json, read_tensors, write_json, write_tensors

from .base import Agent, Speaker
from .llm.huggingface import HuggingFaceAgent
from .llm.settings import get_adapter_directory
from .registry import find_network

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
OTHER_ROLE = {"speaker": "listener", "listener": "speaker"}


def has_saved_agent(directory: Path, role: str) -> bool:
    """Return whether `directory` contains a saved agent of `role`."""
    return (directory / f"{role}.json").is_file()


def save_agent(agent: Agent, folder: Path | str, origin: dict[str, Any] | None = None) -> None:
    """Save `agent`, with its weights in their current precision.

    Args:
        agent: a speaker or a listener.
        folder: the output directory. Its path can then be used as the agent's name.
        origin: the agent's provenance; by default, `agent.origin`. Its `game` is checked on loading.

    >>> save_agent(load_listener("l0", load_game("colors")), "my-listener")
    >>> play("colors", "s0", "./my-listener", episodes=20)["episodes"]
    20
    """
    directory = Path(folder)
    role = "speaker" if isinstance(agent, Speaker) else "listener"
    directory.mkdir(parents=True, exist_ok=True)
    _write_weights(agent, directory, role)
    architecture = _get_architecture_name(type(agent))
    metadata = {"architecture": architecture, "origin": origin or agent.origin, "config": agent.config}
    write_json(directory / f"{role}.json", metadata, indent=None)


def _write_weights(agent: Agent, directory: Path, role: str) -> None:
    """Write the weights of `agent` to `directory`. Those of a Hugging Face model are only its adapter's, if any."""
    if isinstance(agent, HuggingFaceAgent):
        if agent.adapter:
            agent.adapter.save_weights(get_adapter_directory(directory, role))
        return
    weights = {}
    saved_tensor_ids = set()
    for key, tensor in agent.state_dict(keep_vars=True).items():
        if id(tensor) not in saved_tensor_ids:  # a shared tensor is saved once, under its first key
            weights[key] = tensor.detach()
        saved_tensor_ids.add(id(tensor))
    write_tensors(directory / f"{role}.safetensors", weights)


def _get_architecture_name(agent_class: type[Agent]) -> str:
    """Return the `architecture` of a registered class, and the import path of any other, even of its subclass."""
    if agent_class.architecture and find_network(agent_class.architecture) is agent_class:
        return agent_class.architecture
    return f"{agent_class.__module__}.{agent_class.__qualname__}"


def load_pretrained_agent(subdirectory: str, role: str, game: Game) -> Agent:
    """Load the pretrained agent of `role` from `subdirectory` of `WEIGHTS_DIRECTORY`."""
    return load_saved_agent(WEIGHTS_DIRECTORY / subdirectory, role, game)


def load_saved_agent(directory: Path, role: str, game: Game, user_class: type[Agent] | None = None) -> Agent:
    """Load the agent of `role` from `directory`, and check that it was trained for `game`.

    If only the other role is saved there, return the agent that shares its weights. `user_class` is the class of a
    user-defined architecture, which is never imported from the name in the file.
    """
    saved_role = role if has_saved_agent(directory, role) else OTHER_ROLE[role]
    if not has_saved_agent(directory, saved_role):
        raise InputError(f"{directory} contains no {role}")
    saved_agent = _read_agent(directory, saved_role, game, user_class)
    game.provenance.check_origin(saved_agent.origin, str(directory))
    agent = saved_agent if saved_role == role else saved_agent.get_shared_weights_agent()
    if agent is None:
        raise InputError(f"{directory} contains a {saved_role} but no {role}")
    agent.origin = saved_agent.origin
    return agent


def _read_agent(directory: Path, role: str, game: Game, user_class: type[Agent] | None) -> Agent:
    """Build the agent of `role` from its files in `directory`, as `user_class` or else as a registered network."""
    metadata = read_json(directory / f"{role}.json")
    architecture = metadata.get("architecture")
    agent_class = user_class or find_network(architecture, game.kit)
    if agent_class is None:
        raise InputError(
            f"{directory} needs the class {architecture!r}: "
            f"if you trust that code, name the agent {architecture}:{directory}"
        )
    try:
        agent = agent_class(**metadata["config"])
        agent.origin = dict(metadata["origin"])
        agent.is_built_from_class = user_class is not None
        weights = _load_weights(agent, directory, role)
    except InputError:
        raise
    except KeyError, TypeError, ValueError, RuntimeError:
        raise InputError(
            f"{directory}: {role}.json and the saved weights do not match the architecture {architecture!r}"
        ) from None
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{directory}: the {role} has weights that are not finite")
    return agent.eval()


def _load_weights(agent: Agent, directory: Path, role: str) -> dict[str, Tensor]:
    """Load the weights that `_write_weights` wrote to `directory` into `agent`, and return them."""
    if isinstance(agent, HuggingFaceAgent):
        if agent.adapter:
            agent.adapter.load_weights(get_adapter_directory(directory, role))
        return agent.state_dict()
    weights = read_tensors(directory / f"{role}.safetensors")
    state = agent.state_dict(keep_vars=True)
    first_keys_by_id = {id(tensor): key for key, tensor in reversed(state.items())}
    agent.load_state_dict({key: weights[first_keys_by_id[id(tensor)]] for key, tensor in state.items()})
    return weights
