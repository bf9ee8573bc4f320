"""Validation of the keyword arguments of a Python call."""

from types import SimpleNamespace

import pytest
import torch
from helpers import TEST_DATA_DIRECTORY

from refgame.experiments import play
from refgame.experiments.evaluation.plan import EvaluationPlan
from refgame.games import InputError, load_game, read_rounds

COLOR_TABLE = TEST_DATA_DIRECTORY / "one-game.csv"


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"episodes": 1.5}, "episodes.*integer"),
        ({"epsiodes": 5}, "did you mean episodes"),
        ({"rounds": COLOR_TABLE, "episodes": 5}, "episodes has no effect"),
        ({"rounds": 5}, "rounds.*data frame"),
        ({"rsa": {"alpha": 2}}, "rsa.alpha has no effect"),
        ({"rsa": {"alfa": 2}}, "did you mean alpha"),
        ({"rsa": 2}, "rsa must be"),
    ],
)
def test_error_names_invalid_setting(colors, settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        play(colors, "s0", "l0", **settings)


def test_unused_split_is_rejected_with_game_instance(colors):
    with pytest.raises(InputError, match="split has no effect"):
        play(colors, split="test")


def test_unused_episodes_is_rejected_with_loaded_rounds(colors):
    rounds = read_rounds(colors, COLOR_TABLE)
    with pytest.raises(InputError, match="episodes has no effect"):
        play(colors, rounds=rounds, episodes=5)


@pytest.mark.slow
def test_device_setting_reaches_the_game(monkeypatch, tiny_pictures):
    def raise_game_device(game, settings):
        raise InputError(str(game.device))

    torch_with_gpu = SimpleNamespace(device=torch.device, cuda=SimpleNamespace(is_available=lambda: True))
    monkeypatch.setattr("refgame.utils.devices.torch", torch_with_gpu)
    monkeypatch.setattr(EvaluationPlan, "from_settings", raise_game_device)
    with pytest.raises(InputError, match="cuda"):
        play("pictures", device="cuda", **tiny_pictures)
    with pytest.raises(InputError, match="cuda"):
        play(load_game("pictures", **tiny_pictures), device="cuda")
