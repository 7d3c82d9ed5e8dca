"""A store in a local or shared directory."""

import fcntl
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...articles.output.atomic import write_atomically
from .backend import StoreUnavailableError, Transform


class DirectoryBackend:
    """Reading creates nothing, so workers can mount the directory read-only."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, key: str) -> bytes | None:
        with self._translate_errors("read", key), suppress(FileNotFoundError):
            return (self._root / key).read_bytes()
        return None

    def get_version(self, key: str) -> Hashable:
        with self._translate_errors("read", key), suppress(FileNotFoundError):
            stat = (self._root / key).stat()
            return stat.st_ino, stat.st_size, stat.st_mtime_ns
        return None

    def write(self, key: str, content: bytes) -> None:
        path = self._root / key
        with self._translate_errors("write", key):
            _create_directory(path.parent)
            with write_atomically(path) as file:
                file.write(content)
            _sync_directory(path.parent)

    def modify(self, key: str, transform: Transform) -> None:
        with self._translate_errors("write", key):
            _create_directory(self._root)
            with (self._root / ".lock").open("ab") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX)
                self.write(key, transform(self.read(key)))

    def list_names(self, directory: str) -> list[str]:
        with self._translate_errors("list", directory):
            return [path.name for path in (self._root / directory).glob("[!.]*")]

    def delete(self, key: str) -> None:
        with self._translate_errors("delete", key):
            (self._root / key).unlink(missing_ok=True)

    @contextmanager
    def _translate_errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailableError(
                f"cannot {verb} {self._root / key}: {error.strerror}"
            ) from None


def _create_directory(path: Path) -> None:
    if not path.is_dir():
        _create_directory(path.parent)
        path.mkdir(exist_ok=True)
        _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    """A new or renamed entry survives a power failure only after its directory is synced."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
