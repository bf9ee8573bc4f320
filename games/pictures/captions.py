"""Reading of tables of pictures with optional captions, and sampling of distractors for captions."""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from refgame.games.datasets.json_tables import CAPTION_COLUMNS, EXPRESSION_COLUMNS
from refgame.games.datasets.readers import read_table
from refgame.games.datasets.rounds import is_distractor_like_column
from refgame.games.datasets.table import Row, Table, is_missing
from refgame.games.kit import SPLITS
from refgame.games.messages import check_message_length
from refgame.utils.errors import InputError
from refgame.utils.regions import join_region

from .regions import REFCOCO_ID_COLUMN, find_box_columns, find_refcoco_file_name, read_box, reject_nested_boxes

if TYPE_CHECKING:
    from .game import PictureGame

_PICTURE_COLUMNS = (
    "picture",
    "photo",
    "image",
    "file",
    "filename",
    "path",
    "filepath",
    "imagepath",
    "imagefile",
    "target",
)
_CAPTION_FILE_NAMES = ("captions.csv", "captions.tsv", "captions.xlsx")
# Other tools also use these names, so such a file is read only if it has a picture column.
_METADATA_FILE_NAMES = ("metadata.csv", "metadata.jsonl", "captions.json", "captions.jsonl")
_RANDOM_ATTEMPTS_PER_CANDIDATE = 20  # before the sampler falls back to a linear scan


@dataclass(frozen=True)
class Caption:
    """One row of a table of pictures."""

    picture: str  # the picture's name
    text: str  # empty if the table only lists pictures
    split: str | None = None


def has_picture_column(columns: Sequence[str]) -> bool:
    """Return whether `columns` include a picture column and, unlike a table of rounds, no distractor column."""
    has_distractors = any(map(is_distractor_like_column, columns))
    return not has_distractors and not set(_get_picture_aliases(columns)).isdisjoint(columns)


def has_captions(columns: Sequence[str]) -> bool:
    """Return whether `columns` are those of a table of pictures with a caption column."""
    return has_picture_column(columns) and not set(_get_text_aliases(columns)).isdisjoint(columns)


def _get_picture_aliases(columns: Sequence[str]) -> Sequence[str]:
    """Return the names that the picture column can have. Other tables with an `img_id` also name the file."""
    is_refcoco = REFCOCO_ID_COLUMN in columns and set(_PICTURE_COLUMNS).isdisjoint(columns)
    return (REFCOCO_ID_COLUMN,) if is_refcoco and find_box_columns(columns) else _PICTURE_COLUMNS


def _get_text_aliases(columns: Sequence[str]) -> Sequence[str]:
    """Return the names that the text column can have."""
    has_only_expressions = set(CAPTION_COLUMNS).isdisjoint(columns) and not set(EXPRESSION_COLUMNS).isdisjoint(columns)
    return EXPRESSION_COLUMNS if has_only_expressions else CAPTION_COLUMNS


def has_explicit_splits(captions: Sequence[Caption]) -> bool:
    """Return whether `captions` come from a table with a `split` column."""
    return bool(captions and captions[0].split)


def find_caption_table(collection_path: Path | None) -> Path | None:
    """Return the path of the table that lists the pictures of `collection_path`, or None if there is none."""
    if collection_path is None or collection_path.is_file():
        return collection_path
    for file_name in _CAPTION_FILE_NAMES:
        path = collection_path / file_name
        if path.is_file():
            return path
    for file_name in _METADATA_FILE_NAMES:
        path = collection_path / file_name
        if path.is_file() and _is_picture_table(path):
            return path
    return None


def _is_picture_table(path: Path) -> bool:
    """Return whether the file at `path` is a table with a picture column. A malformed CSV file raises `InputError`."""
    try:
        table = read_table(path, has_picture_column)
    except InputError:
        if path.suffix == ".csv":
            raise
        return False  # a valid JSON file need not be a table
    return has_picture_column(list(table.columns))


