"""Write `stored/`, `expected/` and `commands.json` into the working directory. Requires the code of commit 5f28f1f.

This file records how the fixtures were made. It patches internals of that commit, and no test runs it.
"""

import csv
import json
import lzma
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import torch
from PIL import Image

from refgame.agents.pictures.captions import CaptionSpeaker
from refgame.agents.tangrams.words import WORD_WIDTH, WordVectors
from refgame.app import main
from refgame.baselines.supervised import train_supervised
from refgame.experiments.learning.loop import Loop
from refgame.experiments.playing.match import Match
from refgame.experiments.playing.running import _Progress
from refgame.games import load_game
from refgame.support.encoders import import_transformers
from refgame.support.logbook import Logbook

OUTPUT_DIRECTORY = Path.cwd()
STORED, EXPECTED, SCRATCH = (OUTPUT_DIRECTORY / name for name in ("stored", "expected", "scratch"))
CHAT_PORT = 28431  # the cache key includes the URL
COLORS = {
    "red": (210, 45, 45),
    "green": (45, 210, 45),
    "blue": (45, 45, 210),
    "yellow": (210, 210, 45),
    "purple": (170, 45, 210),
    "teal": (45, 210, 210),
}
ANIMALS = ["dog", "cat", "bird", "fish", "horse", "rabbit"]
USER_NETWORK = '''"""A user's trainable listener."""

from torch import nn

from refgame.agents import Listener, NgramEmbedding


class SmallListener(Listener):
    def __init__(self, width=16):
        super().__init__(width=width)
        self.words = NgramEmbedding(256, width)
        self.colors = nn.Linear(3, width)

    def listen(self, context, messages, dice):
        vectors, tokens = self.words(messages)
        return (vectors[tokens].sum(-2) @ self.colors(4 * context.features - 2).mT).log_softmax(-1)
'''
commands = {}
expected_results = {}


def run_command(command):
    sys.argv = ["refgame", *command.split()]
    main()


def store_run(name, command):
    commands[f"stored/{name}"] = command
    run_command(f"{command} out={name}")


def record_expected(name, command):
    commands[f"expected/{name}"] = command
    run_command(f"{command} out=../scratch/{name}")
    shutil.copy(SCRATCH / name / "episodes.jsonl", EXPECTED / f"{name}.jsonl")
    expected_results[name] = json.loads((SCRATCH / name / "results.json").read_text())


def store_interrupted_run(name, command, owner, method_name, call_count):
    """Raise KeyboardInterrupt after `call_count` calls of `owner.method_name`."""
    method = getattr(owner, method_name)
    calls = []

    def call_then_interrupt(*arguments):
        result = method(*arguments)
        calls.append(None)
        if len(calls) == call_count:
            raise KeyboardInterrupt
        return result

    with patch.object(owner, method_name, call_then_interrupt):
        try:
            store_run(name, command)
        except SystemExit as error:
            assert error.code == 130
    assert not Path(name, "results.json").exists()


def write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def sample_color_round(rng):
    names = rng.sample(list(COLORS), 3)
    codes = ["#" + bytes(level + rng.randint(-40, 40) for level in COLORS[name]).hex() for name in names]
    return [*codes, rng.choice(["{}", "{}", "{}", "bright {}"]).format(names[0])]


def write_inputs():
    rng = random.Random(0)
    header = ["target", "distractor1", "distractor2", "message"]
    write_table("colors.csv", header, [sample_color_round(rng) for _ in range(300)])
    for game_count in (8, 12):
        rows = []
        for game_index in range(game_count):
            for _ in range(3 + game_index % 4):
                row = sample_color_round(rng)
                if rng.random() < 0.15 * (game_index % 5):
                    row[3] = rng.choice(list(COLORS))
                rows.append([*row, f"game{game_index}"])
        write_table(f"{game_count}-games.csv", [*header, "game"], rows)
    rows = [
        ["blue circle", "blue square", "green square", "blue" if index % 7 == 0 else "circle"] for index in range(36)
    ]
    write_table("answers.csv", [*header, "game"], [[*row, f"person{index // 3}"] for index, row in enumerate(rows)])
    write_table("study.csv", ["round", *header[:3]], [[name, *sample_color_round(rng)[:3]] for name in "ABCD"])
    shapes = load_game("tangrams", split="train").to_deal()[:6]
    rows = []
    for _ in range(120):
        indices = rng.sample(range(6), 3)
        rows.append([*(shapes[index] for index in indices), f"a {ANIMALS[indices[0]]}"])
    write_table("tangrams.csv", header, rows)
    Path("consent.md").write_text("# Consent\n\nYour answers are stored.\n")
    Path("user_network.py").write_text(USER_NETWORK)


