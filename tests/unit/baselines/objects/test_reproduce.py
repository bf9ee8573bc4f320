"""The exact-RSA part of the object game's tables."""

import pytest
import torch

from refgame.baselines.objects import exact_rsa, reproduce
from refgame.experiments import RunFolder
from refgame.games import load_game
from refgame.utils.downloads import MissingDataError


def test_missing_listener_data_is_reported_in_a_note(tmp_path, monkeypatch):
    def raise_missing_data(*args, **kwargs):
        raise MissingDataError("no pragmods file")

    monkeypatch.setattr(exact_rsa, "fetch_file", raise_missing_data)
    monkeypatch.setattr(reproduce, "REPLICATION_SPECS", {})
    with RunFolder(tmp_path) as run_folder:
        results = reproduce.reproduce_object_tables(load_game("objects"), run_folder, 0, torch.device("cpu"), "dev")

    assert "pragmods" not in results
    assert "no pragmods file" in results["notes"][0]
    assert results["qing_franke"]["alpha"] == pytest.approx(2.901, abs=1e-3)
