"""A store in an S3-compatible bucket, Google Cloud Storage or Azure Blob Storage."""

import random
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import from_url

from ...broker.timing import Deadline
from .backend import StoreError, StoreUnavailableError, Transform

if TYPE_CHECKING:
    from obstore import PutMode

_RETRY_TIMEOUT = timedelta(seconds=10)
_CONFLICT_TIMEOUT_SECONDS = 30


class BucketBackend:
    """obstore reads the endpoint and credentials from the provider's environment variables."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        try:
            self._store = from_url(
                self._url, retry_config={"max_retries": 4, "retry_timeout": _RETRY_TIMEOUT}
            )
        except (BaseError, ValueError) as error:
            raise StoreError(f"cannot open the store {url}: {_get_summary(error)}") from None

    def read(self, key: str) -> bytes | None:
        with self._translate_errors("read", key):
            return self._read_with_put_mode(key)[0]

    def get_version(self, key: str) -> Hashable:
        with self._translate_errors("read", key), suppress(FileNotFoundError):
            return self._store.head(key)["e_tag"]
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._translate_errors("write", key):
            self._store.put(key, content)

    def modify(self, key: str, transform: Transform) -> None:
        deadline = Deadline(_CONFLICT_TIMEOUT_SECONDS)
        while not deadline.is_expired:
            with self._translate_errors("write", key):
                content, mode = self._read_with_put_mode(key)
                with suppress(AlreadyExistsError, PreconditionError):
                    self._store.put(key, transform(content), mode=mode)
                    return
            time.sleep(random.uniform(0, 0.1))
        raise StoreUnavailableError(
            f"cannot write {self._url}/{key}: every conditional write failed "
            f"for {_CONFLICT_TIMEOUT_SECONDS} s"
        )

    def list_names(self, directory: str) -> list[str]:
        with self._translate_errors("list", directory):
            objects = self._store.list(directory).collect()
        return [item["path"].rpartition("/")[2] for item in objects]

    def delete(self, key: str) -> None:
        with self._translate_errors("delete", key), suppress(FileNotFoundError):
            self._store.delete(key)

    def _read_with_put_mode(self, key: str) -> tuple[bytes | None, PutMode]:
        """Return the content, and the mode of a write that fails if it has changed since."""
        try:
            result = self._store.get(key)
        except FileNotFoundError:
            return None, "create"
        mode: PutMode = {"e_tag": result.meta["e_tag"]}
        if version := result.meta["version"]:  # Google Cloud Storage compares this instead.
            mode["version"] = version
        return bytes(result.bytes()), mode

    @contextmanager
    def _translate_errors(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise StoreUnavailableError(
                f"cannot {verb} {self._url}/{key}: {_get_summary(error)}"
            ) from None


def _get_summary(error: Exception) -> str:
    """obstore appends a multi-line debug representation to each message."""
    return " ".join(str(error).partition("\n\nDebug source")[0].split())
