"""RLlib's stock PPO trains the colour speaker, starting from the weights of S0."""

import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig

from refgame.experiments import play, pretrained_module, start_ray

ENV = "refgame.envs:refgame/ColorsSpeaker-v0"
SETTINGS = {"partner": "l0", "reward": "expected"}


def configure():
    return (
        PPOConfig()
        .environment(ENV, env_config=SETTINGS)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=128, gym_env_vectorize_mode="vector_entry_point")
        .rl_module(rl_module_spec=pretrained_module(gymnasium.make(ENV, **SETTINGS), "s0"))
        .training(train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=2, lr=0.002, use_kl_loss=False)
        .debugging(seed=0)
    )


def train(iterations=20):
    """Return the success rate of the speaker's sampled messages, before and after training."""
    start_ray()  # listens on loopback only
    algorithm = configure().build_algo()

    def measure_success():
        return play("colors", algorithm.get_module().agent, "l0", decoding="sample", judges=False)["success"]

    success_before = measure_success()
    for _ in range(iterations):
        algorithm.train()
    success_after = measure_success()
    algorithm.stop()
    return success_before, success_after


if __name__ == "__main__":
    print("success {:.3f} → {:.3f}".format(*train()))
