"""The columns of a table that select a region of each picture: RefCOCO's JSON, or any table with boxes."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from refgame.games.datasets.table import Row, Table, is_missing, normalize_column_name
from refgame.utils.errors import InputError
from refgame.utils.images import read_photo_size
from refgame.utils.regions import Box, parse_box_numbers, split_region

REFCOCO_ID_COLUMN = "imgid"
# Each entry is one way to write a box as x, y, width and height.
_BOX_COLUMN_SETS = (("box",), ("bbox",), ("x", "y", "w", "h"), ("x", "y", "width", "height"))
# The photo's name in COCO's release of 2014, its number, and the region's number.
_REFCOCO_ID_PATTERN = re.compile(r"(COCO_\w+?_(\d{12}))(_\d+)?")


def find_box_columns(columns: Collection[str]) -> tuple[str, ...]:
    """Return those of the normalized `columns` that hold a box, or `()` if the table has none."""
    return next((names for names in _BOX_COLUMN_SETS if set(names) <= set(columns)), ())


def reject_nested_boxes(table: Table, box_columns: tuple[str, ...]) -> None:
    """Raise `InputError` if a box of the JSON `table` is nested, because its cell would be blank."""
    for row_number, json_object in table.json_objects.items():
        for key, value in json_object.items():
            is_number_list = isinstance(value, list) and all(isinstance(number, int | float) for number in value)
            if normalize_column_name(key) in box_columns and isinstance(value, list | dict) and not is_number_list:
                raise InputError(
                    f"{table.format_location(row_number)}: {key} must be a list of four numbers: x, y, width and height"
                )


def find_refcoco_file_name(image_id: str, directories: Sequence[Path | None]) -> str:
    """Return the file name of the photo of RefCOCO's `image_id`. Any other `image_id` is taken as a file name.

    It is the name in COCO's release of 2017 if one of `directories` has that file, and otherwise the name of 2014.

    >>> find_refcoco_file_name("COCO_train2014_000000581563_3", [])
    'COCO_train2014_000000581563.jpg'
    """
    match = _REFCOCO_ID_PATTERN.fullmatch(image_id)
    if match is None:
        return image_id
    short_name = f"{match[2]}.jpg"
    has_short_name = any((directory / short_name).is_file() for directory in directories if directory)
    return short_name if has_short_name else f"{match[1]}.jpg"


def read_box(row: Row, box_columns: tuple[str, ...], photo_path: Path) -> Box | None:
    """Return the box in `box_columns` of `row`, in the pixels of the file `photo_path`; None if they are all blank.

    If `row` has a `width` and a `height` besides its box, they are the photo's size when the box was drawn. The box is
    then scaled to the file's size.
    """
    cells = [row[column] for column in box_columns]
    if all(map(is_missing, cells)):
        return None
    if split_region(photo_path)[1]:
        raise InputError(f"{photo_path.name} is already a region, and the row also has a box: remove one of them")
    box_text = cells[0] if len(cells) == 1 else " ".join(map(_replace_decimal_comma, cells))
    numbers = parse_box_numbers(box_text)
    if "width" in box_columns or is_missing(row.get("width", "")) or is_missing(row.get("height", "")):
        return Box.from_numbers(numbers)
    file_width, file_height = read_photo_size(photo_path)
    x_scale = file_width / _parse_side_length(row, "width")
    y_scale = file_height / _parse_side_length(row, "height")
    return Box.from_numbers(numbers, x_scale, y_scale)


def _replace_decimal_comma(cell: str) -> str:
    """Return the number `cell` with a decimal point. Raise `InputError` if its comma could separate thousands."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell.strip()):
        raise InputError(f"{cell!r} in the box is ambiguous: remove its comma, or write a decimal point")
    return cell.replace(",", ".")


def _parse_side_length(row: Row, column: str) -> int:
    """Return the positive integer in `column` of `row`."""
    cell = row[column].strip().removesuffix(".0")
    if not cell.isdecimal() or not int(cell):
        raise InputError(f"{column} is {row[column]!r}, but must be the photo's {column} in pixels")
    return int(cell)
