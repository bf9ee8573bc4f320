"""RLlib's stock PPO trains a colour listener with a partner that says one word."""

import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

from refgame.experiments import start_ray

WORDS = ["blue", "green", "purple", "grey", "pink", "yellow", "brown", "red", "orange"]  # any other word becomes <unk>


def make_env(config):
    # RLlib seeds an environment with seed + runner + environment, and these sums collide: `stream` separates them.
    env = gymnasium.make(
        "refgame.envs:refgame/ColorsListener-v0", max_words=1, vocabulary=WORDS, stream=config.worker_index
    )
    return gymnasium.wrappers.FlattenObservation(env)


def configure():
    register_env("listener", make_env)
    return (
        PPOConfig()
        .environment("listener")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8, gym_env_vectorize_mode="sync")
        .training(train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=6, lr=0.006, use_kl_loss=False)
        .rl_module(model_config={"fcnet_hiddens": [64, 64]})
        .reporting(metrics_num_episodes_for_smoothing=1000)
        .debugging(seed=0)
    )


def train(iterations=60, enough=1.0):
    """Return the success rate after each iteration. Training stops once it reaches `enough`."""
    start_ray()  # listens on loopback only
    algorithm = configure().build_algo()
    successes = []
    while len(successes) < iterations and max(successes, default=0) < enough:
        successes.append(algorithm.train()["env_runners"]["episode_return_mean"])
    algorithm.stop()
    return successes


if __name__ == "__main__":
    print(f"success {train()[-1]:.3f}")
