"""The tangram game's shape names, downloads and KiloGram rounds."""

import hashlib
import threading
from collections import defaultdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import make_dice

from refgame.app.notebook import ask_listener
from refgame.games import InputError, load_corpus, load_game
from refgame.games.tangrams.kilogram import CLASSIC_SHAPES, read_annotations

MIRRORED_TRIANGLE_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg"><polygon points="0,0 9,0 0 9" transform="matrix(-1,0,0,1,0,0)"/></svg>'
)


@pytest.fixture
def shape_server(tmp_path, monkeypatch):
    """A loopback server that replaces KiloGram's URL, and serves `MIRRORED_TRIANGLE_SVG` for each classic shape."""
    svg_directory = tmp_path / "data" / "tangrams-svg"
    svg_directory.mkdir(parents=True)
    for name in CLASSIC_SHAPES:
        (svg_directory / f"{name}.svg").write_text(MIRRORED_TRIANGLE_SVG)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        monkeypatch.setattr("refgame.games.tangrams.kilogram._BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("REFGAME_DATA", raising=False)
        monkeypatch.setenv("REFGAME_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def test_shapes_are_downloaded_when_an_agent_first_needs_a_picture(shape_server):
    game = load_game("tangrams", classic=True, context_size=12)
    game.sha256_by_shape = dict.fromkeys(CLASSIC_SHAPES, hashlib.sha256(MIRRORED_TRIANGLE_SVG.encode()).hexdigest())
    [names] = game.names(game.deal(make_dice(1)).context)
    assert sorted(names) == CLASSIC_SHAPES
    assert game.picture("page-A") is None

    picture = game.renderer.get_agent_input("page-A")
    shape_server.shutdown()
    shape_server.server_close()
    assert picture.getpixel((190, 40)) == (0, 0, 0)
    assert picture.getpixel((40, 190)) == (255, 255, 255)
    assert game.picture("page-L") is not None


def test_unknown_shape_is_rejected_with_a_pointer_to_the_picture_game():
    with pytest.raises(InputError, match="'Z'.*game=pictures"):
        ask_listener("tangrams", "best", ["A", "Z"], "dog")


@pytest.mark.slow
@pytest.mark.data("tangrams")
def test_dev_rounds_have_ten_dev_shapes_with_a_common_part_count():
    game = load_game("tangrams")
    part_counts_by_shape = defaultdict(set)
    for annotation in read_annotations(game.corpus_reader.resolve_corpus_path(None)):
        part_counts_by_shape[annotation.shape].add(len(annotation.piece_labels))

    for names in game.names(load_corpus(game)["dev"].context):
        assert len(set(names)) == 10
        assert {game.split_by_picture[name] for name in names} == {"dev"}
        assert set.intersection(*(part_counts_by_shape[name] for name in names))
