"""Prints the seconds spent writing the records of sampled `s0` → `l0` rounds. `earlier.py` runs it in each version.

That is the duration of a run with records minus that of one without. The game and the agents return cached results,
so that their own time cannot hide the difference.
"""

import tempfile

import torch

from refgame.agents import load_listener, load_speaker
from refgame.experiments import RunFolder, play
from refgame.games import ColorGame

EPISODE_COUNT = 400_000
REPEAT_COUNT = 5


def cache_by_batch_size(method):
    """Return `method` with its result cached by the length of its first argument."""
    results = {}

    def call_cached(batch, *arguments):
        if len(batch) not in results:
            results[len(batch)] = method(batch, *arguments)
        return results[len(batch)]

    return call_cached


def main():
    torch.set_num_threads(1)
    game = ColorGame()
    s0 = load_speaker("s0", game)
    l0 = load_listener("l0", game)
    game.deal = cache_by_batch_size(game.deal)
    s0.speak = cache_by_batch_size(s0.speak)
    l0.listen = cache_by_batch_size(l0.listen)

    def time_run(run_folder):
        results = play(game, s0, l0, run_folder, episodes=EPISODE_COUNT, decoding="sample", judges=False, device="cpu")
        return EPISODE_COUNT / results["episodes_per_second"]

    recorded_seconds = []
    unrecorded_seconds = []
    for _ in range(REPEAT_COUNT):
        with tempfile.TemporaryDirectory() as directory, RunFolder(directory) as run_folder:
            recorded_seconds.append(time_run(run_folder))
        unrecorded_seconds.append(time_run(None))
    print(min(recorded_seconds) - min(unrecorded_seconds))


if __name__ == "__main__":
    main()
