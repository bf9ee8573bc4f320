"""The environments' render modes."""

import gymnasium
import numpy as np
import pytest

import refgame.envs  # noqa: F401  (registers the environments)

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),  # the style advice of Gymnasium's checker
    pytest.mark.parametrize("env_id", ["refgame/ColorsListener-v0", "refgame/ImagesListener-v0"]),
]


def test_ansi_rendering_contains_the_message(env_id):
    env = gymnasium.make(env_id, render_mode="ansi")
    _, info = env.reset(seed=0)
    assert info["message"].replace("_", " ") in env.render()


def test_rgb_array_rendering_is_not_blank(env_id):
    env = gymnasium.make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    image = env.render()
    assert image.dtype == np.uint8
    assert image.std() > 10
