"""Supervised training with `task=train`."""

import json

import pytest
import torch
from helpers import (
    DATA_DIRECTORY,
    FEW_STEPS_ARGUMENTS,
    REPOSITORY_ROOT,
    list_trained_roles,
    load_curves,
    load_episodes,
    load_results,
    make_dice,
    run_speaker,
    skip_without_model,
)

from refgame.agents import load_speaker, save_agent
from refgame.agents.registry import find_network
from refgame.baselines.colors import best
from refgame.experiments import RunFolder, train
from refgame.games import InputError
from refgame.games.images.visa import load_visa

TRANSFORMER = "examples.transformer_speaker.TransformerSpeaker"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "listener_template"),
    [
        ("model=l0 epochs=6", "{}"),
        ("model=s0 epochs=20", "l1@{}"),
        ("model=l0 recipe=paper epochs=10", "{}"),
        ("model=s0 recipe=paper epochs=6", "l1@{}"),
        ("model=best epochs=2", "l2@{}"),
        ("model=examples.tensor_listener.BagOfWords", "examples.tensor_listener.BagOfWords:{}"),
        (f"model={TRANSFORMER} epochs=8 lr=0.003 batch_size=32", f"l1@{TRANSFORMER}:{{}}"),
    ],
)
def test_model_learns_a_user_corpus_and_reloads(cli, french_corpus, arguments, listener_template, monkeypatch):
    if "model=best" in arguments:
        skip_without_model("sentence-transformers/all-MiniLM-L6-v2")
        monkeypatch.setattr("refgame.baselines.colors.word_vectors._GENERAL_WORD_COUNT", 50)
        monkeypatch.setattr(best, "LISTENER_CONFIGS", best.LISTENER_CONFIGS[2:4])
    run_directory = cli("task=train", french_corpus, *arguments.split())

    assert load_results(run_directory)["dev"]["accuracy"] == 1
    assert (run_directory / "curves.csv").exists()
    listener_spec = listener_template.format(run_directory)
    assert load_results(cli(french_corpus, "speaker=human", f"listener={listener_spec}"))["success"] == 1


@pytest.mark.slow
def test_equal_seeds_train_identical_weights(colors, french_corpus, tmp_path):
    def train_weights(run_directory):
        with RunFolder(run_directory) as run_folder:
            train(colors, run_folder, corpus=french_corpus.removeprefix("corpus="), epochs=1)
        return (run_directory / "listener.safetensors").read_bytes()

    assert train_weights(tmp_path / "first") == train_weights(tmp_path / "second")


@pytest.mark.parametrize("model", ["l0", "s0", "examples.tensor_listener.BagOfWords"])
def test_lr_batch_size_and_keep_reach_the_training_loop(cli, french_corpus, monkeypatch, model):
    def raise_hyperparameters(agent, epochs, make_batches, compute_loss, optimizer, schedule, **kwargs):
        batch_size = max(map(len, make_batches()))
        raise InputError(f"{epochs} {optimizer.param_groups[0]['max_lr']} {batch_size} {kwargs['selection_metric']}")

    monkeypatch.setattr("refgame.experiments.supervised.maximum_likelihood.run_training_loop", raise_hyperparameters)
    arguments = ["task=train", french_corpus, f"model={model}", "epochs=3", "lr=0.5", "batch_size=7"]
    assert cli.capture_error(*arguments) == "error: 3 0.5 7 dev/log_likelihood"
    assert cli.capture_error(*arguments, "keep=last") == "error: 3 0.5 7 None"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [("model=judges keep=best", "keep=best has no effect"), ("model=blends lr=0.1", "lr has no effect")],
)
def test_a_hyperparameter_that_a_model_lacks_is_refused(cli, arguments, expected_message):
    assert expected_message in cli.capture_error("task=train", *arguments.split())


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.usefixtures("short_evaluations")
def test_the_example_transformer_is_finetuned_and_takes_rsa(cli, french_corpus):
    assert len((REPOSITORY_ROOT / "examples" / "transformer_speaker.py").read_text().splitlines()) < 60
    agent = f"{TRANSFORMER}:{cli('task=train', f'model={TRANSFORMER}', french_corpus, 'epochs=1')}"
    arguments = [f"speaker={agent}", "partners=[best]", "lr=0.0003", "validation_episodes=7", *FEW_STEPS_ARGUMENTS]
    run_directory = cli("task=finetune", *arguments)
    assert list_trained_roles(run_directory) == ["speaker"]
    assert all(round(7 * row["success/own"], 5).is_integer() for row in load_curves(run_directory))
    results = load_results(cli(f"speaker=s2@{TRANSFORMER}:{run_directory}", f"listener=l1@{agent}", "episodes=20"))
    assert results["episodes"] == 20


