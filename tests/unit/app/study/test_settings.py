"""Invalid settings of `task=serve` are rejected before the server starts."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("seat=listener listener=l0", "listener has no effect with seat=listener"),
        ("completion=C0DE", "completion=C0DE must be an absolute URL"),
        ("consent=form.docx", "Markdown"),
        ("instructions=missing.md", "missing.md"),
        ("practice=-1", "practice=-1"),
    ],
)
def test_invalid_setting_is_rejected(cli, arguments, expected_message):
    assert expected_message in cli.capture_error("task=serve", "port=0", *arguments.split())


@pytest.mark.usefixtures("rounds_table")
@pytest.mark.parametrize(
    "argument", ["rounds=rounds.csv", "consent=rounds.csv", "completion=https://lab.example", "stimuli=same"]
)
def test_new_study_requires_seat(cli, argument):
    assert "requires seat=" in cli.capture_error("task=serve", "port=0", argument, "out=run")
    assert not Path("run").exists()
