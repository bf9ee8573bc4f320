"""Logs evaluation results to TensorBoard: scalars, example rounds, histograms and the cross-play heatmap."""

from itertools import islice
from pathlib import Path

import numpy as np
import orjson

from refgame.experiments.result_types import PairResults, SuccessMatrix
from refgame.experiments.run_folder import RunFolder
from refgame.games import Game
from refgame.games.records import Record
from refgame.games.rendering import render_episode_line, render_episodes_image
from refgame.utils import plotting

_EXAMPLE_ROUND_COUNT = 8
_HISTOGRAM_EPISODE_COUNT = 2000


def read_first_episodes(path: Path, episode_count: int) -> list[Record]:
    """Return the first `episode_count` records of the `episodes.jsonl` at `path`."""
    with path.open("rb") as file:
        return [orjson.loads(line) for line in islice(file, episode_count)]


def log_example_rounds(run_folder: RunFolder, game: Game, episodes: list[Record], step: int = 0) -> None:
    """Log the first few `episodes` at `step` as an image, and as text, which supports any writing system."""
    episodes = episodes[:_EXAMPLE_ROUND_COUNT]
    writer = run_folder.summary_writer
    image = np.asarray(render_episodes_image(game, episodes))
    writer.add_image("rounds", image, step, dataformats="HWC")
    lines = [render_episode_line(game, episode, use_swatches=False).plain for episode in episodes]
    code_block = "\n".join(f"    {line}" for line in lines)  # indented, so that messages are not parsed as Markdown
    writer.add_text("rounds_in_words", code_block, step)


def log_play_results(run_folder: RunFolder, game: Game, results: PairResults) -> None:
    """Log the scalars in the `results` of `task=play` at step 0, with example rounds and histograms."""
    scalars = {"success": results["success"], "words": results["words"]}
    for group in ("by_condition", "judges"):
        scalars |= {f"{group}/{name}": value for name, value in results[group].items()}
    run_folder.log_metrics(scalars, 0)
    log_example_rounds(run_folder, game, read_first_episodes(run_folder.episodes_path, _EXAMPLE_ROUND_COUNT))
    log_episode_histograms(run_folder, game)


def log_episode_histograms(run_folder: RunFolder, game: Game) -> None:
    """Log histograms of the target's probability and the message length over the first episodes in `run_folder`."""
    episodes = read_first_episodes(run_folder.episodes_path, _HISTOGRAM_EPISODE_COUNT)
    # TensorBoard shows nothing for a histogram whose tag is also a scalar's, so these tags must be unique.
    values_by_tag = {
        "probability_of_target": [episode["probabilities"][episode["target"]] for episode in episodes],
        "words_a_message": [len(game.tokenize(episode["message"])) for episode in episodes],
    }
    for tag, values in values_by_tag.items():
        run_folder.summary_writer.add_histogram(tag, np.array(values), 0)


def log_success_matrix(run_folder: RunFolder, matrix: SuccessMatrix) -> None:
    """Log a heatmap of `matrix`, the success rates by speaker name and then by listener name."""
    with plotting.create_figure(*plotting.compute_heatmap_size(matrix)) as figure:
        plotting.plot_success_heatmap(figure.subplots(), matrix)
        run_folder.summary_writer.add_figure("success", figure, 0, close=False)
