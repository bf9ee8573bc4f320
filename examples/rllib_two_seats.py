"""RLlib's stock PPO trains both agents of the PettingZoo environment, from scratch: two words for two shapes."""

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune import register_env

from refgame.envs import two_seat_env
from refgame.experiments import start_ray


def make_env(config):
    env = two_seat_env("objects", attributes=[2], context_size=2, vocabulary=["a", "b"], stream=config.worker_index)
    return PettingZooEnv(env)


def train(iterations=60, enough=1.0):
    """Return the pair's success rate after each iteration. Training stops once it reaches `enough`."""
    start_ray()
    register_env("two seats", make_env)
    algorithm = (
        PPOConfig()
        .environment("two seats")
        .env_runners(num_env_runners=0, env_to_module_connector=lambda *_: FlattenObservations(multi_agent=True))
        .multi_agent(policies={"speaker", "listener"}, policy_mapping_fn=lambda role, *_, **__: role)
        .training(train_batch_size_per_learner=256, minibatch_size=256, num_epochs=4, lr=0.01, use_kl_loss=False)
        .rl_module(model_config={"fcnet_hiddens": [64], "fcnet_activation": "relu"})
        .debugging(seed=0)
        .build_algo()
    )
    successes = []
    while len(successes) < iterations and max(successes, default=0) < enough:
        # RLlib's episode return is the sum over both agents, so the success rate is one agent's return.
        successes.append(algorithm.train()["env_runners"]["agent_episode_returns_mean"]["listener"])
    algorithm.stop()
    return successes


if __name__ == "__main__":
    print(f"success {train()[-1]:.3f}")