def test_corpus_with_variable_context_size_is_learned(colors, tmp_path):
    rows = ["red,blue,,red", "blue,red,lime,blue", "lime,red,blue,green", "blue,lime,,blue"] * 40
    corpus_path = tmp_path / "corpus.csv"
    corpus_path.write_text("\n".join(["target,distractor1,distractor2,message", *rows]))
    with RunFolder(tmp_path / "run") as run_folder:
        results = train(colors, run_folder, corpus=corpus_path, epochs=4)
    assert results["dev"]["accuracy"] == 1


def test_saved_speaker_samples_the_same_messages(colors, tmp_path):
    speaker = load_speaker("s0", colors)
    save_agent(speaker, tmp_path)

    dice = make_dice(50)
    rounds = colors.deal(dice)
    expected = run_speaker(colors, speaker, rounds, dice, sample=True).texts()
    actual = run_speaker(colors, load_speaker(tmp_path, colors), rounds, dice, sample=True).texts()
    assert actual == expected
    architecture = json.loads((tmp_path / "speaker.json").read_text())["architecture"]
    assert find_network(architecture) is not None


@pytest.mark.slow
@pytest.mark.data("photos", "visa")
def test_image_model_trains_on_directories_named_by_synset(cli, images, monkeypatch, tmp_path):
    album = images.album
    visa = load_visa()
    indices_by_split = album.split_concepts()
    concept_indices = [indices_by_split["train"][::6], indices_by_split["dev"][::3], indices_by_split["test"][:2]]
    concepts = [album.concepts[index] for index in torch.cat(concept_indices)]
    concepts_by_synset = {visa[concept].synsets[-1]: concept for concept in concepts}
    photo_directory = tmp_path / "photos"
    (photo_directory / "my cats").mkdir(parents=True)  # matches no concept
    for synset, concept in concepts_by_synset.items():
        (photo_directory / synset).symlink_to(DATA_DIRECTORY / "photos" / concept)

    def get_stored_features(paths, *_):  # encoding the photos would take minutes
        photo_names = [f"{concepts_by_synset[path.parent.name]}/{path.name}" for path in paths]
        return album.features[[album.photos.index(name) for name in photo_names]]

    monkeypatch.setattr("refgame.games.images.album.encode_photos", get_stored_features)
    monkeypatch.setenv("REFGAME_CACHE", str(tmp_path / "cache"))
    model_directory = cli("game=images", "task=train", "model=best", "photos=photos")
    assert load_results(model_directory)["concepts"] == {"train": 62, "dev": 10}
    assert "my cats" in cli.stdout

    play_directory = cli("game=images", f"speaker=s1@{model_directory}", "listener=visa")
    played_concepts = {concept for episode in load_episodes(play_directory) for concept in episode["concepts"]}
    dev_concepts = {album.concepts[index] for index in indices_by_split["dev"]}
    assert played_concepts <= dev_concepts  # which are held out from the pretrained agents too
    results = load_results(play_directory)
    assert results["success"] > 0.6
    assert list(results["judges"]) == ["visa"]
