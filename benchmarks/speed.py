"""Times each workload beside its baseline: python -m benchmarks.speed [--device cuda] [ROW ...]"""

import argparse
import statistics
import tempfile
import time
import warnings
from functools import cache, partial

import gymnasium
import torch
from torch.utils.flop_counter import FlopCounterMode

import refgame.envs  # noqa: F401
from refgame.agents import Decoding, load_listener, load_speaker
from refgame.agents.colors.speakers import SequenceSpeaker
from refgame.agents.nn.embeddings import remap_tokens
from refgame.agents.nn.kernels import apply_linear
from refgame.experiments import RunFolder, play, start_ray
from refgame.experiments.rl.finetune_setup import FinetuneSetup
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.experiments.supervised.maximum_likelihood import TrainingConfig, train_supervised
from refgame.games import ColorGame, Dice, load_corpus
from refgame.utils.process_tuning import configure_process_memory

from . import baselines

GAME = ColorGame()


def measure_rate(item_count, workload, device, repeat_count=3):
    """Return the items per second of `workload()`: the median of `repeat_count` calls, after one warm-up call."""
    durations = []
    for _ in range(repeat_count + 1):
        start_time = time.perf_counter()
        workload()
        if device.type == "cuda":
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return item_count / statistics.median(durations[1:])


def measure_best_rate(batch_sizes, item_count, workload, device, repeat_count=2):
    """Return the highest rate of `workload(batch_size)` over `batch_sizes`, which are scaled for `device`."""
    workloads = [partial(workload, batch_size * get_size_factor(device)) for batch_size in batch_sizes]
    return max(measure_rate(item_count, sized_workload, device, repeat_count) for sized_workload in workloads)


def get_size_factor(device):
    """Return the factor by which batch sizes and episode counts grow on `device`."""
    return 64 if device.type == "cuda" else 1


@cache
def measure_peak_flops(device):
    """Return the floating-point operations per second of one large float32 matrix product on `device`."""
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device)
    with torch.no_grad():
        return measure_rate(2 * size**3, lambda: apply_linear(matrix, matrix), device)


def measure_utilization(rate, item_count, workload, device):
    """Return the fraction of `measure_peak_flops` that the matrix products of `workload()` reach at `rate` items/s."""
    # The counter sees neither other threads nor the inside of fused LSTM kernels.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with (
        torch.backends.mkldnn.flags(enabled=False),
        torch.backends.cudnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        workload()
    torch.set_num_threads(thread_count)
    return rate * counter.get_total_flops() / item_count / measure_peak_flops(device)


def measure_play_rate(speaker, listener, device, repeat_count=3, **settings):
    """Return the median `episodes_per_second` of `repeat_count` runs that write their records."""
    rates = []
    for _ in range(repeat_count):
        with tempfile.TemporaryDirectory() as directory, RunFolder(directory) as run_folder:
            results = play(GAME, speaker, listener, run_folder, judges=False, device=device, **settings)
        rates.append(results["episodes_per_second"])
    return statistics.median(rates)


def print_row(name, rate, baseline_rate=None, utilization=None):
    comparison = f"{baseline_rate:>12,.0f} {rate / baseline_rate:>8.2f}×" if baseline_rate else ""
    utilization_text = f"{utilization:>11.0%}" if utilization else ""
    print(f"{name:<44} {rate:>12,.0f} {comparison:>22} {utilization_text}", flush=True)


@cache
def load_split(split):
    return load_corpus(GAME)[split]


def load_base_agents(device):
    """Return new copies of S0 and L0 on `device`."""
    return load_speaker("s0", GAME).to(device), load_listener("l0", GAME).to(device)


def time_episodes(device):
    s0, l0 = load_base_agents(device)
    episode_count = 16_384 * get_size_factor(device)
    with tempfile.TemporaryFile() as file:
        run_baseline = partial(baselines.play_and_write_episodes, GAME, s0, l0, episode_count, file=file)
        baseline_rate = measure_best_rate((512, 2048, 8192), episode_count, run_baseline, device)
    episode_count = 1_000_000 if device.type == "cuda" else 200_000
    rate = measure_play_rate(s0, l0, device, episodes=episode_count, decoding="sample")
    workload = partial(play, GAME, s0, l0, judges=False, device=device, episodes=20_000, decoding="sample")
    utilization = measure_utilization(rate, 20_000, workload, device)
    print_row("sampled s0 → l0, dealt and recorded", rate, baseline_rate, utilization)


