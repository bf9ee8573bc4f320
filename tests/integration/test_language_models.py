"""Whole tasks with `hf:MODEL`, and the examples that hand a game to TRL and to Inspect."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import count_different_episodes, load_curves, load_episodes, load_results, make_dice, skip_without_model
from tiny_models import compute_plain_log_prob

from refgame.agents import load_listener, load_speaker
from refgame.agents.llm.prompts import build_default_prompt, render_prompt
from refgame.envs import PromptedGame
from refgame.experiments import finetune, play, train
from refgame.experiments.rl.settings import FinetuneSettings
from refgame.experiments.rl.trainer import FinetuneTrainer
from refgame.experiments.supervised.dataset import MessageDataset
from refgame.games import load_corpus, load_game
from refgame.utils.huggingface import import_transformers

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT_FINETUNING = ("task=finetune", "episodes=64", "validation_episodes=4", "keep=last")


@pytest.fixture(autouse=True)
def short_final_evaluation(monkeypatch, short_evaluations):
    monkeypatch.setattr("refgame.experiments.rl.finetune._LANGUAGE_MODEL_EVALUATION_EPISODES", 20)


def load_adapter(run_directory, role="speaker"):
    return safetensors.torch.load_file(run_directory / f"{role}_adapter" / "adapter_model.safetensors")


def is_trained(adapter):
    return any(weight.any() for name, weight in adapter.items() if "lora_B" in name)


@pytest.mark.slow
def test_l1_over_the_real_model_equals_a_plain_computation():
    skip_without_model(REAL_MODEL)
    transformers = import_transformers()
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    network = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    game = load_game("colors")
    context = game.deal(make_dice(2)).context
    texts = ["grey", "The darker of the two, a kind of sea green (not #00ff00)"]
    scores = []
    for names, text in zip(game.names(context), texts, strict=True):
        for number in "123":
            content = render_prompt(build_default_prompt("speaker", game), names, {"history": "", "target": number})
            conversation = [{"role": "user", "content": content}]
            inputs = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_tensors="pt")
            scores.append(compute_plain_log_prob(network, inputs, tokenizer.encode(f"{text}<|im_end|>")))
    expected = torch.tensor(scores).view(2, 3).softmax(1)

    l1 = load_listener(f"l1@hf:{REAL_MODEL}", game)
    batched = l1.listen(context, game.read(texts), make_dice(2))[:, 0].exp()
    alone = l1.listen(context[:1], game.read(texts[:1]), make_dice(1))[:, 0].exp()
    torch.testing.assert_close(batched, expected, atol=5e-5, rtol=0)
    torch.testing.assert_close(alone, expected[:1], atol=5e-5, rtol=0)


@pytest.mark.parametrize(("speaker", "listener"), [("{}", "l1@{}"), ("s1@{}", "{}"), ("s0", "l2@{}")])
def test_rsa_over_a_language_model_has_a_perplexity(tiny_language_model, speaker, listener):
    chat = {"max_tokens": 3} if speaker == "{}" else None
    results = play(
        "objects", speaker.format(tiny_language_model), listener.format(tiny_language_model), episodes=3, chat=chat
    )
    assert 1 < results["perplexity"] < float("inf")


@pytest.mark.slow
def test_a_picture_model_plays_both_roles_of_a_repeated_game(tiny_pictures, tiny_picture_model):
    agents = (tiny_picture_model, tiny_picture_model)
    results = play(
        "pictures", *agents, episodes=1, repetitions=2, context_size=2, chat={"max_tokens": 2}, **tiny_pictures
    )
    assert len(results["by_repetition"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("argument", ["speaker={}", "speaker=s1@{}", "listener=l2@{}"])
def test_fit_takes_a_language_model(cli, tiny_language_model, argument):
    rows = ["red star,blue star,red,red star", "blue star,red star,blue,blue star", "red star,red circle,star,red star"]
    Path("rounds.csv").write_text("\n".join(["target,distractor1,message,choice", *rows]))
    results = load_results(cli("task=fit", "game=objects", "rounds=rounds.csv", argument.format(tiny_language_model)))
    assert -200 < results["log_likelihood"] < 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("speaker={} chat.url=http://localhost:1/v1", "chat.url has no effect"),
        ("listener={} chat.max_tokens=3", "chat.max_tokens has no effect"),
        ("speaker=hf:", "needs a model"),
        ("task=train model=l0 chat.dtype=bfloat16", "chat has no effect"),
        ("task=finetune partners=[{}]", "set episodes="),
        ("task=finetune chat.dtype=bfloat16", "chat.dtype has no effect"),
        ("task=finetune speaker={} noise=0.1", "noise"),
        ("task=finetune speaker={} blur=0.1", "blur"),
        ("task=finetune speaker={} algorithm=gumbel", "soft words"),
    ],
)
def test_settings_that_a_language_model_cannot_use_are_refused(cli, tiny_language_model, arguments, expected_message):
    assert expected_message in cli.capture_error(*arguments.format(tiny_language_model).split())


@pytest.mark.slow
@pytest.mark.ray
def test_workers_play_the_same_episodes(cli, tiny_language_model):
    arguments = ["game=objects", f"speaker={tiny_language_model}", f"listener={tiny_language_model}", "episodes=6"]
    local_episodes = load_episodes(cli(*arguments, "decoding=sample"))
    worker_episodes = load_episodes(cli(*arguments, "decoding=sample", "workers=1"))
    assert count_different_episodes(local_episodes, worker_episodes) == 0


def compute_red_reward(episode):
    return float("red" in episode["message"])


@pytest.mark.slow
@pytest.mark.ray
def test_finetuning_raises_the_reward_and_stores_only_an_adapter(tiny_language_model, tmp_path):
    settings = {"episodes": 1280, "lr": 0.02, "kl": 0.0, "validation_episodes": 4, "keep": "last"}
    finetune("objects", tmp_path, tiny_language_model, reward_function=compute_red_reward, **settings)
    assert sum(map(compute_red_reward, load_episodes(tmp_path))) >= 18  # of 20
    assert load_curves(tmp_path)[-1]["speaker/kl"] > 1  # so the reference has not been trained too

    adapter_config = json.loads((tmp_path / "speaker_adapter" / "adapter_config.json").read_text())
    assert adapter_config["base_model_name_or_path"] == tiny_language_model.removeprefix("hf:")
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    assert len(checkpoint["best"]["weights"]["speaker"]) == len(load_adapter(tmp_path))
    replayed = play("objects", tmp_path, "l0", episodes=20)
    assert replayed["words"] == load_results(tmp_path)["words"]


@pytest.mark.slow
@pytest.mark.ray
def test_a_resumed_finetuning_ends_with_the_same_adapter(cli, tiny_language_model, monkeypatch):
    arguments = [*SHORT_FINETUNING, "game=objects", f"speaker={tiny_language_model}"]
    expected = load_adapter(cli(*arguments))
    write_checkpoint = FinetuneTrainer.write_checkpoint

    def write_and_interrupt(trainer, state):
        write_checkpoint(trainer, state)
        if state["contexts_played"] == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(FinetuneTrainer, "write_checkpoint", write_and_interrupt)
        cli(*arguments, "out=stopped")
    assert "prompt" in cli.capture_error(*arguments, "out=stopped", "resume=true", "chat.prompt=Say it.")
    actual = load_adapter(cli(*arguments, "out=stopped", "resume=true"))
    assert is_trained(expected)
    torch.testing.assert_close(actual, expected)


@pytest.mark.slow
@pytest.mark.ray
def test_both_roles_learn_on_a_worker_in_a_game_without_features(cli, tiny_language_model):
    agents = [f"speaker={tiny_language_model}", f"listener={tiny_language_model}", "learn=both", "workers=1"]
    run_directory = cli(*SHORT_FINETUNING, "game=fakes.AccessoryGame", *agents)
    assert is_trained(load_adapter(run_directory, "speaker"))
    assert is_trained(load_adapter(run_directory, "listener"))


@pytest.mark.slow
@pytest.mark.parametrize(("prefix", "role"), [("", "speaker"), ("l0@", "listener")])
def test_supervised_training_lowers_the_loss_of_an_adapter(cli, french_corpus, tiny_language_model, prefix, role):
    run_directory = cli("task=train", f"model={prefix}{tiny_language_model}", french_corpus, "lr=0.01")
    first_epoch, second_epoch = load_curves(run_directory)
    assert second_epoch["train/loss"] < first_epoch["train/loss"]
    assert is_trained(load_adapter(run_directory, role))
    assert "No rounds are shown" not in cli.stdout


@pytest.mark.slow
def test_supervised_training_uses_the_text_as_it_was_written(tiny_language_model, tmp_path):
    rows = ['#ff0000,#0000ff,"Red, not blue."', "#0000ff,#ff0000,深蓝色"] * 10
    corpus_path = tmp_path / "corpus.csv"
    corpus_path.write_text("\n".join(["target,distractor1,message", *rows]), encoding="utf-8")
    results = train("colors", tmp_path / "run", model=tiny_language_model, corpus=corpus_path, epochs=1)
    speaker = load_speaker(tmp_path / "run", load_game("colors"))
    dev_rounds = load_corpus(speaker.game, corpus_path)["dev"]
    dataset = MessageDataset.from_rounds(speaker.game, dev_rounds)
    log_probs = speaker.score(dataset.context, dataset.target, speaker.game.read(dev_rounds.said))
    assert results["rounds"]["dev"] == 2
    assert load_curves(tmp_path / "run")[0]["dev/log_likelihood"] == pytest.approx(log_probs.mean().item(), abs=1e-3)


@pytest.mark.parametrize("speaker", ["hf:some/model", "s0@hf:some/model"])
def test_a_language_model_replaces_the_games_finetuning_defaults(speaker):
    assert FinetuneSettings.from_game_defaults(load_game("colors").kit, speaker=speaker).episodes == 3200


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.ray
def test_a_language_model_plays_and_learns_on_cuda(cli, tiny_language_model, tiny_picture_model):
    arguments = ["game=objects", f"speaker={tiny_language_model}", f"listener={tiny_picture_model}", "episodes=20"]
    arguments += ["decoding=sample", "chat.listener.as_pictures=true"]
    cpu_episodes = load_episodes(cli(*arguments, "device=cpu"))
    assert count_different_episodes(cpu_episodes, load_episodes(cli(*arguments, "device=cuda"))) <= 1
    assert is_trained(load_adapter(cli(*SHORT_FINETUNING, f"speaker={tiny_language_model}", "device=cuda")))


@pytest.mark.slow
def test_trl_trains_a_speaker_that_refgame_can_play(tiny_language_model, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")  # TRL then sends no usage report
    from examples.trl_grpo import train_speaker

    trainer = train_speaker(tiny_language_model.removeprefix("hf:"), str(tmp_path), step_count=2)
    [metrics] = [entry for entry in trainer.state.log_history if "reward" in entry]
    assert 0.2 < metrics["reward"] < 0.5  # about chance
    assert metrics["reward_std"] > 0
    assert play("objects", f"hf:{tmp_path}", "l0", episodes=2)["words"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("game_name", "role"), [("objects", "speaker"), ("colors", "listener")])
def test_inspect_reports_the_mean_reward(tmp_path, monkeypatch, game_name, role):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    import inspect_ai
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    from examples.inspect_task import reference_game

    answer = "2" if role == "listener" else "red"
    output = ModelOutput.from_content("mockllm", answer)
    output.usage = ModelUsage()  # otherwise Inspect downloads a tokenizer to count the tokens
    model = get_model("mockllm/model", custom_outputs=[output] * 20)
    [log] = inspect_ai.eval(reference_game(game_name, role, 20), model, log_dir=str(tmp_path), display="none")
    expected_rewards = PromptedGame(game_name, role).score_completions([answer] * 20, range(20))
    assert log.results.scores[0].metrics["mean"].value == pytest.approx(sum(expected_rewards) / 20)
