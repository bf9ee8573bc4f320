"""Every game's agents keep their tensors on the input's device, and give the CPU's results on CUDA."""

import pytest
import torch
from helpers import load_episodes, make_dice

from refgame.agents import load_judges, load_listener, load_speaker, play_rounds
from refgame.games import load_game

pytestmark = pytest.mark.parametrize(
    ("game_name", "game_settings", "speaker_name", "listener_name"),
    [
        ("colors", {}, "s1", "le"),
        ("colors", {"context_size": 5}, "best", "best"),
        ("colors", {}, "s2", "l3"),
        ("colors", {}, "random", "random"),
        ("grids", {}, "s1", "best"),
        ("images", {}, "s1", "l2"),
        ("images", {}, "dan", "l1"),
        ("images", {"max_words": 3}, "s1", "l2"),
        ("tangrams", {"context_size": 3}, "s1", "best"),
    ],
)


def test_no_tensor_is_created_on_the_default_device(game_name, game_settings, speaker_name, listener_name):
    """A tensor on the `meta` device fails in an operation with a CPU tensor, as one on a GPU would."""
    game = load_game(game_name, **game_settings)
    speaker = load_speaker(speaker_name, game)
    dice = make_dice(4)
    for listener in (load_listener(listener_name, game), *load_judges(game).values()):
        expected = play_rounds(game, speaker, listener, game.deal(dice), dice, sample=True)
        with torch.device("meta"):
            actual = play_rounds(game, speaker, listener, game.deal(dice), dice, sample=True)
        assert torch.allclose(actual.log_probs, expected.log_probs, atol=1e-4)


@pytest.mark.slow
@pytest.mark.gpu
def test_cuda_and_cpu_play_the_same_episodes(cli, game_name, game_settings, speaker_name, listener_name):
    arguments = [f"game={game_name}", f"speaker={speaker_name}", f"listener={listener_name}"]
    arguments += ["episodes=300", "decoding=sample"]
    arguments += [f"{key}={value}" for key, value in game_settings.items()]
    cpu_episodes = load_episodes(cli(*arguments, "device=cpu"))
    cuda_episodes = load_episodes(cli(*arguments, "device=cuda"))
    is_equal = [
        all(cpu_episode[key] == cuda_episode[key] for key in ("context", "message", "choice"))
        for cpu_episode, cuda_episode in zip(cpu_episodes, cuda_episodes, strict=True)
    ]
    assert sum(is_equal) >= 297
