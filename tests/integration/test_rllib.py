"""`SuccessConfig` and `Success`, used through RLlib's API."""

from copy import deepcopy

import gymnasium
import pytest
import torch
from helpers import find_non_loopback_addresses, requires_two_cpus
from ray.rllib.algorithms import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module import RLModule
from ray.tune import register_env
from ray.tune.registry import ENV_CREATOR, _global_registry

from refgame.agents.registry import load_game_agents
from refgame.experiments import Success, SuccessConfig, play, start_ray
from refgame.games import InputError

pytestmark = [pytest.mark.slow, pytest.mark.ray, pytest.mark.filterwarnings("ignore")]

OBJECT_GAME_SETTINGS = {"attributes": [4], "context_size": 2}


class OptionsDroppingWrapper(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.fixture
def build_algorithm(request):
    """A function that builds the algorithm of a config, which is stopped after the test."""
    start_ray()

    def build_with_finalizer(config):
        algorithm = config.build_algo()
        request.addfinalizer(algorithm.stop)
        return algorithm

    return build_with_finalizer


def make_colors_config(**training_settings):
    config = SuccessConfig().environment("refgame/ColorsSpeaker-v0", env_config={"partner": "l0"})
    return config.training(**{"train_batch_size": 512} | training_settings).debugging(seed=0)


def make_objects_config(**training_settings):
    config = SuccessConfig().environment("refgame/ObjectsSpeaker-v0", env_config=OBJECT_GAME_SETTINGS)
    defaults = {"pretrained": False, "vocab_size": 6, "train_batch_size": 256}
    return config.training(**defaults | training_settings).debugging(seed=0)


def make_registered_config(make_env):
    """Register `make_env` under a new name, and return a config with that environment."""
    env_name = f"env {id(make_env)}"
    register_env(env_name, lambda _: make_env())
    return SuccessConfig().environment(env_name).debugging(seed=0)


def make_speaker_env(env_count=8, **settings):
    return gymnasium.make_vec("refgame/ColorsSpeaker-v0", env_count, **settings)


def copy_weights(algorithm):
    """Return the parameters of all agents of `algorithm` as one vector."""
    agents = [agent for _, agent in sorted(algorithm.agents.items())]
    return torch.cat([parameter.flatten() for agent in agents for parameter in agent.parameters()])


def test_result_has_success_and_return_under_rllibs_keys(build_algorithm, colors):
    config = make_colors_config(lr=0, reward="success", train_batch_size=4000).evaluation(evaluation_interval=2)
    algorithm = build_algorithm(config)

    first_result = algorithm.train()
    success = first_result["env_runners"]["success"]
    assert success == pytest.approx(play(colors, "s0", "l0", decoding="sample", judges=False)["success"], abs=0.035)
    assert first_result["env_runners"]["episode_return_mean"] == pytest.approx(success)
    assert first_result["num_env_steps_sampled_lifetime"] == 4000
    assert "evaluation" not in first_result

    second_result = algorithm.train()
    assert second_result["num_env_steps_sampled_lifetime"] == 8000
    assert second_result["env_runners"]["num_episodes"] == 4000
    assert "total_loss" in second_result["learners"]["speaker"]
    expected_success = play(colors, "s0", "l0", decoding="best", judges=False)["success"]
    assert second_result["evaluation"]["env_runners"]["success"] == pytest.approx(expected_success, abs=0.03)


def test_callbacks_are_called_and_their_metrics_are_reported(build_algorithm):
    events = []

    class MetricsCallback(RLlibCallback):
        def on_episode_end(self, *, episode, metrics_logger, **_):
            value = episode.get_return() * episode.get_infos(-1)["success"]
            metrics_logger.log_value("success_count", value, reduce="sum")

        def on_train_result(self, *, result, **_):
            result["custom_key"] = "custom value"

    config = make_colors_config(reward="success")
    config.callbacks(MetricsCallback, on_algorithm_init=lambda **_: events.append("init"))
    result = build_algorithm(config).train()

    assert result["env_runners"]["success_count"] == pytest.approx(512 * result["env_runners"]["success"])
    assert result["custom_key"] == "custom value"
    assert events == ["init"]


def test_restored_algorithm_trains_like_the_original(build_algorithm, tmp_path, request):
    original = build_algorithm(make_objects_config(algorithm="gumbel", population=2, replace_every=700))
    for _ in range(2):
        original.train()
    original.save_to_path(tmp_path)

    module = RLModule.from_checkpoint(tmp_path / "learner_group" / "learner" / "rl_module" / "speaker2")
    assert torch.equal(module.agent.layer.weight, original.agents["speaker2"].layer.weight)
    restored = Algorithm.from_checkpoint(str(tmp_path))
    request.addfinalizer(restored.stop)
    assert isinstance(restored, Success)
    assert torch.equal(copy_weights(restored), copy_weights(original))

    for algorithm in (original, restored):
        result = algorithm.train()
        assert result["training_iteration"] == 3
        assert result["num_env_steps_sampled_lifetime"] == 1536
    assert torch.allclose(copy_weights(restored), copy_weights(original), atol=1e-5)


def test_checkpoint_restores_wrappers_without_the_registered_env(build_algorithm, tmp_path, request):
    def make_env():
        return gymnasium.wrappers.vector.TransformReward(make_speaker_env(64), lambda reward: reward - 10)

    config = make_registered_config(make_env).training(train_batch_size=64)
    build_algorithm(config).save_to_path(tmp_path)
    _global_registry.unregister(ENV_CREATOR, config.env)

    restored = Algorithm.from_checkpoint(str(tmp_path))
    request.addfinalizer(restored.stop)
    metrics = restored.train()["env_runners"]
    assert metrics["episode_return_mean"] == pytest.approx(metrics["success"] - 10)


@requires_two_cpus
def test_two_learners_match_one_and_listen_on_loopback_only(build_algorithm):
    local_algorithm = build_algorithm(make_colors_config(algorithm="reinforce").learners(num_learners=0))
    distributed_algorithm = build_algorithm(make_colors_config(algorithm="reinforce").learners(num_learners=2))
    initial_weights = copy_weights(local_algorithm)
    local_algorithm.train()
    distributed_algorithm.train()

    expected_weights = copy_weights(local_algorithm)
    mean_update = (expected_weights - initial_weights).abs().mean()
    assert (copy_weights(distributed_algorithm) - expected_weights).abs().mean() < 0.02 * mean_update
    results = distributed_algorithm.learner_group.foreach_learner(lambda learner: learner.module.get_state())
    first_state, second_state = [result.get()["speaker"] for result in results]
    for name in first_state:
        assert (first_state[name] == second_state[name]).all(), name
    assert find_non_loopback_addresses() == []


def test_replaced_listener_is_at_chance_and_then_learns(build_algorithm):
    config = SuccessConfig().environment("refgame/ObjectsSpeaker-v0", env_config={"attributes": [12]})
    config.training(pretrained=False, train_batch_size=1024, replace_every=15 * 1024).debugging(seed=0)
    algorithm = build_algorithm(config)
    success_rates = [algorithm.train()["env_runners"]["success"] for _ in range(22)]
    assert success_rates[14] > 0.7
    assert success_rates[15] < 0.45
    assert success_rates[-1] > 0.7


def test_reward_wrapper_of_a_single_env_changes_what_the_listener_learns(build_algorithm):
    def make_inverted_env():
        env = gymnasium.make("refgame/ObjectsListener-v0", **OBJECT_GAME_SETTINGS)
        return gymnasium.wrappers.TransformReward(env, lambda reward: 1 - reward)

    game = make_inverted_env().unwrapped.core.game
    words = game.wrapped_game.words_by_attribute[0]
    _, listener = load_game_agents(game.kit).make_untrained_soft_agents(game, words)
    config = make_registered_config(make_inverted_env).training(listener=listener, train_batch_size=64, lr=0.2)
    algorithm = build_algorithm(config)
    for _ in range(8):
        algorithm.train()
    assert play(game, "s0", algorithm.agents["listener"], episodes=300)["success"] < 0.15


@pytest.mark.parametrize("algorithm_name", ["ppo", "reinforce", "gumbel"])
def test_every_algorithm_optimizes_the_reward_function(build_algorithm, algorithm_name):
    def penalize_two_words(episode):
        return episode["reward"] - 10 * (episode["message"] in ("w0", "w1"))

    config = make_objects_config(algorithm=algorithm_name, reward_function=penalize_two_words, variety=0)
    algorithm = build_algorithm(config)
    returns = [algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(15)]
    assert returns[0] < -1.5
    assert returns[-1] > 0.5


def test_copy_of_a_built_config_takes_new_settings(build_algorithm):
    built_config = build_algorithm(make_objects_config()).config
    config = built_config.copy(copy_frozen=False).training(variety=0.5).debugging(seed=5)
    settings = build_algorithm(config).finetune_setup.settings
    assert settings.variety == 0.5
    assert settings.seed == 5


def test_grad_clip_limits_the_update(build_algorithm):
    algorithm = build_algorithm(make_objects_config(grad_clip=1e-14, grad_clip_by="value", weight_decay=0))
    initial_weights = copy_weights(algorithm)
    algorithm.train()
    assert torch.allclose(copy_weights(algorithm), initial_weights, atol=1e-4)


def test_set_state_and_set_weights_restore_earlier_weights(build_algorithm):
    algorithm = build_algorithm(make_objects_config())
    algorithm.train()
    saved_weights = copy_weights(algorithm)
    saved_state = deepcopy(algorithm.get_state())
    algorithm.train()
    assert not torch.allclose(copy_weights(algorithm), saved_weights)

    algorithm.set_state(saved_state)
    assert torch.equal(copy_weights(algorithm), saved_weights)
    untrained_algorithm = build_algorithm(make_objects_config())
    untrained_algorithm.set_weights(algorithm.get_weights())
    assert torch.equal(copy_weights(untrained_algorithm), saved_weights)


@pytest.mark.parametrize(
    ("make_config", "expected_message"),
    [
        (lambda: make_colors_config(algorithm="gumbel"), "algorithm=gumbel.*speak_softly"),
        (lambda: make_colors_config(reward="naming"), "reward=naming"),
        (lambda: make_colors_config(temperature=2), "temperature.*algorithm=gumbel"),
        (lambda: make_colors_config(learn="listener"), "learn=listener.*environment.*speaker"),
        (lambda: make_colors_config(reward_function=lambda _: None), "reward_function.*None"),
        (lambda: make_colors_config(reward_function=lambda _: float("nan")), "finite.*reward_function"),
        (lambda: make_colors_config(lr=-1), "lr.*-1"),
        (lambda: make_colors_config(algorithm="reinforce", num_epochs=2), "algorithm=reinforce.*num_epochs=2"),
        (lambda: make_colors_config().env_runners(explore=False), "^explore"),
        (lambda: make_colors_config().evaluation(evaluation_config={"explore": True}), "^evaluation_config"),
        (lambda: make_objects_config().environment(env_config={"partner": "l0"}), "partners.*pretrained=false"),
        (lambda: SuccessConfig().environment("CartPole-v1"), "env=CartPole-v1"),
        (lambda: make_registered_config(lambda: OptionsDroppingWrapper(make_speaker_env())), "wrapper.*options"),
        (lambda: make_registered_config(lambda: make_speaker_env(7)), "multiple of samples=4"),
        (lambda: make_registered_config(lambda: make_speaker_env(vocabulary=["red", "blue"])), "speaker.*vocabulary="),
    ],
)
def test_invalid_config_is_rejected(build_algorithm, make_config, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_algorithm(make_config()).train()
