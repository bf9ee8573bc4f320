"""`PromptedGame`: a game as prompts and rewards."""

import json

import pytest
from helpers import load_episodes

from refgame.envs import PromptedGame
from refgame.experiments import play
from refgame.games import InputError


def test_a_speaker_gets_the_rounds_and_the_success_of_play(tmp_path):
    play("colors", "s0", "l0", tmp_path, episodes=60, seed=3, judges=False)
    episodes = load_episodes(tmp_path)
    game = PromptedGame("colors", "speaker", "l0", seed=3)
    targets = [row["target"] for row in game.get_prompts(range(60))]
    assert targets == [episode["context"][episode["target"]] for episode in episodes]
    rewards = game.score_completions([episode["message"] for episode in episodes], range(60))
    assert rewards == [episode["choice"] == episode["target"] for episode in episodes]


def test_a_listener_gets_the_messages_of_play(tmp_path):
    play("objects", "s1", "l0", tmp_path, episodes=10)
    rows = PromptedGame("objects", "listener", "s1").get_prompts(range(10))
    for row, episode in zip(rows, load_episodes(tmp_path), strict=True):
        assert f'The speaker wrote: "{episode["message"]}"' in row["prompt"][0]["content"]
        assert row["target"] == str(episode["target"] + 1)


def test_a_speakers_prompt_names_the_targets_number():
    for row in PromptedGame("objects").get_prompts(range(10)):
        content = row["prompt"][0]["content"]
        number = content.partition("Describe number ")[2][0]
        assert f"{number}: {row['target']}\n" in content


def test_completions_can_be_chat_messages_in_any_order_and_with_repeats():
    game = PromptedGame("objects", word_cost=0.1)
    rows = game.get_prompts([7, 2, 7])
    completions = [[{"role": "assistant", "content": f'<think>Hm.</think>"{row["target"]}"'}] for row in rows]
    assert game.score_completions(completions, [7, 2, 7]) == pytest.approx([0.7] * 3)


def test_only_a_listeners_correct_number_is_rewarded():
    game = PromptedGame("objects", "listener")
    [row] = game.get_prompts([0])
    wrong_number = str(int(row["target"]) % 3 + 1)
    assert game.score_completions([row["target"], wrong_number, "1 or 2 or 3"], [0, 0, 0]) == [1, 0, 0]


def test_training_rounds_differ_from_evaluation_rounds():
    training_rows = PromptedGame("colors", is_training=True).get_prompts(range(100))
    evaluation_prompts = [row["prompt"] for row in PromptedGame("colors").get_prompts(range(100))]
    assert not any(row["prompt"] in evaluation_prompts for row in training_rows)


def test_pictures_are_json_and_do_not_reveal_names():
    [row] = PromptedGame("objects", as_pictures=True).get_prompts([0])
    prompt = json.dumps(row["prompt"])
    assert prompt.count("data:image/") == 3
    assert row["target"] not in prompt


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"role": "judge"}, "role"),
        ({"partner": "human"}, "partner=human"),
        ({"role": "listener", "word_cost": 1}, "word_cost"),
        ({"is_training": True, "split": "test"}, "split"),
    ],
)
def test_invalid_settings_are_refused(settings, expected_message):
    with pytest.raises(InputError, match=expected_message):
        PromptedGame("objects", **settings)


def test_completions_and_episodes_must_match():
    with pytest.raises(InputError, match="same length"):
        PromptedGame("objects").score_completions(["red"], [0, 1])
