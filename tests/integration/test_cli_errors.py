"""Invalid commands exit with a one-line error that names the argument."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import TEST_DATA_DIRECTORY

from refgame.agents.serialization import WEIGHTS_DIRECTORY


@pytest.fixture
def agent_directory(cli):
    """A copy of the colour game's l0, in the working directory as `agent`."""
    return Path(shutil.copytree(WEIGHTS_DIRECTORY / "colors" / "l0", "agent"))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("game=colours", "did you mean colors?"),
        ("speker=s1", "did you mean speaker?"),
        ("listener=bset", "did you mean best?"),
        ("speaker=l2", "unknown speaker 'l2'"),
        ("task=trian", "did you mean train?"),
        ("colors", "KEY=VALUE"),
        ("episodes=many", "many"),
        ("episodes=0", "episodes=0"),
        ("max_words=0", "max_words=0"),
        ("context_size=1000", "from 2 to 64"),
        ("listener=l1000", "depth=1000"),
        ("rsa.samples=5000", "20,000"),
        ("rsa.alpha=nan", "rsa.alpha=nan"),
        ("speaker=s0 listener=l0 rsa.alpha=2", "rsa.alpha has no effect"),
        ("listener=l0 rsa.alpha=2", "rsa.alpha has no effect"),
        ("rsa.speaker.sets=2", "rsa.speaker.sets has no effect"),
        ("speaker=s0 listener=l1 rsa.samples=2", "rsa.samples has no effect"),
        ("game=images rsa.samples=2", "rsa.samples has no effect"),
        ("split=test", "split has no effect"),
        ("photos=.", "photos has no effect on game=colors"),
        ("task=train context_size=4", "context_size has no effect on task=train"),
        ("task=train model=contrast recipe=paper", "recipe has no effect on model=contrast"),
        ("game=images task=train epochs=2", "epochs has no effect"),
        ("game=images task=compare shares=[0.5]", "shares has no effect"),
        ("task=finetune vocab_size=8", "vocab_size has no effect unless pretrained=false"),
        ("task=finetune learn=listener kl=1", "kl has no effect with learn=listener"),
        ("rounds=mine.csv episodes=5", "episodes has no effect with rounds=FILE"),
        ("resume=true", "no checkpoint"),
        pytest.param(
            f"rounds={TEST_DATA_DIRECTORY}/one-game.csv speaker=human listener=l0 max_words=3",
            "max_words has no effect",
            id="max_words with speaker=human",
        ),
        ("kl=1", "kl has no effect on task=play"),
        ("listener=human", "speaker=human"),
        ("game=images speaker=human", "no human corpus"),
        ("rounds=gone.csv", "gone.csv: No such file"),
        ("speaker=runs/gone", "speaker.json"),
        ("listener=no.such.Class", "no.such.Class"),
        pytest.param(f"speaker={WEIGHTS_DIRECTORY}/images/dan", "game=images", id="speaker of another game"),
        ("task=crossplay speakers=[]", "speakers=[]"),
        ("game=images photos=nope", "photos=nope"),
        ("task=serve listener=human", "seat=listener"),
        ("listener=os.getcwd", "not a class"),
        ("listener=zipfile.ZipFile", "no arguments"),
        pytest.param("workers=6400", "workers=6400 needs a CPU", marks=[pytest.mark.slow, pytest.mark.ray]),
    ],
)
def test_invalid_command_prints_one_line_and_writes_no_files(cli, arguments, expected_message):
    assert expected_message in cli.capture_error(*arguments.split())
    assert list(Path().iterdir()) == []


def test_alternative_limit_is_checked_before_agents_are_built(cli, monkeypatch):
    monkeypatch.setattr("refgame.agents.loading.pragmatic", None)
    alternatives = ",".join(f"w{index}" for index in range(20_001))
    assert "20,001" in cli.capture_error(f"rsa.alternatives=[{alternatives}]")


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"architecture": "trap.Listener"}, "trust"),
        ({"format": 2}, "upgrade refgame"),
        ({"config": {"width": 7}}, "do not match"),
    ],
)
def test_invalid_agent_metadata_is_rejected_without_importing_code(cli, agent_directory, overrides, expected_message):
    Path("trap.py").write_text("raise SystemExit('imported')")
    metadata_path = agent_directory / "listener.json"
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps(metadata | overrides))
    assert expected_message in cli.capture_error("listener=agent")


def test_truncated_weights_are_rejected(cli, agent_directory):
    weights_path = agent_directory / "listener.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:9999])
    assert "listener.safetensors is truncated" in cli.capture_error("listener=agent")
