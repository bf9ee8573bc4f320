"""Playing and training in the picture game."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import DATA_DIRECTORY, load_episodes, load_results, skip_without_model
from PIL import Image

from refgame.games import load_game

pytestmark = pytest.mark.slow


@pytest.fixture
def game_arguments(tiny_pictures, cli):
    """The arguments of a picture game whose pictures are copied to `photos/` in the working directory."""
    shutil.copytree(tiny_pictures["photos"], "photos")
    return ["game=pictures", "photos=photos", f"encoder={tiny_pictures['encoder']}"]


def load_candidate_names(run_directory):
    return {name for episode in load_episodes(run_directory) for name in episode["context"]}


@pytest.mark.data("photos")
def test_pretrained_listener_resolves_captions_without_training(cli):
    skip_without_model("google/siglip-base-patch16-224")
    for index, concept in enumerate(["cat", "banana", "guitar"]):
        shutil.copy(next((DATA_DIRECTORY / "photos" / concept).iterdir()), f"{index}.jpg")
    Path("captions.csv").write_text("file,caption\n0.jpg,A furry pet\n1.jpg,yellow fruit\n2.jpg,it makes music")

    run_directory = cli("game=pictures", "rounds=captions.csv", "speaker=human", "listener=l0", "context_size=3")
    results = load_results(run_directory)
    assert results["success"] == 1
    assert results["perplexity"] < 1.1
    assert "data:image" in (run_directory / "report.html").read_text()


def test_training_improves_the_agents_and_holds_out_the_dev_pictures(cli, game_arguments, tiny_pictures):
    training_results = load_results(cli(*game_arguments, "task=train", "epochs=150", "context_size=2", "out=pair"))
    assert training_results["dev"]["perplexity"] < training_results["untrained_dev"]["perplexity"]
    assert str(Path.cwd()) not in Path("pair/speaker.json").read_text()

    # Without encoder=, the game takes the agents' encoder.
    sampled_directory = cli("game=pictures", "photos=photos", "speaker=s1@pair", "listener=l2@pair", "episodes=40")
    game = load_game("pictures", photos="photos", encoder=tiny_pictures["encoder"])
    assert {game.split_by_picture[name] for name in load_candidate_names(sampled_directory)} == {"dev"}
    assert "held out" not in " ".join(load_results(sampled_directory)["notes"])

    table_directory = cli(*game_arguments, "rounds=photos/captions.csv", "speaker=pair", "listener=pair")
    assert "learned from the targets of 67%" in load_results(table_directory)["notes"][0]
    actual_colors = [episode["message"].split()[0] for episode in load_episodes(table_directory)]
    expected_colors = ["red", "green", "blue", "yellow"] * 6
    assert sum(actual == expected for actual, expected in zip(actual_colors, expected_colors, strict=True)) > 20


def test_trained_listener_keeps_the_split_column_of_its_corpus(cli, game_arguments):
    splits = ["dev"] * 4 + ["test"] * 8 + ["train"] * 12
    rows = "".join(f"img_{index}.png,w{index},{split}\n" for index, split in enumerate(splits))
    Path("corpus.csv").write_text(f"file,text,split\n{rows}")
    cli(*game_arguments, "task=train", "model=l0", "corpus=corpus.csv", "epochs=1", "out=trained")

    arguments = [*game_arguments, "speaker=s0", "listener=trained", "episodes=40"]
    assert load_candidate_names(cli(*arguments)) == {f"img_{index}.png" for index in range(4)}
    assert load_candidate_names(cli(*arguments, "split=test")) == {f"img_{index}.png" for index in range(4, 12)}


def test_sampling_without_photos_is_rejected(cli, tiny_pictures):
    error_line = cli.capture_error("game=pictures", f"encoder={tiny_pictures['encoder']}")
    assert "requires photos=" in error_line


def test_context_size_above_the_picture_count_is_rejected(cli, game_arguments):
    assert re.search("context_size=30 .* 24 ", cli.capture_error(*game_arguments, "context_size=30"))


def test_unsupported_image_format_is_rejected(cli, game_arguments):
    Image.new("RGB", (9, 9)).save("photos/scan.tiff")
    assert "scan.tiff cannot be read" in cli.capture_error(*game_arguments)
