"""The PettingZoo environment, in which both roles act."""

import numpy as np

from refgame.envs import two_seat_env

# The token of a value is 1 + 256 * channel + value.
CHANNEL_VALUE_WORDS = [f"{channel}{value:02x}" for channel in "rgb" for value in range(256)]


def encode_target(observation):
    rgb = (observation["candidates"][observation["target"]] * 255).round().astype(int)
    return np.pad(rgb + [1, 257, 513], (0, 9))


def decode_target_index(observation):
    rgb = (observation["message"][:3] - 1) % 256 / 255
    return np.abs(observation["candidates"] - rgb).sum(-1).argmin()


def test_each_role_is_rewarded_once_per_episode():
    env = two_seat_env(vocabulary=CHANNEL_VALUE_WORDS)
    policies = {"speaker": encode_target, "listener": decode_target_index}
    total_rewards = {"speaker": 0, "listener": 0}
    for seed in range(5):
        env.reset(seed=seed)
        for role in env.agent_iter():
            observation, reward, terminated, _, _ = env.last()
            total_rewards[role] += reward
            env.step(None if terminated else policies[role](observation))
    assert total_rewards == {"speaker": 5, "listener": 5}