def time_l2(device):
    s0, l0 = load_base_agents(device)
    dev = load_split("dev")
    stride = 1 if device.type == "cuda" else 60
    dataset = MessageDataset.from_rounds(GAME, dev[::stride], device)
    run_baseline = partial(baselines.compute_l2_probabilities, s0, l0, dataset.context, dataset.messages)
    baseline_rate = measure_best_rate((4, 16, 64), len(dataset), run_baseline, device, repeat_count=1)
    rate = measure_play_rate("human", "l2", device, repeat_count=1, rounds=dev[::3])
    workload = partial(play, GAME, "human", "l2", judges=False, device=device, rounds=dev[:1000])
    print_row("l2 on human messages", rate, baseline_rate, measure_utilization(rate, 1000, workload, device))


def time_l1(device):
    s0, _ = load_base_agents(device)
    dev = load_split("dev")

    def run_baseline(batch_size):
        dataset = MessageDataset.from_rounds(GAME, dev, device)
        tokens = remap_tokens(dataset.messages, s0.vocabulary)[:, 0]
        baselines.compute_l1_probabilities(s0, dataset.context, tokens, batch_size)

    baseline_rate = measure_best_rate((128, 512), len(dev), run_baseline, device)
    rate = measure_play_rate("human", "l1", device, rounds=dev)
    workload = partial(play, GAME, "human", "l1", judges=False, device=device, rounds=dev)
    print_row("l1 on human messages", rate, baseline_rate, measure_utilization(rate, len(dev), workload, device))


def time_rsa_depths(device):
    round_count = 15_000 if device.type == "cuda" else 1500
    rounds = load_split("dev")[:round_count]
    l2_rate = measure_play_rate("human", "l2", device, rounds=rounds)
    for listener in ("l4", "l8"):
        print_row(f"{listener} beside l2", measure_play_rate("human", listener, device, rounds=rounds), l2_rate)


def time_training(device):
    dataset = MessageDataset.from_rounds(GAME, load_split("train"), device)
    s0 = SequenceSpeaker(dataset.get_frequent_words()).to(device)
    tokens = remap_tokens(dataset.messages, s0.vocabulary)[:, 0]
    run_baseline = partial(baselines.train_epoch, s0, dataset.context, dataset.target, tokens, 64)
    baseline_rate = measure_rate(len(dataset), run_baseline, device, repeat_count=2)
    workload = partial(train_supervised, s0, dataset, TrainingConfig(epochs=1, batch_size=64))
    rate = measure_rate(len(dataset), workload, device, repeat_count=2)
    print_row("supervised S0 training", rate, baseline_rate, measure_utilization(rate, len(dataset), workload, device))


def time_finetuning(device):
    from refgame.experiments import SuccessConfig

    start_ray()
    s0, l0 = load_base_agents(device)
    reference, _ = load_base_agents(device)
    episode_count = 4096 * get_size_factor(device)
    run_baseline = partial(baselines.train_reinforce, GAME, s0, reference, l0, episode_count)
    baseline_rate = measure_best_rate((256, 1024), episode_count, run_baseline, device)

    settings = FinetuneSettings.from_game_defaults(GAME.kit)
    finetune_setup = FinetuneSetup(GAME, settings, reference, l0, [l0])
    algorithm = SuccessConfig.from_finetune_setup(finetune_setup, device).build_algo()
    batch_size = settings.contexts * settings.samples
    # These are the first iterations, in which messages are longest.
    rate = measure_rate(5 * batch_size, lambda: [algorithm.train() for _ in range(5)], device)
    utilization = measure_utilization(rate, batch_size, algorithm.train, device)
    algorithm.stop()
    print_row("fine-tuning beside plain REINFORCE", rate, baseline_rate, utilization)
    print_row("fine-tuning beside stock RLlib", rate, measure_stock_ppo_rate(device))


