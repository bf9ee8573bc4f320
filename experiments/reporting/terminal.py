"""Prints a run's summary. Its strings are printed literally, never interpreted as Rich markup or control codes."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from refgame.experiments import RunFolder
from refgame.games import Game
from refgame.games.rendering import render_episode_line
from refgame.utils.errors import replace_unprintable_characters

from .layout import ReportTable, RunSummary

_REDIRECTED_OUTPUT_WIDTH = 160  # characters
_MAX_PARAGRAPH_WIDTH = 120  # characters


def print_summary(summary: RunSummary, run_directory: RunFolder, game: Game) -> None:
    """Print `summary` without its charts, followed by the path of the report in `run_directory`."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    console.print(_to_plain_text(summary.format_headline(run_directory.settings), "bold"))
    for paragraph in summary.paragraphs:
        console.print(_to_plain_text(paragraph), width=min(console.width, _MAX_PARAGRAPH_WIDTH))
    for table in summary.tables:
        console.print()
        _print_table(console, table)
    console.print()
    for episode in summary.episode_sample.first_episodes:
        console.print(render_episode_line(game, episode, use_swatches=console.color_system is not None))
    if summary.episode_sample.first_episodes:
        legend = "The target is in brackets; ✓ or ✗ marks the listener's choice."
        console.print(_to_plain_text(legend, "dim"), end="\n\n")
    for note in summary.notes:
        console.print(_to_plain_text(note))
    console.print(_to_plain_text(f"Report: {run_directory.path / 'report.html'}"), soft_wrap=True)


def _print_table(console: Console, table: ReportTable) -> None:
    rich_table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column_title in table.header:
        rich_table.add_column(_to_plain_text(column_title), overflow="fold")
    for row in table.rows:
        rich_table.add_row(*map(_to_plain_text, row))
    renderables: list[Text | Table] = [_to_plain_text(table.title, "italic"), rich_table]
    if table.note:
        renderables.append(_to_plain_text(table.note, "dim"))
    console.print(*renderables)


def _to_plain_text(value: object, style: str = "") -> Text:
    return Text(replace_unprintable_characters(str(value)), style)
