"""The training scripts in `examples/`, and the pretrained agents as modules of RLlib's stock PPO."""

import gymnasium
import pytest
from helpers import make_dice, requires_two_cpus, run_speaker
from ray.rllib.algorithms import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig

from examples import forbid_a_word, rllib_from_s0, rllib_ppo, rllib_two_seats, tune_kl
from refgame.agents import load_listener, load_speaker
from refgame.experiments import play, pretrained_module, start_ray

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def measure_word_frequency(word, speaker_spec, game):
    """Return the fraction of the speaker's sampled messages that contain `word`."""
    dice = make_dice(2000)
    texts = run_speaker(game, load_speaker(speaker_spec, game), game.deal(dice), dice, sample=True).texts()
    return sum(word in text.split() for text in texts) / len(texts)


def test_sb3_ppo_trains_a_listener():
    from examples import sb3_ppo

    assert sb3_ppo.train(16_000) > 0.42  # chance is 1/3


# The next two train until they reach a threshold, because the number of iterations depends on the CPU's rounding.
@pytest.mark.ray
def test_rllib_ppo_trains_a_listener():
    assert rllib_ppo.train(enough=0.42)[-1] >= 0.42


@pytest.mark.ray
def test_rllib_ppo_trains_both_roles():
    assert rllib_two_seats.train(enough=0.75)[-1] >= 0.75


@pytest.mark.ray
def test_rllib_ppo_improves_the_pretrained_speaker(colors):
    initial_success, final_success = rllib_from_s0.train(iterations=8)
    assert initial_success == play(colors, "s0", "l0", decoding="sample", judges=False)["success"]
    assert final_success > initial_success + 0.05


@pytest.mark.ray
@pytest.mark.parametrize("role", ["speaker", "listener"])
def test_first_return_of_rllib_ppo_is_the_pretrained_pairs_success(colors, role, request):
    start_ray()
    env_id = f"refgame/Colors{role.title()}-v0"
    env_config = {"decoding": "sample"}
    config = rllib_from_s0.configure() if role == "speaker" else PPOConfig().training(train_batch_size_per_learner=1024)
    config.env_config = {}
    config.environment(env_id, env_config=env_config)
    config.reporting(metrics_num_episodes_for_smoothing=1024)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=128, gym_env_vectorize_mode="vector_entry_point")
    config.rl_module(rl_module_spec=pretrained_module(gymnasium.make(env_id, **env_config)))
    config.training(num_epochs=1, lr=0.0, use_kl_loss=True, entropy_coeff=0.01)
    algorithm = config.debugging(seed=0).build_algo()
    request.addfinalizer(algorithm.stop)
    result = algorithm.train()

    dice = make_dice(3000)
    rounds = colors.deal(dice)
    messages = run_speaker(colors, load_speaker("s0", colors), rounds, dice, sample=True)
    probs = load_listener("l0", colors).listen(rounds.context, messages, dice)[:, 0].exp()
    # As the speaker's partner, the listener takes the argmax. As the policy, it samples.
    rewards = probs.argmax(-1) == rounds.target if role == "speaker" else probs[range(3000), rounds.target]
    assert result["env_runners"]["episode_return_mean"] == pytest.approx(rewards.float().mean().item(), abs=0.045)
    assert abs(result["learners"]["default_policy"]["mean_kl_loss"]) < 1e-4


@pytest.mark.ray
@requires_two_cpus
def test_tune_sweeps_the_kl_coefficient(tmp_path, colors, request):
    trials = tune_kl.sweep(tmp_path, weights=(0.0, 1.0), iterations=6)
    assert not trials.errors
    # The scheduler may stop a trial after its third iteration.
    divergences = {trial.config["kl"]: trial.metrics_dataframe["env_runners/speaker/kl"][2] for trial in trials}
    assert divergences[0.0] > 1.5 * divergences[1.0]

    best_algorithm = Algorithm.from_checkpoint(trials.get_best_result().checkpoint)
    request.addfinalizer(best_algorithm.stop)
    assert best_algorithm.config.kl == 0
    assert best_algorithm.iteration == 6
    assert play(colors, best_algorithm.agents["speaker"], "l0", decoding="sample", judges=False)["success"] > 0.8


@pytest.mark.ray
def test_speaker_stops_using_a_word_that_a_wrapper_penalizes(tmp_path, colors):
    forbid_a_word.train(tmp_path, iterations=12)
    assert measure_word_frequency("blue", "s0", colors) > 0.1
    assert measure_word_frequency("blue", tmp_path, colors) < 0.01
    assert measure_word_frequency("green", tmp_path, colors) > 0.1


@pytest.mark.ray
@requires_two_cpus
def test_two_runners_with_two_envs_each_play_different_rounds(request):
    def sample_observations(runner):
        return [episode.get_observations(0).tobytes() for episode in runner.sample(num_episodes=20)]

    start_ray()
    algorithm = rllib_ppo.configure().env_runners(num_env_runners=2, num_envs_per_env_runner=2).build_algo()
    request.addfinalizer(algorithm.stop)
    results = algorithm.env_runner_group.foreach_env_runner(sample_observations, local_env_runner=False)

    observations = [observation for runner_observations in results for observation in runner_observations]
    assert len(observations) >= 40
    assert len(set(observations)) == len(observations)
