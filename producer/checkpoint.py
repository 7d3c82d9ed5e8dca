"""The checkpoint file from which an interrupted replay resumes."""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from ..articles.errors import NewsdeskError
from ..articles.output.atomic import write_atomically

log = logging.getLogger(__name__)
_FORMAT_VERSION = 2


class ReplayProgress(msgspec.Struct):
    format: int = _FORMAT_VERSION
    article_count: int = msgspec.field(default=0, name="articles")
    """Number of leading articles that were acknowledged, rejected or skipped."""
    rejected_count: int = msgspec.field(default=0, name="refused")
    """Number of those articles that were too large for the topic."""
    checksum: int = 0
    """CRC-32C of those articles, to detect whether the files still begin with them."""
    topic_id: str | None = None
    topic_end: int = 0
    """Sum of the topic's end offsets. Without a topic id, a decrease shows a recreated topic."""


class ReplayCheckpoint:
    """Stores a `ReplayProgress` at `path`. If `path` is None, nothing is stored."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def load(self) -> ReplayProgress | None:
        try:
            progress = self._path and msgspec.json.decode(
                self._path.read_bytes(), type=ReplayProgress
            )
        except OSError, msgspec.DecodeError:
            return None  # Restarting duplicates some articles, but loses none.
        if progress and progress.format > _FORMAT_VERSION:
            raise NewsdeskError(f"{self._path} is from a newer newsdesk: upgrade, or --restart")
        return progress

    def save(self, progress: ReplayProgress) -> None:
        if not self._path:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(self._path) as file:
                file.write(msgspec.json.encode(progress))
        except OSError as error:
            log.warning("this replay cannot be resumed without another --state: %s", error)
            self._path = None

    def remove(self) -> None:
        if self._path:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._path.unlink()
