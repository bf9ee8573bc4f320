"""`task=reproduce` for the object and image games. The colour game's is in `test_resume_training.py`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import DATA_DIRECTORY, load_results, requires_two_cpus

from refgame.baselines.images.reproduce import reproduce_image_tables
from refgame.baselines.objects import exact_rsa, reproduce
from refgame.experiments import RunFolder
from refgame.utils.downloads import fetch_file

pytestmark = pytest.mark.slow


@pytest.fixture
def two_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def shorten_spec(spec):
    """Return `spec` with two seeds, and 1,024 episodes per arm."""
    settings_by_arm = {arm: settings | {"episodes": 1024} for arm, settings in spec.settings_by_arm.items()}
    return replace(spec, seed_count=2, settings_by_arm=settings_by_arm)


@pytest.mark.ray
@pytest.mark.usefixtures("two_threads")
@requires_two_cpus
def test_object_replications_run_in_parallel_over_seeds(cli, monkeypatch):
    """The process count is the default, one per thread."""
    specs = {name: shorten_spec(spec) for name, spec in reproduce.REPLICATION_SPECS.items()}
    monkeypatch.setattr(reproduce, "REPLICATION_SPECS", specs)
    monkeypatch.setattr(exact_rsa, "fetch_file", partial(fetch_file, download=False))
    with monkeypatch.context() as patch:
        patch.delattr(reproduce.Trial, "train_agents")  # so a trial can run only in another process
        results = load_results(cli("task=reproduce", "game=objects", "split=dev"))

    arms = results["replacing_listeners"].values()
    baseline, treatment, difference = [arm["topographic_similarity"]["values"] for arm in arms]
    assert difference == pytest.approx(np.subtract(treatment, baseline))
    assert baseline[0] != baseline[1]
    assert len(results["length_against_frequency"]) == 7
    assert results["qing_franke"]["alpha"] == pytest.approx(2.901, abs=1e-3)
    assert "Li & Bowling" in cli.stdout
    if (DATA_DIRECTORY / "pragmods").exists():
        assert "0.928" in cli.stdout

    summaries = results["generalisation"]["decay and variety"]
    assert summaries["held_out_success"]["mean"] < 0.5
    torch.set_num_threads(1)  # as in each of the processes
    spec = specs["generalisation"]
    for seed in range(2):
        trial = reproduce.Trial(spec.game_settings, seed, torch.device("cpu"), "dev")
        expected = spec.run_trial(trial, **spec.settings_by_arm["decay and variety"])
        for name in ("held_out_success", "posdis"):
            assert summaries[name]["values"][seed] == pytest.approx(expected[name])


@pytest.mark.data("visa")
@pytest.mark.usefixtures("single_process")
def test_image_models_outperform_the_random_baseline(images, tmp_path, monkeypatch):
    monkeypatch.setattr("refgame.baselines.images.training._STEPS_PER_EPOCH", 28)
    with RunFolder(tmp_path) as run_folder:
        results = reproduce_image_tables(images, run_folder, 0, torch.device("cpu"), "dev", folds=1)

    for metric_name in ("discriminative_f1", "attribute_f1"):
        for model_name in ("dan", "best", "classifier"):
            assert results[metric_name][model_name] > 0.5
        assert results[metric_name]["random"] < 0.3
    assert results["success"]["s1"] > results["success"]["s0"]
