"""Fine-tuning with `pretrained=false`, in which a language emerges. Each algorithm is trained to convergence once."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import FEW_STEPS_ARGUMENTS, list_trained_roles, load_curves, load_episodes, load_results

from refgame.agents import load_listener
from refgame.games import load_game

pytestmark = pytest.mark.usefixtures("short_evaluations")

FROM_SCRATCH_ARGUMENTS = ("task=finetune", "pretrained=false")


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.parametrize(("algorithm", "episode_count"), [("gumbel", 20_000), ("reinforce", 200_000), ("ppo", 200_000)])
def test_algorithm_converges_and_generalizes_to_held_out_objects(cli, algorithm, episode_count):
    game_arguments = ["game=objects", "attributes=[20,20]"]
    training_arguments = ["vocab_size=20", "max_words=3", f"algorithm={algorithm}", f"episodes={episode_count}"]
    run_directory = cli(*FROM_SCRATCH_ARGUMENTS, *game_arguments, *training_arguments)

    results = load_results(run_directory)
    assert results["before"]["held_out_success"] < 0.1
    assert results["held_out_success"] > 0.45
    assert results["language"]["posdis"] > results["before"]["language"]["posdis"] + 0.1
    assert any("weight_decay=0.3 and variety=4" in note for note in results["notes"])
    reloaded_results = load_results(cli(*game_arguments, f"speaker={run_directory}", f"listener={run_directory}"))
    assert reloaded_results["success"] == results["success"]


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.parametrize(
    "arguments",
    [
        "game=colors algorithm=gumbel max_words=2 noise=0.05",
        "game=images algorithm=gumbel max_words=2 noise=0.05",
        "game=examples.faces.Faces algorithm=gumbel max_words=2 noise=0.05",
        "game=colors vocab_size=8 max_words=1",
        "game=images vocab_size=8 max_words=1",
        "game=objects algorithm=gumbel straight_through=true word_cost=0.5 word_cost_power=3",
        "game=objects algorithm=reinforce impatient=true word_cost=0.5 word_cost_power=3",
        "game=objects network=recurrent algorithm=gumbel impatient=true noise=0.05",
    ],
)
def test_few_steps_train_both_agents(cli, arguments):
    run_directory = cli(*FROM_SCRATCH_ARGUMENTS, *FEW_STEPS_ARGUMENTS, *arguments.split())

    assert list_trained_roles(run_directory) == ["listener", "speaker"]
    final_metrics = load_curves(run_directory)[-1]
    assert {"speaker/reward", "speaker/words", "listener/success", "success/own"} <= final_metrics.keys()
    assert all(map(math.isfinite, final_metrics.values()))
    assert load_results(run_directory)["judges"] == {}  # no judge knows the emergent language


@pytest.mark.slow
@pytest.mark.ray
def test_recurrent_agents_converge_without_pressure_toward_compositionality(cli):
    game_arguments = ["game=objects", "attributes=[3,3]"]
    run_directory = cli(*FROM_SCRATCH_ARGUMENTS, *game_arguments, "network=recurrent", "episodes=20000")
    results = load_results(run_directory)
    assert results["success"] > 0.9
    assert not any("compositionality" in note for note in results["notes"])
    reloaded_results = load_results(cli(*game_arguments, f"speaker={run_directory}", f"listener={run_directory}"))
    assert reloaded_results["success"] == results["success"]


@pytest.mark.slow
@pytest.mark.ray
def test_every_member_of_a_population_is_trained_and_saved(cli):
    game_arguments = ["game=objects", "attributes=[12]"]
    training_arguments = ["algorithm=reinforce", "population=3", "episodes=6144"]
    run_directory = cli(*FROM_SCRATCH_ARGUMENTS, *game_arguments, *FEW_STEPS_ARGUMENTS, *training_arguments)

    success_matrix = load_results(run_directory)["population"]
    assert list(success_matrix) == ["1", "2", "3"]
    for member, success_by_listener in success_matrix.items():
        assert list(success_by_listener) == ["1", "2", "3"]
        assert list_trained_roles(run_directory, f"population/{member}") == ["listener", "speaker"]

    population_directory = run_directory / "population"
    pair_arguments = [f"speaker={population_directory / '2'}", f"listener={population_directory / '3'}"]
    assert load_results(cli(*game_arguments, *pair_arguments))["success"] == success_matrix["2"]["3"]

    game = load_game("objects", attributes=[12])
    first_listener = load_listener(population_directory / "1", game)
    second_listener = load_listener(population_directory / "2", game)
    assert not torch.allclose(first_listener.vectors, second_listener.vectors)


@pytest.mark.slow
@pytest.mark.ray
def test_last_checkpoint_is_selected_after_a_replacement(cli):
    arguments = ["game=colors", "algorithm=gumbel", "max_words=1", "episodes=4608", "replace_every=4096"]
    results = load_results(cli(*FROM_SCRATCH_ARGUMENTS, *arguments))
    assert results["chosen_after"] == 4608  # although its listener has had only one step


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("task=finetune algorithm=gumbel", "algorithm=gumbel needs agents"),
        ("task=finetune pretrained=false network=recurrent", "network has no effect on game=colors"),
        ("task=finetune population=2", "learn=both"),
        ("task=finetune reward_function=no.such", "no.such"),
        ("task=finetune pretrained=false algorithm=gumbel episodes=4608 replace_every=9999", "replace_every=9999"),
        ("task=reproduce game=objects attributes=[3,3]", "attributes has no effect on task=reproduce"),
    ],
)
def test_invalid_settings_give_a_one_line_error(cli, arguments, expected_message):
    assert expected_message in cli.capture_error(*arguments.split())


@pytest.mark.slow
def test_zipf_skews_the_targets_and_the_success_without_words(cli):
    run_directory = cli("game=objects", "attributes=[10]", "zipf=1", "speaker=s0", "listener=l0", "episodes=6000")
    episodes = load_episodes(run_directory)

    target_counts = Counter(episode["context"][episode["target"]] for episode in episodes)
    frequencies = [count / 6000 for _, count in target_counts.most_common()]
    harmonic_number = sum(1 / rank for rank in range(1, 11))
    assert frequencies == pytest.approx([1 / rank / harmonic_number for rank in range(1, 11)], abs=0.015)
    assert {len(set(episode["context"])) for episode in episodes} == {3}

    # Each message is the target's name, and the best guess without it is the most frequent candidate.
    message_counts = Counter(episode["message"] for episode in episodes)
    is_guessed = [max(episode["context"], key=message_counts.get) == episode["message"] for episode in episodes]
    language = load_results(run_directory)["language"]
    assert language["success_without_words"] == pytest.approx(np.mean(is_guessed), abs=0.02)
    assert "without hearing a word" in cli.stdout
