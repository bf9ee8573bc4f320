"""Rendering of the environments' current rounds. Unlike the listener's observation, a frame shows the target."""

from typing import Any

import numpy as np
from rich.console import Console

from refgame.games.rendering import render_episode_line, render_episodes_image

from .core import BatchedEnvCore

RENDER_MODES = ["rgb_array", "ansi"]


def render_envs(core: BatchedEnvCore, render_mode: str) -> list[Any]:
    """Return one frame per sub-environment of `core`: an image for `render_mode="rgb_array"`, else a line of text."""
    episodes = core.get_episode_records()
    if render_mode == "rgb_array":
        return [np.array(render_episodes_image(core.game, [episode])) for episode in episodes]
    lines = [render_episode_line(core.game, episode) for episode in episodes]
    console = Console(force_terminal=True, color_system="truecolor", no_color=False)
    with console.capture() as capture:
        console.print(*lines, sep="\n", soft_wrap=True)
    return list(capture.get().splitlines())
