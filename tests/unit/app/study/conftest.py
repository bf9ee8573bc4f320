"""Fixtures that run a study's service in this process, without a server."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from refgame.app.study.service import StudyService
from refgame.app.study.settings import StudySettings
from refgame.experiments import RunFolder


@pytest.fixture
def rounds_table(cli):
    """The name of a table in the working directory, with the rounds A to D and no messages."""
    Path("rounds.csv").write_text("round,target,distractor1\nA,red,blue\nB,green,grey\nC,purple,yellow\nD,blue,pink\n")
    return "rounds.csv"


@pytest.fixture
def open_study(colors, cli):
    """A context manager that takes settings, and yields a colour game's service that starts or resumes in `run`."""

    @contextmanager
    def open_service(**settings):
        with RunFolder("run", resume=Path("run").exists()) as run_folder:
            yield StudyService(colors, StudySettings(**settings), run_folder)

    return open_service
