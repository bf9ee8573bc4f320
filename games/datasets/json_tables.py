"""Parse tables stored as JSON: JSON Lines, an array of objects, or COCO's captions."""

import io
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import orjson

from refgame.utils.errors import InputError

from .episodes import build_episode_table
from .table import LiteralText, Table, format_cell, normalize_column_name

CAPTION_COLUMNS = ("caption", "message", "text", "description", "captions")
EXPRESSION_COLUMNS = ("expression", "sents", "sentence", "phrase")  # read only if there is no caption column


def parse_json_table(text: str, path: Path) -> Table:
    """Return the table in `text`, which is the content of `path`. Each object is a row, and its keys are columns."""
    objects = _parse_objects(text, path)
    for row_number, value in objects.items():
        if not isinstance(value, dict):
            raise InputError(f"{path}, row {row_number}: expected a JSON object, but found {value!r:.40}")
    if any(isinstance(value.get("context"), list) for value in objects.values()):
        return build_episode_table(str(path), objects.items())
    keys = list(dict.fromkeys(key for value in objects.values() for key in value))
    rows = [(0, keys)]
    for row_number, value in objects.items():
        for flat_object in _expand_captions(value):
            unique_row_number = max(row_number, rows[-1][0] + 1)  # an object with several captions takes several rows
            cells = [_format_json_value(flat_object.get(key)) for key in keys]
            rows.append((unique_row_number, cells))
    return Table(str(path), path.parent, json_objects=objects).add_rows(rows)


def _parse_objects(text: str, path: Path) -> dict[int, Any]:
    """Return the rows by number. The content decides between JSON and JSON Lines, since suffixes are unreliable."""
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return _parse_json_lines(text, path, error)
    if isinstance(document, dict) and isinstance(document.get("annotations"), list):
        document = _join_coco_annotations(SimpleNamespace(document), path)
    return dict(enumerate(document if isinstance(document, list) else [document], 1))


def _parse_json_lines(text: str, path: Path, document_error: orjson.JSONDecodeError) -> dict[int, Any]:
    """Parse `text` as JSON Lines, by line number. If the first line is invalid, report `document_error` instead."""
    objects: dict[int, Any] = {}
    for row_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            objects[row_number] = orjson.loads(line.removeprefix("\ufeff"))
        except orjson.JSONDecodeError as error:
            if not objects:
                raise InputError(f"{path} is not valid JSON ({document_error})") from None
            raise InputError(f"{path}, row {row_number}: it is not valid JSON ({error.msg})") from None
    return objects


def _join_coco_annotations(coco: SimpleNamespace, path: Path) -> list[dict[str, Any]]:
    """Return a `file_name` and a `caption` for each of `coco.annotations`."""
    try:
        file_names = {str(image["id"]): image["file_name"] for image in coco.images}
        captions = [(str(entry["image_id"]), entry["caption"]) for entry in coco.annotations]
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else "a list is missing or malformed"
        raise InputError(
            f"{path} is not a COCO captions file, which has images with id and file_name, "
            f"and annotations with image_id and caption: {cause}"
        ) from None
    for annotation_number, (image_id, _) in enumerate(captions, 1):
        if image_id not in file_names:
            raise InputError(
                f"{path}: annotation {annotation_number} has the image_id {image_id}, which is not in images"
            )
    return [{"file_name": file_names[image_id], "caption": caption} for image_id, caption in captions]


def _expand_captions(json_object: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a copy of `json_object` for each caption, if it has a list of them and no `target`."""
    if "target" in json_object:
        return [json_object]
    has_caption = any(normalize_column_name(key) in CAPTION_COLUMNS for key in json_object)
    text_columns = CAPTION_COLUMNS if has_caption else EXPRESSION_COLUMNS
    for key, value in json_object.items():
        if isinstance(value, list) and value and normalize_column_name(key) in text_columns:
            return [json_object | {key: caption} for caption in value]
    return [json_object]


def _format_json_value(value: Any) -> str:
    """Return a cell's text. `null` and nested values are empty, except for a list of numbers such as an RGB triple."""
    if isinstance(value, list) and value and all(isinstance(element, int | float) for element in value):
        return str(value)
    if value is None or isinstance(value, list | dict):
        return ""
    return LiteralText(format_cell(value))
