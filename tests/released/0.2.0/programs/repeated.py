import gymnasium

import refgame.envs

env = gymnasium.make("refgame/ObjectsListener-v0", partner="adaptive", repetitions=2)
observation, info = env.reset(seed=0)
for _ in range(6):
    observation, reward, terminated, truncated, info = env.step(0)
print(terminated, info["repetition"], observation["last_target"])