def read_captions(table: Table, game: PictureGame, requires_text: bool = True) -> list[Caption]:
    """Return one `Caption` per row of `table`. A picture may have several rows, and a row's box selects its region.

    `game` resolves the pictures' names. Unless `requires_text`, the texts are not read.
    """
    columns = list(table.columns)
    table.reject_misspelled_columns(["split"] if has_captions(columns) else ["caption", "split"])
    picture_column = _find_unique_column(table, _get_picture_aliases(columns))
    text_column = _find_unique_column(table, _get_text_aliases(columns)) if requires_text else ""
    box_columns = find_box_columns(columns)
    reject_nested_boxes(table, box_columns)

    def parse_picture(row: Row) -> str:
        cell = row.get(picture_column, "").strip()
        if picture_column == REFCOCO_ID_COLUMN:
            cell = find_refcoco_file_name(cell, [table.base_directory, game.photo_directory])
        return game.parse_candidate(cell, table.base_directory)

    def parse_region(row: Row) -> str:
        name = parse_picture(row)
        path = game.get_photo_path(name)
        box = read_box(row, box_columns, path)
        return game.parse_candidate(join_region(path, box), None) if box else name

    def has_valid_picture(row: Row) -> bool:
        try:
            parse_picture(row)
        except InputError:
            return False
        return True

    table.reject_merged_rows(has_valid_picture)
    captions: list[Caption] = []
    for row_number, row in table.rows.items():
        with table.annotate_row_errors(row_number):
            for column in (picture_column, text_column):
                if column and is_missing(row[column]):
                    raise InputError(f"{table.columns[column]} is empty; fill it, or remove the row")
            text = row.get(text_column, "")
            check_message_length(text)
            split = row["split"].strip().lower() if "split" in table.columns else None
            if split not in (*SPLITS, None):
                raise InputError(f"split is {row['split']!r}, not train, dev or test")
            captions.append(Caption(parse_region(row), text.strip(), split))
    return captions


def _find_unique_column(table: Table, aliases: Sequence[str]) -> str:
    """Return the one of `aliases` that is a column of `table`. Raise `InputError` if there are none or several."""
    matches = [name for name in aliases if name in table.columns]
    if len(matches) != 1:
        actual_names = " and ".join(table.columns[name] for name in matches) or "none"
        raise InputError(
            f"{table.name} needs one column named {aliases[0]} (or {', '.join(aliases[1:4])}); it has {actual_names}"
        )
    return matches[0]


def sample_caption_contexts(
    pictures: Sequence[Hashable],
    texts: Sequence[str],
    groups: Sequence[Hashable],
    context_size: int,
    context_counts: Sequence[int],
) -> list[list[int]]:
    """Return contexts as caption indices `[round][candidate]`, the target first, in the order of the targets.

    No two captions of a context have the same picture or text. A caption with too few possible distractors gets no
    context. The seed is fixed, so that all agents are evaluated on the same rounds.

    Args:
        pictures: the identity of each caption's picture.
        texts: each caption's text.
        groups: each caption's group. Distractors are sampled from the target's group.
        context_size: the number of candidates per context.
        context_counts: for each caption, the number of contexts in which it is the target.
    """
    rng = random.Random(0)  # of its methods, only `random` is guaranteed to be stable across Python versions
    indices_by_group = defaultdict(list)
    for index, group in enumerate(groups):
        indices_by_group[group].append(index)
    normalized_texts = [" ".join(text.lower().split()) for text in texts]
    random_attempt_count = _RANDOM_ATTEMPTS_PER_CANDIDATE * context_size

    def sample_context(target: int) -> list[int]:
        """Return `target` and up to `context_size - 1` distractors."""
        pool = indices_by_group[groups[target]]
        context = [target]
        used_pictures = {pictures[target]}
        used_texts = {normalized_texts[target]}
        for attempt in range(random_attempt_count + len(pool)):
            pool_index = int(rng.random() * len(pool)) if attempt < random_attempt_count else attempt % len(pool)
            candidate = pool[pool_index]
            if pictures[candidate] not in used_pictures and normalized_texts[candidate] not in used_texts:
                context.append(candidate)
                used_pictures.add(pictures[candidate])
                used_texts.add(normalized_texts[candidate])
            if len(context) == context_size:
                break
        return context

    contexts = []
    for target, context_count in enumerate(context_counts):
        for _ in range(context_count):
            context = sample_context(target)
            if len(context) == context_size:
                contexts.append(context)
    return contexts
