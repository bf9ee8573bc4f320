"""Third-party data files, read from the user's data directory or downloaded once from a pinned URL."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from .errors import InputError
from .progress import show_progress

_DOWNLOAD_THREAD_COUNT = 4


@dataclass(frozen=True)
class RemoteFile:
    """A downloadable file and its expected hash."""

    relative_path: str  # within the data directory or the cache directory
    url: str
    sha256: str


class MissingDataError(InputError):
    """A data file is not on disk and was not downloaded."""


def get_cache_directory() -> Path:
    """Return `$REFGAME_CACHE`, or the operating system's cache directory for refgame."""
    import pooch

    return Path(os.environ.get("REFGAME_CACHE") or pooch.os_cache("refgame"))


def resolve_data_directory(data: Path | str | None) -> Path | None:
    """Return the absolute path of `data`, which defaults to `$REFGAME_DATA`; None if neither is set."""
    directory = data or os.environ.get("REFGAME_DATA")
    return Path(directory).expanduser().resolve() if directory else None


def compute_sha256(path: Path) -> str:
    """Return the hex digest of a file, or of the visible files directly in a directory, such as a RefBank study."""
    if path.is_dir():
        digests = [compute_sha256(child) for child in sorted(path.glob("[!.]*")) if child.is_file()]
        return hashlib.sha256("".join(digests).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch_file(source: RemoteFile, data: Path | str | None = None, download: bool = True) -> Path:
    """Return the local path of `source`, after verifying its hash.

    The lookup order is the data directory `data`, the cache, and then, if `download`, the URL. Raise
    `MissingDataError` if all of them fail.
    """
    data_directory = resolve_data_directory(data)
    if data_directory:
        path = data_directory / source.relative_path
        if path.is_file():
            if compute_sha256(path) != source.sha256:
                raise InputError(
                    f"{path} is not the published file (its SHA-256 differs): replace it with {source.url}"
                )
            return path
    return _fetch_into_cache(source, download)


def _fetch_into_cache(source: RemoteFile, download: bool) -> Path:
    import pooch

    cache_path = get_cache_directory() / source.relative_path
    advice = f"save {source.url} as DIRECTORY/{source.relative_path} and pass data=DIRECTORY"
    if not download and not cache_path.is_file():
        raise MissingDataError(f"{source.relative_path} is not available locally: {advice}")
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(source.url, f"sha256:{source.sha256}", cache_path.name, cache_path.parent))
    except (OSError, ValueError) as error:  # pooch raises ValueError for a hash mismatch
        cause = getattr(error, "strerror", None) or "no connection, or the download was incomplete"
        raise MissingDataError(f"could not download {source.relative_path} ({cause}): {advice}") from error


def fetch_files(sources: Sequence[RemoteFile], data: Path | str | None = None) -> list[Path]:
    """Return the `fetch_file` result for each of `sources`, fetched concurrently with a progress bar."""
    paths = []
    with show_progress("downloading", len(sources)) as advance_progress, ThreadPool(_DOWNLOAD_THREAD_COUNT) as pool:
        for path in pool.imap(partial(fetch_file, data=data), sources):
            paths.append(path)
            advance_progress(1)
    return paths
