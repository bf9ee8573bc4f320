"""RLlib's stock PPO takes the colour speaker's seat, and starts from S0 and not from nothing."""

import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig

from refgame.experiments import play, pretrained_module, start_ray

ENV, SETTINGS = "refgame.envs:refgame/ColorsSpeaker-v0", {"partner": "l0", "reward": "expected"}


def configure():
    return (
        PPOConfig()
        .environment(ENV, env_config=SETTINGS)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=128, gym_env_vectorize_mode="vector_entry_point")
        .rl_module(rl_module_spec=pretrained_module(gymnasium.make(ENV, **SETTINGS), "s0"))
        .training(train_batch_size_per_learner=256, minibatch_size=256, num_epochs=2, lr=0.002, use_kl_loss=False)
        .debugging(seed=0)
    )


def train(iterations=20):
    """Returns the success of the speaker's samples, before and after."""
    start_ray()  # on this machine alone
    algorithm = configure().build_algo()

    def success():
        return play("colors", algorithm.get_module().agent, "l0", decoding="sample", judges=False, episodes=300)["success"]

    before = success()
    for _ in range(iterations):
        algorithm.train()
    after = success()
    algorithm.stop()
    return before, after


if __name__ == "__main__":
    print("success {:.3f} → {:.3f}".format(*train()))
