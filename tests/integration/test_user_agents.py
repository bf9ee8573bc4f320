"""Plain Python agents on the command line and in fine-tuning, and the example agents."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from fakes import PlainChannelSpeaker
from helpers import load_results, skip_without_model

from examples.rule_listener import NearestName
from refgame.agents import load_speaker
from refgame.experiments import RunFolder, finetune

RULE_LISTENER = "examples.rule_listener.NearestName"


@pytest.fixture
def listen_calls(monkeypatch):
    """The arguments of each call of `NearestName.listen`, as tuples `(*candidates, message)`."""
    calls = []
    original_listen = NearestName.listen

    def listen(self, candidates, message):
        calls.append((*candidates, message))
        return original_listen(self, candidates, message)

    monkeypatch.setattr(NearestName, "listen", listen)
    return calls


@pytest.mark.slow
def test_listener_named_by_import_path_plays_and_is_an_rsa_base(cli):
    speakers = f"speakers=[s0,s1@{RULE_LISTENER}]"
    listeners = f"listeners=[{RULE_LISTENER},l2@{RULE_LISTENER}]"
    run_directory = cli("task=crossplay", speakers, listeners, "episodes=150", "rsa.sets=1", "judges=false")
    matrix = load_results(run_directory)["matrix"]
    assert matrix["s0"][RULE_LISTENER] > 0.55
    assert matrix["s0"][f"l2@{RULE_LISTENER}"] > 0.55
    assert matrix[f"s1@{RULE_LISTENER}"][RULE_LISTENER] > matrix["s0"][RULE_LISTENER]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["speaker=human", f"listener=l2@{RULE_LISTENER}"],
        ["task=crossplay", "speakers=[human]", f"listeners=[l2@{RULE_LISTENER},l4@{RULE_LISTENER}]"],
    ],
)
def test_rsa_base_is_called_once_for_each_distinct_input(cli, listen_calls, arguments):
    Path("rounds.csv").write_text("target,distractor1,message\n" + "red,blue,red\n" * 200)
    cli("rounds=rounds.csv", "rsa.sets=1", "judges=false", *arguments)
    assert len(listen_calls) > 2
    assert len(set(listen_calls)) == len(listen_calls)


@pytest.mark.slow
@pytest.mark.ray
def test_speaker_is_finetuned_with_a_plain_listener(colors, tmp_path, short_evaluations, listen_calls):
    class UniformListener:
        call_count = 0

        def listen(self, candidates, message):
            UniformListener.call_count += 1
            return [1, 1, 1]

    with RunFolder(tmp_path) as run_folder:
        finetune(colors, run_folder, partners=[RULE_LISTENER], validator=UniformListener(), episodes=2048, keep="last")

    assert listen_calls
    assert UniformListener.call_count > 0
    tuned_weight = load_speaker(str(tmp_path), colors).output.weight
    assert tuned_weight.isfinite().all()
    assert not torch.equal(tuned_weight, load_speaker("s0", colors).output.weight)


@pytest.mark.slow
@pytest.mark.ray
def test_listener_learns_the_language_of_a_plain_speaker(colors, tmp_path, short_evaluations):
    class PermutedSpeaker(PlainChannelSpeaker):
        def speak(self, candidates, target):
            return {"red": "green", "green": "blue", "blue": "red"}[super().speak(candidates, target)]

    agents = {"speaker": PermutedSpeaker(), "validator": PermutedSpeaker()}
    with RunFolder(tmp_path) as run_folder:
        results = finetune(colors, run_folder, learn="listener", rehearsal=0, lr=0.01, episodes=8192, **agents)
    assert results["success"] > results["before"]["success"] + 0.15


@pytest.mark.slow
def test_chat_listener_example_weights_each_color_by_its_letter():
    from examples.chat_listener import MODEL, ChatListener

    skip_without_model(MODEL)
    listener = ChatListener()
    candidates = ["#ff0000", "#0000ff", "#00ff00"]
    red_probabilities = listener.listen(candidates, "red")
    assert len(red_probabilities) == 3
    assert sum(red_probabilities) == pytest.approx(1)
    assert red_probabilities != pytest.approx(listener.listen(candidates, "blue"), abs=1e-3)

    def predict_letter_b(**inputs):
        assert "B: #0000ff" in listener.tokenizer.decode(inputs["input_ids"][0])
        token_id = torch.tensor(listener.tokenizer.convert_tokens_to_ids("B"))
        logits = 50.0 * torch.nn.functional.one_hot(token_id, len(listener.tokenizer))
        return SimpleNamespace(logits=logits[None, None])

    listener.model = predict_letter_b
    assert listener.listen(candidates, "blue") == pytest.approx([0, 1, 0])
