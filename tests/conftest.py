"""Shared fixtures, and the skip conditions of the markers that `pyproject.toml` declares."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import DATA_DIRECTORY, REPOSITORY_ROOT, CliRunner
from PIL import Image
from tiny_models import write_picture_model, write_text_model

from refgame.games import ColorGame, ImageGame, load_corpus
from refgame.utils.huggingface import import_transformers

_CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects tests
def pytest_collection_modifyitems(items):
    """Add the markers that fixtures imply, and skip tests whose browser, GPU or data set is missing."""
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        if "corpus" in item.fixturenames:
            item.add_marker(pytest.mark.data("colors"))

        if item.get_closest_marker("browser") and not _CHROMIUM_PATH:
            item.add_marker(pytest.mark.skip(reason="no chromium on PATH"))
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        for marker in item.iter_markers("data"):
            for name in marker.args:
                if not (DATA_DIRECTORY / name).exists():
                    item.add_marker(pytest.mark.skip(reason=f"REFGAME_DATA does not name a directory with {name}/"))


@pytest.fixture(scope="session", autouse=True)
def _set_environment(tmp_path_factory):
    """Use an empty cache directory, and let Ray workers and subprocesses import `fakes` and `examples`."""
    os.environ["REFGAME_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["EXPECTED_HOME"] = str(Path.home())
    import_paths = [str(REPOSITORY_ROOT), str(REPOSITORY_ROOT / "tests"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, import_paths))
    if "REFGAME_DATA" in os.environ:
        os.environ["REFGAME_DATA"] = str(DATA_DIRECTORY)  # absolute, because tests change the working directory


@pytest.fixture
def short_evaluations(monkeypatch):
    """Make a fine-tuning evaluate twice and on few rounds, for tests that are not about its evaluations."""
    monkeypatch.setattr("refgame.experiments.rl.trainer._EVALUATION_COUNT", 2)
    monkeypatch.setattr("refgame.experiments.rl.trainer._VALIDATION_EPISODES", 500)
    monkeypatch.setattr("refgame.experiments.rl.finetune._LISTENER_EVALUATION_EPISODES", 3000)


@pytest.fixture
def single_process(monkeypatch):
    """Run independent training jobs in this process, for tests whose patches must apply to those jobs."""
    monkeypatch.setattr("refgame.experiments.ray_pool._MAX_PROCESS_COUNT", 1)


@pytest.fixture(scope="session")
def colors():
    return ColorGame()


@pytest.fixture(scope="session")
def images():
    return ImageGame()


@pytest.fixture(scope="session")
def corpus(colors):
    """The English colour corpus, by split."""
    return load_corpus(colors)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """A `CliRunner` in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return CliRunner(monkeypatch, capsys)


@pytest.fixture
def french_corpus(cli):
    """The argument `corpus=FILE` for a corpus of four French colour terms, written to the working directory."""
    colors_by_term = {"rouge": "red", "vert": "lime", "bleu foncé": "navy", "jaune": "yellow"}
    rows = []
    for term, target in colors_by_term.items():
        rows += [[target, distractor, term] for distractor in colors_by_term.values() if distractor != target]
    with open("french.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["target", "distractor1", "message"], *rows * 40])
    return "corpus=french.csv"


@pytest.fixture(scope="session")
def tiny_pictures(tmp_path_factory):
    """The settings of a picture game with 24 plain pictures, their captions, and a small SigLIP with random weights."""
    directory = tmp_path_factory.mktemp("pictures")
    color_names = ["red", "green", "blue", "yellow"]
    _write_captioned_pictures(directory / "photos", color_names)
    _write_random_siglip(directory / "model", [*color_names, "dog", "cat", "tree", "car", "star"])
    return {"photos": str(directory / "photos"), "encoder": str(directory / "model")}


def _write_captioned_pictures(directory, color_names):
    directory.mkdir()
    lines = ["picture,caption"]
    for index in range(24):
        color_name = color_names[index % 4]
        picture = Image.new("RGB", (32, 32), color_name)
        picture.putpixel((index, 0), (0, 0, 0))  # so that no two files are equal
        picture.save(directory / f"img_{index}.png")
        lines.append(f"img_{index}.png,{color_name} number {index // 4}")
    (directory / "captions.csv").write_text("\n".join(lines))


def _write_random_siglip(directory, words):
    from tokenizers import Tokenizer, models, pre_tokenizers

    transformers = import_transformers()
    token_ids = {word: token_id for token_id, word in enumerate(["<pad>", "<unk>", *words])}
    tokenizer = Tokenizer(models.WordLevel(token_ids, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(directory)

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    text_config = {"vocab_size": len(token_ids), "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 0}
    vision_config = {"image_size": 32, "patch_size": 16}
    config = transformers.SiglipConfig(text_config=sizes | text_config, vision_config=sizes | vision_config)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.SiglipModel(config).save_pretrained(directory)

    processor_config = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    (directory / "preprocessor_config.json").write_text(json.dumps(processor_config))


@pytest.fixture(scope="session")
def tiny_language_model(tmp_path_factory):
    """The agent name of a small Llama with random weights."""
    return write_text_model(tmp_path_factory.mktemp("language-model"))


@pytest.fixture(scope="session")
def tiny_picture_model(tmp_path_factory):
    """The agent name of a small LLaVA with random weights."""
    return write_picture_model(tmp_path_factory.mktemp("picture-model"))


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_CHROMIUM_PATH, args=["--disable-quic"])


@pytest.fixture
def browser_context(browser):
    """One study participant's browser, whose timers run ten times as fast to shorten the pauses for feedback."""
    with browser.new_context() as context:
        context.add_init_script(
            "const originalSetTimeout = setTimeout;"
            "setTimeout = (callback, delay) => originalSetTimeout(callback, delay / 10)"
        )
        context.set_default_timeout(20_000)
        yield context


@pytest.fixture
def open_report(browser):
    """A function that opens a run directory's `report.html` with a dark colour scheme, and returns the page."""
    with browser.new_context(color_scheme="dark") as browser_context:

        def open_page(run_directory):
            page = browser_context.new_page()
            page.goto((Path(run_directory) / "report.html").as_uri())
            return page

        yield open_page
