"""The operations that the model store needs of a directory or an object store."""

from collections.abc import Callable, Hashable
from typing import Protocol

from ...articles.errors import NewsdeskError, RetriableError

type Transform = Callable[[bytes | None], bytes]
"""Maps the current content, or None if there is none, to the new content."""


class StoreError(NewsdeskError):
    """An operation on the model store failed."""


class StoreUnavailableError(StoreError, RetriableError):
    """The store could not be read or written. The same operation may succeed later."""


class Backend(Protocol):
    """Keys are relative POSIX paths. Every write is atomic and durable."""

    def read(self, key: str) -> bytes | None:
        """Return None if `key` does not exist."""
        ...

    def get_version(self, key: str) -> Hashable:
        """Return a value that changes with each write, or None if `key` does not exist."""
        ...

    def write(self, key: str, content: bytes) -> None: ...

    def modify(self, key: str, transform: Transform) -> None:
        """Read, transform and write, with no lost update. `transform` may be called again."""
        ...

    def list_names(self, directory: str) -> list[str]: ...

    def delete(self, key: str) -> None:
        """Do nothing if `key` does not exist."""
        ...