def write_pictures():
    """Write 24 plain pictures, their captions, and a small SigLIP with random weights."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    Path("photos").mkdir()
    rows = []
    for index in range(24):
        color = list(COLORS)[index % 6]
        Image.new("RGB", (8, 8), tuple(level + index for level in COLORS[color])).save(f"photos/{index}.png")
        rows += [[f"{index}.png", template.format(color)] for template in ("{}", "a {} wall", "{} paint")]
    write_table("photos/captions.csv", ["picture", "caption"], rows)
    transformers = import_transformers()
    words = ["<pad>", "<unk>", *COLORS, *ANIMALS, "a", "wall", "paint"]
    tokenizer = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained("encoder")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    text = sizes | {"vocab_size": len(words), "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.SiglipConfig(text_config=text, vision_config=sizes | {"image_size": 8, "patch_size": 4})
    torch.manual_seed(0)
    transformers.SiglipModel(config).save_pretrained("encoder")
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    Path("encoder/preprocessor_config.json").write_text(json.dumps(processor))


def make_word_vectors(game):
    table = WordVectors(["a", *ANIMALS])
    table.fill(torch.randn(len(ANIMALS) + 1, WORD_WIDTH))
    return table


def make_agents():
    emergence = "task=finetune game=objects pretrained=false vocab_size=8"
    store_run("pair", f"{emergence} algorithm=gumbel episodes=8192")
    record_expected("pair", "game=objects speaker=./pair listener=./pair episodes=30")
    store_run("population", f"{emergence} population=2 episodes=32768")
    members = "[population/population/1,population/population/2]"
    record_expected("population", f"task=crossplay game=objects speakers={members} listeners={members} episodes=15")
    store_run("feature-pair", "task=finetune pretrained=false algorithm=gumbel vocab_size=8 max_words=2 episodes=8192")
    record_expected("feature-pair", "speaker=./feature-pair listener=./feature-pair episodes=30 judges=false")
    with (
        patch("refgame.baselines.pictures.recipes.CaptionSpeaker", partial(CaptionSpeaker, width=16)),
        patch("refgame.baselines.tangrams.recipes.shipped_words", make_word_vectors),
    ):
        store_run("tangram-listener", "task=train game=tangrams model=l0 corpus=tangrams.csv")
        store_run("tangram-speaker", "task=train game=tangrams model=s0 corpus=tangrams.csv epochs=100")
        store_run("picture-pair", "task=train game=pictures photos=photos encoder=encoder epochs=200")
    agents = "speaker=./tangram-speaker listener=./tangram-listener"
    record_expected("tangram-agents", f"game=tangrams {agents} decoding=sample episodes=30 judges=false")
    agents = "speaker=./picture-pair listener=./picture-pair"
    record_expected("picture-pair", f"game=pictures photos=photos {agents} decoding=sample episodes=30")
    store_run("user-listener", "task=train model=user_network.SmallListener corpus=colors.csv")
    listener = "listener=user_network.SmallListener:user-listener"
    record_expected("user-listener", f"rounds=8-games.csv speaker=human {listener} judges=false")


def make_seeded_episodes():
    for name, command in {
        "main": "game=colors speaker=s1 listener=l2 episodes=60",
        "noise": "game=colors speaker=tuned listener=l1 noise=0.2 episodes=60 judges=false",
        "images": "game=images speaker=dan listener=dan episodes=60 judges=false",
        "objects": "game=objects speaker=s1 listener=l2 zipf=1 max_words=2 decoding=sample episodes=60",
        "pictures": "game=pictures photos=photos encoder=encoder speaker=s0 listener=l0 decoding=sample episodes=60",
        "tangrams": "game=tangrams episodes=60 judges=false",
        "adaptive": "game=tangrams speaker=adaptive listener=adaptive repetitions=6 episodes=1 judges=false",
        "faces": "game=faces.Faces speaker=s1 listener=l2 episodes=60",
    }.items():
        record_expected(name, command)


def make_play_runs():
    for name, block_size, command in [
        ("play-dealt", 12, "speaker=s0 listener=l0 decoding=sample episodes=60"),
        ("play-8-games", 8, "rounds=8-games.csv speaker=human listener=l0 judges=false"),
        ("play-12-games", 12, "rounds=12-games.csv speaker=human listener=l0 judges=false"),
        ("play-repeated", 2, "game=objects speaker=adaptive listener=adaptive repetitions=2 episodes=10"),
        ("crossplay", 4, "task=crossplay game=objects speakers=[s0,s1] listeners=[l0,l2] episodes=20"),
    ]:
        record_expected(name, command)
        with patch.object(Match, "largest_block", return_value=block_size):
            store_interrupted_run(name, command, _Progress, "add", 2)
    store_run("finished-play", "game=objects speaker=s0 listener=l2 noise=0.2 episodes=30")
    store_run("fit", "task=fit game=objects speaker=s1 rounds=answers.csv fit=[alpha]")


def train_from_sparse_weights(agent, *arguments):
    """Zero all but every tenth (or eighth) hidden unit. The others get no gradient, so checkpoints compress well."""
    with torch.no_grad():
        for parameter in agent.parameters():
            for dimension, size in enumerate(parameter.shape):
                if stride := 10 if size % 100 == 0 else 8 if size % 64 == 0 else 0:
                    parameter.index_fill_(dimension, torch.arange(size)[torch.arange(size) % stride > 0], 0)
    train_supervised(agent, *arguments)


def make_training_runs():
    rng = random.Random(1)
    features = ["hat", "glasses", "beard", "scarf"]
    rows = [[*candidates, candidates[0]] for candidates in (rng.sample(features, 3) for _ in range(200))]
    write_table("faces.csv", ["target", "distractor1", "distractor2", "message"], rows)
    for name, command, play_command in [
        (
            "train-listener",
            "task=train game=faces.Faces model=l0 corpus=faces.csv epochs=12",
            "game=faces.Faces speaker=s0 listener={} episodes=30",
        ),
        (
            "train-s0",
            "task=train model=s0 corpus=colors.csv",
            "speaker={} listener=l0 decoding=sample episodes=30 judges=false",
        ),
    ]:
        with (
            patch("refgame.baselines.recipes.train_supervised", train_from_sparse_weights),
            patch("refgame.baselines.colors.recipes.train_supervised", train_from_sparse_weights),
        ):
            run_command(f"{command} out={name}")
            record_expected(name, play_command.format(f"./{name}"))
            shutil.copy(Path(name, "curves.csv"), EXPECTED / f"{name}.csv")
            shutil.rmtree(name)
            store_interrupted_run(name, command, Logbook, "keep", 6)
    command = "task=finetune game=objects pretrained=false vocab_size=8 population=2 episodes=16384"
    run_command(f"{command} out=finetune")
    record_expected("finetune", "game=objects speaker=./finetune listener=./finetune episodes=30")
    shutil.rmtree("finetune")
    store_interrupted_run("finetune", command, Loop, "write_checkpoint", 3)


@contextmanager
def serve_study(command, name, stop_signal):
    arguments = [
        sys.executable,
        "-c",
        "from refgame.app import main; main()",
        *command.split(),
        "port=0",
        f"out={name}",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        finally:
            process.send_signal(stop_signal)
            process.communicate()


def answer_rounds(round_url, round_count):
    """Answer up to `round_count` rounds, and request the next one."""
    state = json.load(urlopen(round_url))
    while round_count and "done" not in state:
        answer = {"step": state["step"], "answer": "blue" if "target" in state else 0, "milliseconds": 900}
        urlopen(Request(round_url, json.dumps(answer).encode(), {"Content-Type": "application/json"}))
        state = json.load(urlopen(round_url))
        round_count -= 1


def make_studies():
    for name, command, seats, stop_signal in [
        (
            "study-any-seat",
            "task=serve speaker=s0 listener=l0 consent=consent.md episodes=4",
            ["listener", "speaker"],
            signal.SIGKILL,
        ),
        (
            "study-listeners",
            "task=serve seat=listener speakers=[s0,tuned] rounds=study.csv practice=1",
            ["listener", "listener"],
            signal.SIGTERM,
        ),
    ]:
        commands[f"stored/{name}"] = command
        paths = []
        with serve_study(command, name, stop_signal) as url:
            form = dict(re.findall(r'name="(agreed)" value="(\w+)"', urlopen(url).read().decode()))
            for participant, seat in zip(["anna", "ben"], seats, strict=True):
                page = urlopen(f"{url}?participant={participant}", urlencode(form | {"seat": seat}).encode())
                paths.append("round?" + page.url.partition("?")[2])
                answer_rounds(url + paths[-1], 2)
        shutil.copytree(name, SCRATCH / name)
        with serve_study(command, SCRATCH / name, signal.SIGTERM) as url:
            for path in paths:
                answer_rounds(url + path, 9)
        shutil.copy(SCRATCH / name / "episodes.jsonl", EXPECTED / f"{name}.jsonl")


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        content = list(COLORS)[sum(request) % 6] if b"Describe number" in request else str(1 + sum(request) % 3)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}).encode())


def make_chat_cache():
    agents = f"speaker=chat:mock listener=chat:mock chat.url=http://127.0.0.1:{CHAT_PORT}/v1"
    with HTTPServer(("127.0.0.1", CHAT_PORT), ChatHandler) as server, patch.dict(os.environ, REFGAME_CACHE="cache"):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        record_expected("chat", f"{agents} chat.parallel=1 episodes=5 judges=false")
        server.shutdown()


def shrink_stored_runs():
    """Delete outputs that no run reads, take the host name out of file names, and compress training checkpoints."""
    for path in [*STORED.rglob("report.html"), *STORED.rglob("*.png")]:
        if path.parent.name != "photos":
            path.unlink()
    for path in list(STORED.rglob("events.out.*")):
        if (path.parent / "results.json").exists():
            path.unlink()
        else:
            fields = path.name.split(".")
            path.rename(path.with_name(".".join([*fields[:4], "host", *fields[-2:]])))
    for name in ("pair", "population", "feature-pair"):
        Path(name, "checkpoint.pt").unlink(missing_ok=True)
        Path(name, "episodes.jsonl").unlink()
    for path in list(STORED.glob("train-*/progress/*.pt")):
        path.with_suffix(".pt.xz").write_bytes(lzma.compress(path.read_bytes(), preset=9))
        path.unlink()


if __name__ == "__main__":
    for directory in (STORED, EXPECTED, SCRATCH):
        directory.mkdir()
    os.environ.pop("REFGAME_DATA", None)
    os.environ |= {"REFGAME_CACHE": str(SCRATCH / "cache"), "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    sys.dont_write_bytecode = True
    sys.path.append(str(Path(__file__).resolve().parent / "programs"))
    os.chdir(STORED)
    write_inputs()
    write_pictures()
    make_seeded_episodes()
    make_play_runs()
    make_chat_cache()
    make_studies()
    make_agents()
    make_training_runs()
    shrink_stored_runs()
    (EXPECTED / "results.json").write_text(json.dumps(expected_results) + "\n")
    (OUTPUT_DIRECTORY / "commands.json").write_text(json.dumps(dict(sorted(commands.items())), indent=1) + "\n")
