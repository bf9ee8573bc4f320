"""Which tasks select a GPU, and whole tasks on CUDA."""

from functools import partial
from types import SimpleNamespace

import gymnasium
import pytest
import torch
from helpers import DATA_DIRECTORY, load_results

import refgame.envs  # noqa: F401  (registers the environments)
from refgame.games import InputError
from refgame.utils.downloads import fetch_file

TRAINING_JOB = "refgame.experiments.supervised.train.TrainingJob"
FINETUNE_TRAINER = "refgame.experiments.rl.finetune.FinetuneTrainer"


@pytest.mark.parametrize(
    ("arguments", "device_consumer", "expected_device"),
    [
        ("task=train model=s0", TRAINING_JOB, "cpu"),
        ("task=train model=s0 device=cuda", TRAINING_JOB, "cuda"),
        ("task=train model=fakes.UnpicklableNetworkListener", TRAINING_JOB, "cuda"),
        ("task=train game=images photos=.", TRAINING_JOB, "cuda"),
        ("task=finetune", FINETUNE_TRAINER, "cpu"),
        ("task=finetune partners=[fakes.UnpicklableNetworkListener]", FINETUNE_TRAINER, "cuda"),
        ("task=compare game=images", "refgame.experiments.papers.comparison.SeedReplicate", "cpu"),
        ("task=reproduce game=objects", "refgame.baselines.objects.reproduce.Trial", "cpu"),
    ],
)
def test_auto_selects_the_cpu_only_for_small_built_in_networks(
    cli, monkeypatch, arguments, device_consumer, expected_device
):
    def raise_device_type(*args):
        device = next(argument for argument in args if isinstance(argument, torch.device))
        raise InputError(device.type)

    torch_with_cuda = SimpleNamespace(device=torch.device, cuda=SimpleNamespace(is_available=lambda: True))
    monkeypatch.setattr("refgame.utils.devices.torch", torch_with_cuda)
    monkeypatch.setattr(device_consumer, raise_device_type)
    monkeypatch.setattr("refgame.baselines.objects.exact_rsa.fetch_file", partial(fetch_file, download=False))
    assert cli.capture_error(*arguments.split()) == f"error: {expected_device}"


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.ray
def test_workers_share_one_gpu(cli):
    arguments = ["speaker=s0", "listener=l0", "episodes=20000", "device=cuda"]
    local_results = load_results(cli(*arguments, "workers=0"))
    worker_results = load_results(cli(*arguments, "workers=2"))
    assert worker_results["success"] == pytest.approx(local_results["success"], abs=0.001)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.ray
@pytest.mark.data("colors", "visa")
@pytest.mark.usefixtures("short_evaluations")
@pytest.mark.parametrize("argument", ["workers=2", "learn=both", "game=images"])
def test_finetuning_on_cuda_increases_success(cli, argument):
    results = load_results(cli("task=finetune", "device=cuda", "episodes=40000", argument))
    assert results["success"] > results["before"]["success"] + 0.01


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
@pytest.mark.parametrize(
    "arguments", ["algorithm=gumbel noise=0.05", "algorithm=reinforce population=2 num_learners=1"]
)
def test_training_from_scratch_converges_on_cuda(cli, arguments):
    common_arguments = ["task=finetune", "game=objects", "attributes=[10,10]", "pretrained=false", "episodes=100000"]
    results = load_results(cli(*common_arguments, "device=cuda", *arguments.split()))
    assert results["success"] > 0.8


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.data("colors", "visa")
@pytest.mark.parametrize(
    "arguments",
    ["model=s0 epochs=2", "model=contrast epochs=1", "model=s0 recipe=paper epochs=1", "game=images model=dan"],
)
def test_supervised_training_converges_on_cuda(cli, arguments):
    metrics = load_results(cli("task=train", "device=cuda", *arguments.split()))["dev"]
    assert metrics.get("accuracy", metrics.get("attribute_f1")) > 0.55


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("env_id", ["refgame/ColorsSpeaker-v0", "refgame/ImagesListener-v0"])
def test_environment_rewards_on_cuda_match_the_cpu(env_id):
    def sample_rewards(device):
        envs = gymnasium.make_vec(env_id, 500, device=device)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        _, rewards, *_ = envs.step(envs.action_space.sample())
        return rewards

    assert (sample_rewards("cuda") == sample_rewards("cpu")).mean() > 0.99


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.data("colors")
@pytest.mark.parametrize(
    "arguments",
    [
        ["task=fit", "speaker=s1"],
        ["task=fit", "listener=l2"],
        ["speaker=s1", f"corpus={DATA_DIRECTORY / 'colors' / 'filteredCorpus.csv'}", "people=true"],
    ],
)
def test_estimates_from_human_data_on_cuda_match_the_cpu(cli, arguments):
    expected = load_results(cli(*arguments, "episodes=500", "device=cpu"))
    actual = load_results(cli(*arguments, "episodes=500", "device=cuda"))
    assert actual.get("log_likelihood") == pytest.approx(expected.get("log_likelihood"), rel=0.01)
    expected_coverage = expected.get("people", {}).get("coverage")
    assert actual.get("people", {}).get("coverage") == pytest.approx(expected_coverage, abs=0.05)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("game_name", ["tangrams", "pictures"])
def test_repeated_games_on_cuda_match_the_cpu(cli, tiny_pictures, game_name):
    arguments = [f"game={game_name}", "speaker=adaptive", "listener=adaptive", "repetitions=3", "episodes=50"]
    if game_name == "pictures":
        arguments += [f"{key}={value}" for key, value in tiny_pictures.items()]
    expected = load_results(cli(*arguments, "device=cpu"))["by_repetition"]
    actual = load_results(cli(*arguments, "device=cuda"))["by_repetition"]
    assert actual == pytest.approx(expected, abs=0.03)
