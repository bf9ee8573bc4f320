"""Fills the manual's tables of defaults from the code. `build_docs.py` calls `update_default_tables` on each page.

Such a table follows a comment that names a command, as in `<!-- defaults: task=finetune pretrained=false -->`. Its
first column holds one key per row, and its last column is free text. Every other column is generated, for that
command plus any `key=value` arguments in the column's heading.
"""

import re
from typing import Any

from refgame.app.tasks import TASKS
from refgame.games import Kit
from refgame.games.registry import get_game_kit, get_game_settings
from refgame.utils.config import get_setting_specs

_TABLE_PATTERN = re.compile(r"(<!-- defaults: (?P<command>.*?) -->\n)(?P<table>(?:\|.*\n)+)")
_ARGUMENT_PATTERN = re.compile(r"([\w.]+)=([\w.:]+)")


def update_default_tables(page_text: str) -> str:
    """Return `page_text` with the generated columns of each marked table brought up to date."""
    return _TABLE_PATTERN.sub(lambda match: match[1] + _update_table(match["command"], match["table"]), page_text)


def _update_table(command: str, table: str) -> str:
    header, separator, *rows = table.splitlines()
    headings = _split_cells(header)[1:-1]
    lines = [header, separator]
    for row in rows:
        key_cell, *_, description = _split_cells(row)
        cells = []
        for heading in headings:
            arguments = dict(_ARGUMENT_PATTERN.findall(f"{command} {heading}"))
            cells.append(_format_value(_get_default(key_cell.strip("`"), **arguments)))
        lines.append(f"| {' | '.join([key_cell, *cells, description])} |")
    return "\n".join(lines) + "\n"


def _split_cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def _get_default(key: str, task: str, game: str | None = None, **overrides: Any) -> Any:
    """Return the value that `key` has in `task` if only `overrides` are set. Without `game`, it is a user's game."""
    kit = get_game_kit(game) if game else Kit()
    settings_class = TASKS[task].settings_class
    specs = get_setting_specs(settings_class)
    if key not in specs:
        return get_game_settings(game)[key].effective_default
    spec = specs[key]
    if key.startswith("rsa."):
        return kit.rsa.get(key.removeprefix("rsa."), spec.effective_default)
    if key.startswith("chat."):
        return spec.effective_default

    settings = settings_class.from_game_defaults(kit, **overrides)
    if key == "partners":
        return kit.partners
    if key == "validator":
        return kit.validators.get(settings.learn)
    value = getattr(settings, spec.field_name)
    return spec.effective_default if value is None else value


def _format_value(value: Any) -> str:
    """Return `value` as Markdown. A string with spaces is a description, and any other is typed as it stands."""
    if value is None:
        return "none"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list | tuple):
        return f"`[{','.join(map(str, value))}]`"
    return value if " " in value else f"`{value}`"
