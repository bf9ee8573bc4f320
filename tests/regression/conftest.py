"""Fixtures that copy an earlier release's stored files into the working directory and make its programs importable."""

import lzma
import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT

_RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests" / "released"


@pytest.fixture
def release_0_1_0_files(cli, monkeypatch):
    shutil.copytree(_RELEASED_DIRECTORY / "format1", ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(_RELEASED_DIRECTORY / "programs")


@pytest.fixture
def release_0_2_0_files(cli, monkeypatch):
    shutil.copytree(_RELEASED_DIRECTORY / "0.2.0" / "stored", ".", dirs_exist_ok=True)
    for path in Path().glob("*/progress/*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    monkeypatch.syspath_prepend(_RELEASED_DIRECTORY / "0.2.0" / "programs")
