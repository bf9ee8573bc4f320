"""Decode a user's text file."""

import json
from dataclasses import dataclass
from pathlib import Path

import chardet

from refgame.utils.errors import InputError


@dataclass(frozen=True)
class DecodedFile:
    """A file's `text`, and `notes` for the results if the file is not valid UTF-8."""

    text: str
    notes: tuple[str, ...]


def decode_file(path: Path, is_unicode: bool = False) -> DecodedFile:
    """Decode `path` in its detected encoding, with U+FFFD for each invalid byte.

    `is_unicode` is for a format that prescribes Unicode, where an invalid byte must not select a legacy code page.
    """
    content = path.read_bytes()
    encoding = json.detect_encoding(content) if is_unicode else _detect_encoding(content)
    text = content.decode(encoding, errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is a binary file, not text")
    notes = []
    if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        notes.append(f"{path.name} is not UTF-8, and was read as {encoding}.")
    invalid_count = len(text) - len(content.decode(encoding, errors="ignore"))
    if invalid_count:
        notes.append(
            f"{path.name} is not valid {encoding.upper()} in {invalid_count:,} of its characters (now U+FFFD)."
        )
    return DecodedFile(text, tuple(notes))


def _detect_encoding(content: bytes) -> str:
    detection = chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)
    return detection["encoding"] or "utf-8"  # chardet returns None for text with many control characters
