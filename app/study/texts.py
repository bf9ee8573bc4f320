"""A study's external inputs: consent and instruction files, a recruiting site's ids, and the completion URL."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from markdown_it import MarkdownIt

from refgame.games import InputError
from refgame.games.datasets.readers import read_text

_ID_NAMES_BY_QUERY_KEY = {
    "participant": "participant",
    "prolific_pid": "participant",
    "study_id": "study",
    "session_id": "session",
}
_MAX_QUERY_ID_LENGTH = 200  # characters
_PLACEHOLDER_CHARACTERS = frozenset("{}%")
_UNSUPPORTED_SUFFIXES = (".doc", ".docx", ".odt", ".rtf", ".pdf", ".htm", ".html")


def render_markdown_file(setting_key: str, file_name: str | None) -> str:
    """Return the Markdown file `file_name` as HTML, or "" for None. Line breaks are kept, and HTML tags are escaped.

    `setting_key` names the setting in error messages.
    """
    if file_name is None:
        return ""
    path = Path(file_name).expanduser()
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{setting_key}={file_name} must be plain text or Markdown: save it as .txt or .md")
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{setting_key}={file_name} is empty")
    return MarkdownIt("js-default", {"breaks": True}).render(text)


def parse_query_ids(query: Mapping[str, str]) -> dict[str, str]:
    """Return the `participant`, `study` and `session` ids among the URL parameters `query`.

    An unsubstituted placeholder is ignored, since all participants who arrive with it would share one session.

    >>> parse_query_ids({"PROLIFIC_PID": "5f3c", "STUDY_ID": "{{%STUDY_ID%}}", "lang": "en"})
    {'participant': '5f3c'}
    """
    query_ids = {}
    for key, value in query.items():
        if id_name := _ID_NAMES_BY_QUERY_KEY.get(key.lower()):
            query_ids[id_name] = value.strip()[:_MAX_QUERY_ID_LENGTH]
    return {name: value for name, value in query_ids.items() if value and _PLACEHOLDER_CHARACTERS.isdisjoint(value)}


def format_completion_url(url_template: str, participant_id: str) -> str:
    """Return `url_template` with `{participant}` replaced by the percent-encoded `participant_id`."""
    return url_template.replace("{participant}", quote(participant_id, safe=""))
