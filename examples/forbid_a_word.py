"""A Gymnasium wrapper penalizes the word "blue", and the speaker finds other ways to say it."""

import gymnasium
from ray.tune import register_env

from refgame.experiments import SuccessConfig, start_ray


class Forbid(gymnasium.vector.VectorWrapper):
    def __init__(self, env, word):
        super().__init__(env)
        self.token = env.unwrapped.words.index(word)

    def step(self, actions):
        observation, reward, terminated, truncated, info = super().step(actions)
        penalty = (actions == self.token).any(-1)
        return observation, reward - penalty, terminated, truncated, info


def make_env(config):
    env = gymnasium.make_vec("refgame.envs:refgame/ColorsSpeaker-v0", 1024, partner="l0", reward="expected")
    return Forbid(env, "blue")


def train(folder="runs/no_blue", iterations=30):
    """Train, and save the speaker in `folder`. It then plays with: python run.py speaker=runs/no_blue"""
    start_ray()
    register_env("no blue", make_env)
    algorithm = SuccessConfig().environment("no blue").debugging(seed=0).build_algo()
    for _ in range(iterations):
        metrics = algorithm.train()["env_runners"]
        print(f"success {metrics['success']:.3f}, return {metrics['episode_return_mean']:.3f}")
    algorithm.save_agents(folder)
    algorithm.stop()


if __name__ == "__main__":
    train()
