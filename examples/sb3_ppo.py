"""Stable-Baselines3's stock PPO trains a colour listener with a partner that says one word."""

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import refgame.envs  # noqa: F401  (registers the environments)

WORDS = ["blue", "green", "purple", "grey", "pink", "yellow", "brown", "red", "orange"]  # any other word becomes <unk>


def train(steps=80_000):
    """Train for `steps` environment steps, and return the success rate on new rounds."""
    env = make_vec_env(lambda: gymnasium.make("refgame/ColorsListener-v0", max_words=1, vocabulary=WORDS), 4, seed=0)
    settings = {"n_steps": 256, "batch_size": 256, "n_epochs": 4, "learning_rate": 0.003}
    model = PPO("MultiInputPolicy", env, **settings, device="cpu", seed=0).learn(steps)
    return evaluate_policy(model, env, n_eval_episodes=2000)[0]


if __name__ == "__main__":
    print(f"success {train():.3f}")
