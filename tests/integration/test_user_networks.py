"""Training and fine-tuning give a user's network the inputs that it declares, and store it as it was trained."""

import numpy as np
import pandas as pd
import pytest
import torch
from fakes import NameCheckingSpeaker, OneWordSpeaker
from helpers import load_results, make_dice

from refgame.agents import load_speaker, save_agent
from refgame.app.notebook import play_episodes
from refgame.experiments import RunFolder, finetune
from refgame.experiments.rl.batch import ListenerRollout, RoleView, RolloutBatch, concatenate_batches
from refgame.games import load_game


@pytest.mark.slow
def test_speaker_trains_on_a_corpus_with_rare_words(cli):
    rows = [["red", "blue", f"rare{index}"] for index in range(5)]
    rows += [["red", "blue", "rouge"], ["blue", "red", "bleu"]] * 200
    rows += [["blue", "red", "unseen"]]
    pd.DataFrame(rows, columns=["target", "distractor1", "message"]).to_csv("corpus.csv", index=False)
    run_directory = cli("task=train", "model=fakes.OneWordSpeaker", "corpus=corpus.csv", "epochs=60")
    assert load_results(run_directory)["dev"]["accuracy"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param("game=fakes.HexGame model=l0", marks=pytest.mark.slow),
        pytest.param("model=l0", marks=pytest.mark.slow),
        "model=fakes.MemorizingListener",
    ],
)
def test_training_stores_the_epoch_with_the_best_dev_perplexity(cli, arguments):
    game = load_game("fakes.HexGame")
    candidate_names = game.names(game.deal(make_dice(400)).context)
    corpus = pd.DataFrame(candidate_names, columns=["target", "distractor1", "distractor2"])
    word_indices = np.random.default_rng(0).integers(50, size=400)  # random messages, so the model can only overfit
    corpus["message"] = [f"word{index}" for index in word_indices]
    corpus.to_csv("corpus.csv", index=False)

    run_directory = cli("task=train", "corpus=corpus.csv", "epochs=12", *arguments.split())
    perplexities = pd.read_csv(run_directory / "curves.csv")["dev/perplexity"].tolist()
    assert perplexities[-1] > 1.02 * min(perplexities)
    assert load_results(run_directory)["dev"]["perplexity"] == pytest.approx(min(perplexities), rel=1e-4)


def test_minibatch_of_concatenated_batches_preserves_candidate_names():
    game = load_game("objects")
    round_batches = [game.deal(make_dice(4, seed)) for seed in (0, 1)]
    unused_column = torch.zeros(4)
    batches = []
    for rounds in round_batches:
        listener_rollout = ListenerRollout(RoleView.from_context(rounds.context, rounds.target), *[unused_column] * 4)
        batches.append(RolloutBatch(*[unused_column] * 3, listener=listener_rollout))
    rows = np.array([6, 0, 3, 5])
    context = concatenate_batches(batches)[rows].listener.view.build_context()

    all_names = [names for rounds in round_batches for names in game.names(rounds.context)]
    assert game.names(context) == [all_names[row] for row in rows]


@pytest.mark.slow
@pytest.mark.ray
@pytest.mark.parametrize("blur", [0.0, 0.3])
def test_gradient_step_receives_candidate_names(tmp_path, short_evaluations, blur):
    speaker = NameCheckingSpeaker(["small", "large", "blue"], feature_count=12)
    initial_call_count = NameCheckingSpeaker.gradient_call_count
    with RunFolder(tmp_path) as run_folder:
        finetune("objects", run_folder, speaker, episodes=256, contexts=32, blur=blur)
    assert NameCheckingSpeaker.gradient_call_count > initial_call_count


@pytest.mark.slow
@pytest.mark.ray
def test_updates_below_half_precision_are_stored(cli, colors, short_evaluations):
    speaker = OneWordSpeaker(["red", "green", "blue"]).half().float()
    save_agent(speaker, "initial")
    arguments = ["speaker=fakes.OneWordSpeaker:initial", "partners=[l0]", "lr=1e-5", "episodes=2048", "keep=last"]
    run_directory = cli("task=finetune", *arguments)
    tuned_speaker = load_speaker(f"fakes.OneWordSpeaker:{run_directory}", colors)
    assert (tuned_speaker.output.weight != speaker.output.weight).all()


@pytest.mark.slow
@pytest.mark.ray
def test_stored_agent_defaults_to_the_max_words_of_its_training(cli, short_evaluations):
    run_directory = cli("task=finetune", "pretrained=false", "max_words=2", "episodes=2048", "lr=0")

    def sample_texts(**settings):
        return play_episodes("colors", episodes=300, decoding="sample", judges=False, **settings)["message"]

    for agents in (
        {"speaker": f"{run_directory}"},
        {"speaker": f"s1@{run_directory}"},
        {"listener": f"{run_directory}"},
    ):
        texts = sample_texts(**agents)
        assert max(len(text.split()) for text in texts) == 2
        assert all(text.startswith("w") for text in texts)

    texts = sample_texts(speaker=str(run_directory), max_words=4)
    assert max(len(text.split()) for text in texts) == 4
