import gymnasium

import refgame.envs

envs = gymnasium.make_vec("refgame/ColorsListener-v0", 1024, partner="s1")  # one batch, not 1,024 environments
observation, info = envs.reset(seed=0)
print(info["message"][0], [envs.words[token] for token in observation["message"][0] if token])
observation, reward, terminated, truncated, info = envs.step(envs.action_space.sample())
print(info["success"].mean())

env = refgame.envs.two_seat_env("colors", max_words=2)
env.reset(seed=0)
for seat in env.agent_iter():  # "speaker", then "listener"
    observation, reward, terminated, truncated, info = env.last()
    env.step(None if terminated else env.action_space(seat).sample())
