"""Fine-tuning of pretrained agents."""

import math

import pytest
import torch
from helpers import (
    FEW_STEPS_ARGUMENTS,
    get_chart_texts,
    list_trained_roles,
    load_curves,
    load_results,
    requires_two_cpus,
)

from refgame.agents import Speaker
from refgame.experiments import RunFolder, finetune, play
from refgame.games import Messages, Vocabulary

pytestmark = [pytest.mark.slow, pytest.mark.ray, pytest.mark.usefixtures("short_evaluations")]


def test_success_increases_and_saved_speakers_reload(cli):
    run_directory = cli("task=finetune", "episodes=40000", "snapshot_every=20000")

    results = load_results(run_directory)
    assert results["judged_success"] > results["before"]["judged_success"] + 0.03
    reloaded_results = load_results(cli(f"speaker={run_directory}", "listener=l0", "judges=false"))
    assert reloaded_results["success"] == results["success"]
    first_snapshot, _ = sorted((run_directory / "snapshots").iterdir())
    snapshot_results = load_results(cli(f"speaker={first_snapshot}", "listener=l0", "judges=false"))
    assert snapshot_results["success"] > results["before"]["success"]

    final_metrics = load_curves(run_directory)[-1]
    for tag in ("speaker/kl", "speaker/reward", "speaker/entropy", "judges/transformer", "by_condition/partner/close"):
        assert tag in final_metrics


def test_report_names_the_partners_and_plots_the_learning_curves(cli, open_report):
    page = open_report(cli("task=finetune", "episodes=4096", "keep=last"))

    assert "The speaker s0 learned from success in playing with l0 and contrast" in page.inner_text("#answer")
    chart_labels, _ = get_chart_texts(page)
    assert chart_labels.index("success (%)") < chart_labels.index("words a message")
    assert {"with l0", "judge: transformer"} <= set(chart_labels)
    assert chart_labels.count("episodes played") == 1


@requires_two_cpus
def test_remote_runners_receive_the_pretrained_weights(cli, colors):
    run_directory = cli("task=finetune", "lr=0", "workers=2", "episodes=4096", "partners=[l0]", "reward=success")

    final_metrics = load_curves(run_directory)[-1]
    expected_success = play(colors, "s0", "l0", decoding="sample", judges=False)["success"]
    assert final_metrics["speaker/success"] == pytest.approx(expected_success, abs=0.04)
    assert abs(final_metrics["speaker/kl"]) < 1e-4
    results = load_results(run_directory)
    assert results["success"] == results["before"]["success"]


@pytest.mark.data("colors")
def test_listener_with_rehearsal_retains_its_accuracy_on_human_messages(cli):
    arguments = ["learn=listener", "episodes=8192", "snapshot_every=4096", "keep=last"]
    run_directory = cli("task=finetune", *arguments)

    results = load_results(run_directory)
    assert list_trained_roles(run_directory) == ["listener"]
    assert results["chosen_after"] == 8192
    assert results["before"]["human_dev"] > 0.87
    assert results["human_dev"] > results["before"]["human_dev"] - 0.02


@pytest.mark.parametrize(
    ("arguments", "role"),
    [
        pytest.param("game=images", "speaker", marks=pytest.mark.data("visa")),
        ("learn=listener listener=examples.tensor_listener.BagOfWords rehearsal=0 lr=0.02", "listener"),
    ],
)
def test_few_steps_train_only_the_learner(cli, arguments, role):
    run_directory = cli("task=finetune", *FEW_STEPS_ARGUMENTS, *arguments.split())

    assert list_trained_roles(run_directory) == [role]
    final_metrics = load_curves(run_directory)[-1]
    assert {f"{role}/success", f"{role}/entropy", "success/validator"} <= final_metrics.keys()
    assert all(map(math.isfinite, final_metrics.values()))


def test_initial_speaker_is_selected_if_training_degrades_it(cli):
    results = load_results(cli("task=finetune", "speaker=tuned", "lr=1", "episodes=4096"))
    assert results["chosen_after"] == 0
    assert results["success"] == results["before"]["success"]
    assert results["success"] > 0.97
    assert "the start was kept" in cli.stdout


def test_weights_stay_finite_with_empty_messages_and_nan_gradients(colors, tmp_path):
    class NanGradientSpeaker(Speaker):
        """Sends "red" or an empty message. Every second gradient is NaN."""

        vocabulary = Vocabulary(["red"])
        gradient_call_count = 0

        def __init__(self):
            super().__init__()
            self.logits = torch.nn.Parameter(torch.zeros(2))

        def speak(self, context, target, decoding, dice):
            tokens = dice.sample_categorical(self.logits.expand(len(target), -1), decoding.count)
            return Messages(tokens[..., None], self.vocabulary)

        def score(self, context, target, messages, max_words=None):
            log_probs = self.logits.log_softmax(-1)[messages.tokens[..., 0]]
            if log_probs.requires_grad:
                NanGradientSpeaker.gradient_call_count += 1
                factor = math.nan if NanGradientSpeaker.gradient_call_count % 2 else 1
                log_probs.register_hook(lambda gradient: gradient * factor)
            return log_probs

    settings = {"partners": ["random"], "validator": "random", "word_cost": 0.5, "entropy": 0.01, "episodes": 8192}
    with RunFolder(tmp_path) as run_folder:
        finetune(colors, run_folder, NanGradientSpeaker(), **settings)

    logits = torch.load(tmp_path / "checkpoint.pt")["learner"]["rl_module"]["speaker"]["agent.logits"]
    assert logits.isfinite().all()
    assert logits[0] > logits[1]  # the word cost favours the empty message
    for metrics in load_curves(tmp_path):
        assert all(map(math.isfinite, metrics.values()))
