"""The tasks `train`, `reproduce` and `compare` resume after an interruption, and repeat no finished work."""

from pathlib import Path

import pytest
from helpers import get_chart_texts, load_results, skip_without_model

from refgame.baselines.colors import best, reproduce
from refgame.utils.checkpoint_store import CheckpointStore

pytestmark = pytest.mark.slow


def interrupt_on_save(monkeypatch, save_number, name_substring=""):
    """Raise `KeyboardInterrupt` instead of the `save_number`th save of a state whose name has `name_substring`."""
    save_state = CheckpointStore.save_state
    matching_names = []

    def save_or_interrupt(self, name, state):
        if self.directory and name_substring in self.prefix + name:
            matching_names.append(name)
            if len(matching_names) == save_number:
                raise KeyboardInterrupt
        save_state(self, name, state)

    monkeypatch.setattr(CheckpointStore, "save_state", save_or_interrupt)


def run_until_save(cli, arguments, save_number, name_substring=""):
    """Run the command with `interrupt_on_save`, and assert that it exits with a hint to resume."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        interrupt_on_save(patch, save_number, name_substring)
        cli(*arguments)
    assert exit_info.value.code == 130
    assert "resume=true" in cli.capsys.readouterr().err


@pytest.mark.parametrize(
    ("model_arguments", "save_number"), [("model=l0", 3), ("model=s0 recipe=paper", 2), ("model=best", 5)]
)
def test_resumed_training_gives_identical_weights(cli, french_corpus, monkeypatch, model_arguments, save_number):
    if model_arguments == "model=best":
        skip_without_model("sentence-transformers/all-MiniLM-L6-v2")
        color_names = [{"pale blue": (0.8, 0.8, 1.0), "dark red": (0.5, 0.0, 0.0)}]
        monkeypatch.setattr(best, "load_xkcd_names", lambda: color_names)
        monkeypatch.setattr(best, "LISTENER_CONFIGS", best.LISTENER_CONFIGS[3:4])
        monkeypatch.setattr("refgame.baselines.colors.word_vectors._GENERAL_WORD_COUNT", 50)
    arguments = ["task=train", french_corpus, "epochs=3", *model_arguments.split()]
    reference_directory = cli(*arguments)

    arguments.append("out=stopped")
    run_until_save(cli, arguments, save_number)
    assert "epochs=3" in cli.capture_error(*arguments, "epochs=4", "resume=true")
    interrupt_on_save(monkeypatch, 3, "fit")  # reached only if training restarts from the first epoch
    resumed_directory = cli(*arguments, "resume=true")

    for path in [*reference_directory.glob("*.safetensors"), reference_directory / "curves.csv"]:
        assert (resumed_directory / path.name).read_bytes() == path.read_bytes()


def test_color_tables_resume_and_are_consistent(cli, corpus, monkeypatch, open_report):
    monkeypatch.setattr(reproduce, "load_corpus", lambda game: corpus | {"dev": corpus["dev"][:600]})
    arguments = ["task=reproduce", "split=dev", "out=tables"]
    run_until_save(cli, arguments, 1, "best")
    interrupt_on_save(monkeypatch, 1, "l2")  # reached only if a finished listener is evaluated again
    run_directory = cli(*arguments, "resume=true")

    results = load_results(run_directory)
    metrics_by_listener = results["listeners"]["dev"]
    assert list(metrics_by_listener) == ["l0", "l1", "l2", "la", "lb", "lc", "le", "le2", "best", "human"]
    assert min(metrics["success"] for metrics in metrics_by_listener.values()) > 0.8
    expected_difference = metrics_by_listener["le"]["success"] - metrics_by_listener["l0"]["success"]
    assert metrics_by_listener["le"]["against_l0"]["difference"] == pytest.approx(expected_difference)
    for metrics in results["behaviour"].values():
        assert metrics["words"]["far"] < metrics["words"]["close"]
        assert metrics["superlatives"]["far"] < metrics["superlatives"]["close"]
    assert "84.84" in cli.stdout

    page = open_report(run_directory)
    assert "84.84% in Monroe et al. (2017)" in page.inner_text("h1")
    assert {"ours", "Brickner"} <= set(get_chart_texts(page)[0])


@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations", "single_process")
def test_color_comparison_resumes_and_runs_every_arm(cli, corpus, monkeypatch):
    small_corpus = {"train": corpus["train"], "test": corpus["test"][:500]}
    monkeypatch.setattr("refgame.experiments.papers.comparison.load_corpus", lambda _: small_corpus)
    monkeypatch.setattr("refgame.experiments.papers.arms.load_corpus", lambda _: small_corpus)
    monkeypatch.setattr("refgame.experiments.papers.replicate._EVALUATION_ROUND_COUNT", 300)
    arguments = ["task=compare", "seeds=1", "shares=[0.01]", "episodes=2048", "out=study"]
    run_until_save(cli, arguments, 1, "fine-tuned, no tie")
    weights_path = Path("study/seed0/tuned-0.01/speaker.safetensors")
    modification_time = weights_path.stat().st_mtime_ns
    interrupt_on_save(monkeypatch, 1, "fit")  # reached only if a supervised model is trained again
    run_directory = cli(*arguments, "resume=true")

    metrics_by_arm = {arm["arm"]: arm["best"] for arm in load_results(run_directory)["arms"]}
    expected_arms = ["supervised", "supervised + S1", "fine-tuned", "fine-tuned, no tie", "success alone"]
    assert list(metrics_by_arm) == expected_arms
    assert metrics_by_arm["success alone"]["judged"]["mean"] < metrics_by_arm["supervised + S1"]["judged"]["mean"]
    assert metrics_by_arm["supervised"]["people_coverage"]["mean"] > 0.1
    assert metrics_by_arm["success alone"]["people_coverage"]["mean"] == 0
    assert (run_directory / "comparison.png").exists()
    assert weights_path.stat().st_mtime_ns == modification_time
    assert weights_path.with_suffix(".json").stat().st_size < 5000
