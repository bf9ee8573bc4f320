from ray.rllib.algorithms import Algorithm

from refgame.experiments import SuccessConfig

config = (
    SuccessConfig()
    .environment("refgame/ColorsSpeaker-v0", env_config={"partner": "l0", "noise": 0.05})
    .training(algorithm="reinforce", kl=0.02, lr=0.003, train_batch_size=512)
    .debugging(seed=0)
)
algorithm = config.build_algo()  # starts Ray on this machine alone, unless it is running
result = algorithm.train()["env_runners"]
print(result["success"], result["episode_return_mean"], result["speaker"]["kl"])

path = algorithm.save_to_path()
algorithm.stop()
algorithm = Algorithm.from_checkpoint(path)
algorithm.save_agents("runs/mine")  # python run.py speaker=runs/mine
algorithm.stop()
