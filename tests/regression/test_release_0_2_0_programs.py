"""The programs in the manual and examples of release 0.2.0 still run. See `tests/released/README.md`."""

import doctest
import json
import runpy

import pytest
import torch
from helpers import REPOSITORY_ROOT, load_episodes, load_results

from refgame.app.notebook import ask_listener, play_episodes
from refgame.experiments import play

pytestmark = pytest.mark.usefixtures("release_0_2_0_files")

RELEASE_DIRECTORY = REPOSITORY_ROOT / "tests" / "released" / "0.2.0"
PROGRAMS_DIRECTORY = RELEASE_DIRECTORY / "programs"


def run_program(name):
    """Run `programs/{name}.py`, and return its global variables."""
    return runpy.run_path(str(PROGRAMS_DIRECTORY / f"{name}.py"))


@pytest.mark.slow
def test_tutorial_gives_documented_results():
    variables = run_program("tutorial")
    response = ask_listener("objects", "l2", variables["things"], "blue")
    assert response.probabilities == pytest.approx([0.6, 0.4, 0])
    assert variables["episodes"]["success"].mean() == pytest.approx(0.817, abs=0.02)
    assert variables["fitted"]["fitted"]["alpha"] == pytest.approx(3.17, abs=0.01)


def test_notebooks_page_gives_documented_message_and_choice():
    variables = run_program("notebooks")
    assert variables["said"].message == "teal"
    assert variables["picked"].choice == 1
    assert len(variables["episodes"]) == 60


def test_your_own_game_page_prints_released_success(capsys):
    run_program("your_own_game")
    expected_results = json.loads((RELEASE_DIRECTORY / "expected" / "results.json").read_text())
    assert float(capsys.readouterr().out) == pytest.approx(expected_results["faces"]["success"])


def test_objects_example_prints_rsa_probability(capsys):
    run_program("objects")
    assert float(capsys.readouterr().out) == pytest.approx(0.6)


def test_repeated_environment_example_plays_a_game_to_its_end():
    variables = run_program("repeated")
    assert variables["terminated"]
    assert variables["info"]["repetition"] == 2
    assert variables["observation"]["last_target"].sum() == 3


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_reward_function_example_trains(cli):
    arguments = ["game=objects", "speaker=./pair", "partners=[./pair]"]
    run_directory = cli("task=finetune", *arguments, "episodes=2048", "reward_function=reward_function.polite")
    assert load_results(run_directory)["success"] > 0.9


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_api_examples_pass():
    outcome = doctest.testfile(
        str(PROGRAMS_DIRECTORY / "api.txt"), module_relative=False, optionflags=doctest.IGNORE_EXCEPTION_DETAIL
    )
    assert outcome.failed == 0
    assert outcome.attempted > 90


@pytest.mark.slow
@pytest.mark.ray
def test_rllib_page_trains_and_saves_a_speaker():
    variables = run_program("rllib_algorithm")
    assert variables["result"]["success"] == pytest.approx(0.75, abs=0.08)
    assert play("colors", "runs/mine", "l0", episodes=200, judges=False)["success"] > 0.75


@pytest.mark.slow
@pytest.mark.ray
def test_wrapper_example_trains_a_speaker_to_avoid_a_word():
    def count_blue_messages(speaker):
        messages = play_episodes("colors", speaker, "l0", decoding="sample", episodes=200, judges=False)["message"]
        return sum("blue" in message.split() for message in messages)

    run_program("forbid_a_word")["train"](iterations=3)
    assert count_blue_messages("runs/no_blue") < 0.7 * count_blue_messages("s0")


@pytest.mark.slow
@pytest.mark.ray
def test_pretrained_ppo_example_starts_from_s0():
    success_before, success_after = run_program("rllib_from_s0")["train"](iterations=1)
    assert success_before == pytest.approx(0.745, abs=0.05)
    assert success_after == pytest.approx(success_before, abs=0.1)


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.parametrize(("name", "expected_success"), [("rllib_ppo", 1 / 3), ("rllib_two_seats", 1 / 2)])
def test_stock_rllib_examples_start_at_chance(name, expected_success):
    successes = run_program(name)["train"](iterations=1)
    assert successes == pytest.approx([expected_success], abs=0.12)


@pytest.mark.slow
def test_stable_baselines_example_starts_at_chance():
    success = run_program("sb3_ppo")["train"](steps=1024)
    assert success == pytest.approx(1 / 3, abs=0.2)


@pytest.mark.slow
@pytest.mark.ray
def test_tune_example_reports_trial_config_and_success():
    [trial] = run_program("tune_kl")["sweep"](weights=[0.03], iterations=2)
    assert trial.config["kl"] == 0.03
    assert trial.metrics["env_runners"]["success"] == pytest.approx(0.8, abs=0.08)


def save_tiny_language_model(directory):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    vocabulary = {word: token_id for token_id, word in enumerate(["<unk>", "A", "B", "C"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{{ messages[0].content }}"
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template).save_pretrained(directory)
    config = GPT2Config(vocab_size=4, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        GPT2LMHeadModel(config).save_pretrained(directory)


@pytest.mark.slow
def test_chat_listener_example_plays(cli, monkeypatch):
    import chat_listener

    save_tiny_language_model("language-model")
    monkeypatch.setattr(chat_listener, "MODEL", "./language-model")
    run_directory = cli("speaker=s0", "listener=chat_listener.ChatListener", "episodes=1", "judges=false")
    [record] = load_episodes(run_directory)
    expected = chat_listener.ChatListener().listen(record["context"], record["message"])
    assert record["probabilities"] == pytest.approx(expected, abs=1e-5)
