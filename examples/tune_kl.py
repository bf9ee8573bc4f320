"""Ray Tune sweeps `kl`, the weight of the KL penalty that keeps the speaker close to the supervised S0."""

from pathlib import Path

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from refgame.experiments import Success, SuccessConfig, start_ray


def sweep(folder="runs/kl", weights=(0.0, 0.03, 0.3), iterations=30):
    """Return Tune's results. After half of `iterations`, the scheduler stops the worse trials."""
    start_ray()  # before Tune starts a Ray of its own
    config = (
        SuccessConfig()
        .environment("refgame/ColorsSpeaker-v0", env_config={"partner": "l0"})
        .training(kl=tune.grid_search(list(weights)))
        .debugging(seed=0)
    )
    scheduler = ASHAScheduler(max_t=iterations, grace_period=iterations // 2, reduction_factor=2)
    return tune.Tuner(
        Success,
        param_space=config,
        tune_config=tune.TuneConfig(metric="env_runners/success", mode="max", scheduler=scheduler),
        run_config=tune.RunConfig(
            storage_path=str(Path(folder).resolve()),
            stop={"env_runners/success": 0.99},
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
            verbose=0,
        ),
    ).fit()


if __name__ == "__main__":
    for trial in sweep():
        metrics = trial.metrics["env_runners"]
        print(f"kl={trial.config['kl']}: success {metrics['success']:.3f}, KL {metrics['speaker']['kl']:.2f} nats")