def measure_stock_ppo_rate(device):
    """Return the episodes per second of RLlib's PPO as the speaker, with about as many weights as S0."""
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env

    register_env("speaker", lambda _: gymnasium.wrappers.FlattenObservation(gymnasium.make("refgame/ColorsSpeaker-v0")))
    algorithm = (
        PPOConfig()
        .environment("speaker")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .training(train_batch_size_per_learner=1024, minibatch_size=512, num_epochs=1)
        .rl_module(model_config={"fcnet_hiddens": [32, 32]})
        .build_algo()
    )
    rate = measure_rate(1024, algorithm.train, device, repeat_count=2)
    algorithm.stop()
    return rate


def time_environments(device):
    """`SyncVectorEnv` steps its environments sequentially, so its rate with 16 of them is also its rate with 4,096."""
    same_step = {"autoreset_mode": "SameStep"}
    # The partner is a name, because only then can a single environment generate messages ahead.
    for role, partner, sync_step_count in (("Speaker", "l0", 32), ("Listener", "s0", 256)):
        make_envs = partial(gymnasium.make_vec, f"refgame/Colors{role}-v0", partner=partner, device=device.type)
        rate = measure_step_rate(make_envs(4096, "vector_entry_point", **same_step), role, 4, device)
        baseline_rate = measure_step_rate(make_envs(16, "sync", same_step), role, sync_step_count, device)
        print_row(f"make_vec of 4,096, as {role.lower()}", rate, baseline_rate)


def measure_step_rate(envs, role, step_count, device):
    """Return the episodes per second of `step_count` steps of `envs`. A speaker's actions are samples of S0."""
    envs.reset(seed=0)
    episode_count = envs.num_envs * step_count
    if role == "Speaker":
        s0, _ = load_base_agents(device)
        rounds = GAME.deal(Dice.for_episodes(1, range(episode_count), device))
        dice = Dice.for_episodes(2, range(episode_count), device)
        tokens = s0.speak(rounds.context, rounds.target, Decoding(GAME.max_words, sample=True), dice).tokens[:, 0]
        tokens = torch.nn.functional.pad(tokens, (0, GAME.max_words - tokens.shape[1]))
        actions = tokens.view(step_count, envs.num_envs, -1).cpu().numpy()
    else:
        actions = [envs.action_space.sample() for _ in range(step_count)]
    return measure_rate(episode_count, lambda: [envs.step(action) for action in actions], device)


def time_workers(device):
    worker_counts = (1, 2, 4, 8) if device.type == "cuda" else (1, 2)
    episodes_per_worker = 500_000 if device.type == "cuda" else 200_000
    for worker_count in worker_counts:
        settings = {"episodes": worker_count * episodes_per_worker, "decoding": "sample", "workers": worker_count}
        rate = measure_play_rate("s0", "l0", device, repeat_count=1, **settings)
        print_row(f"sampled s0 → l0, recorded, workers={worker_count}", rate)


BENCHMARKS = {  # the last two start Ray, whose processes would slow the others
    "episodes": time_episodes,
    "l2": time_l2,
    "l1": time_l1,
    "depth": time_rsa_depths,
    "training": time_training,
    "environments": time_environments,
    "finetuning": time_finetuning,
    "workers": time_workers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(BENCHMARKS), help=", ".join(BENCHMARKS))
    parser.add_argument("--device", default="cpu", type=torch.device)
    arguments = parser.parse_args()
    configure_process_memory()  # as the command line does; it applies to the baselines too
    warnings.simplefilter("ignore")
    peak_gflops = measure_peak_flops(arguments.device) / 1e9
    print(f"{arguments.device}, {torch.get_num_threads()} threads; float32 matrix product: {peak_gflops:,.0f} GFLOP/s")
    print(f"{'workload':<44} {'per second':>12} {'baseline':>12} {'ratio':>9} {'utilization':>11}")
    for name, run_benchmark in BENCHMARKS.items():
        if name in arguments.rows:
            run_benchmark(arguments.device)


if __name__ == "__main__":
    main()
