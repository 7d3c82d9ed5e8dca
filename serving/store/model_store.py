"""The model store's operations.

index.json                  the list of models, and each facet's log of promotions
models/ID.model             an ordinary model file, never modified
updates/FACET/SEQUENCE-ID   the online update of one promotion
documents/NAME              such as rules.json
"""

import functools
import getpass
import os
import re
import socket
from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

import msgspec

from ...articles.errors import require_extra
from .backend import Backend, StoreError, Transform
from .directory import DirectoryBackend
from .index import FORMAT_VERSION, Index, Promotion, PromotionConflictError, StoredModel

if TYPE_CHECKING:
    from ...models.model import Model

RULES_DOCUMENT = "rules.json"
DEFAULT_KEEP_MODELS = 10
_INDEX_KEY = "index.json"
_URL_SCHEMES = ("s3", "gs", "az")
_NAME_PATTERN = re.compile(r"\w[\w.-]*")


class ModelStore:
    """Safe for concurrent threads, processes and machines. The constructor does no I/O."""

    def __init__(
        self, location: str | os.PathLike[str], keep_models: int = DEFAULT_KEEP_MODELS
    ) -> None:
        self.location, self.keep_models = os.fspath(location), keep_models
        self._cached_index: tuple[Hashable, Index] = None, Index()
        if is_url(self.location):
            url = urlsplit(self.location)
            if "@" in self.location or url.query:
                raise StoreError(
                    "the store's URL takes no credentials: set them in the environment"
                )
            if url.scheme not in _URL_SCHEMES:
                raise StoreError(
                    f"the store must be a directory or an s3://, gs:// or az:// URL, got {location}"
                )

    def add_model(self, model: Model) -> str:
        """Store `model` without promoting it, prune old models, and return its id."""
        from ...models.storage import model_file

        key, content = _get_model_key(model.id), model_file.encode(model, model.id)
        entry = StoredModel(
            model.id,
            datetime.now(UTC),
            model.method,
            model.history.articles,
            len(model.labels),
            model.accuracy,
            model.history.micro_f1,
        )

        def add_entry(index: Index) -> None:
            index.models.pop(model.id, None)
            index.models[model.id] = entry

        self._backend.write(key, content)
        self._modify_index(add_entry)
        if self._backend.get_version(key) is None:  # Another writer pruned an older copy.
            self._backend.write(key, content)
        return model.id

    def load_model(self, model_id: str) -> Model:
        from ...models.errors import ModelError
        from ...models.model import Model
        from ...models.storage import model_file

        if (content := self._backend.read(key := _get_model_key(model_id))) is None:
            raise self._build_missing_model_error(model_id)
        try:
            model, model.id = model_file.decode(Model, content)
        except ModelError as error:
            raise ModelError(f"cannot load the model {self.location}/{key}: {error}") from None
        return model

    def list_models(self) -> list[StoredModel]:
        """Return the stored models, oldest first."""
        return list(self._read_index().models.values())

    def list_facets(self) -> list[str]:
        """Return the facets that have a current model."""
        return list(self._read_index().logs)

    def get_current(self, facet: str) -> Promotion | None:
        """Cheap enough to poll: the index is read only if its version has changed."""
        return self._read_index().get_current(facet)

    def read_log(self, facet: str) -> list[Promotion]:
        """Return the facet's promotions and rollbacks, oldest first."""
        return list(self._read_index().logs.get(facet, ()))

    def promote(
        self,
        facet: str,
        model_id: str,
        reason: str,
        expected: Promotion | None = None,
        author: str | None = None,
    ) -> Promotion:
        """Make a stored model current, without an update. `author` defaults to USER@HOST.

        Raise PromotionConflictError if `expected` is given and is no longer current.
        """
        return self._append_to_log(facet, "promote", lambda _: model_id, reason, expected, author)

    def rollback(
        self,
        facet: str,
        reason: str = "",
        expected: Promotion | None = None,
        author: str | None = None,
    ) -> Promotion:
        """Restore the previous model, without an update. A second call goes back further.

        If the first model is current, only drop its update.
        """

        def select_model(index: Index) -> str:
            if len(stack := index.get_rollback_stack(facet)) > 1:
                return stack[-2]
            if (current := index.get_current(facet)) and self.get_update_version(current):
                return current.model_id
            raise StoreError(f"facet {facet} has no previous model in {self.location}")

        return self._append_to_log(facet, "rollback", select_model, reason, expected, author)

    def write_update(self, promotion: Promotion, content: bytes) -> None:
        self._backend.write(_get_update_key(promotion), content)

    def read_update(self, promotion: Promotion) -> bytes | None:
        return self._backend.read(_get_update_key(promotion))

    def get_update_version(self, promotion: Promotion) -> Hashable:
        """Return a value that changes with the update, or None if there is none."""
        return self._backend.get_version(_get_update_key(promotion))

    def write_document(self, name: str, content: bytes) -> None:
        self._backend.write(_get_document_key(name), content)

    def modify_document(self, name: str, transform: Transform) -> None:
        """Read, transform and write, with no lost update. `transform` may be called again."""
        self._backend.modify(_get_document_key(name), transform)

    def read_document(self, name: str) -> bytes | None:
        return self._backend.read(_get_document_key(name))

    def get_document_version(self, name: str) -> Hashable:
        """Return a value that changes with the document, or None if there is none."""
        return self._backend.get_version(_get_document_key(name))

    @functools.cached_property
    def _backend(self) -> Backend:
        if not is_url(self.location):
            return DirectoryBackend(Path(self.location))
        require_extra("store", f"the store {self.location}")
        from .bucket import BucketBackend

        return BucketBackend(self.location)

    def _append_to_log(
        self,
        facet: str,
        action: Literal["promote", "rollback"],
        select_model: Callable[[Index], str],
        reason: str,
        expected: Promotion | None,
        author: str | None,
    ) -> Promotion:
        update_directory = f"updates/{_validate_name(facet)}"
        author, time = author or _get_default_author(), datetime.now(UTC)
        attempts: list[Promotion] = []

        def append(index: Index) -> None:
            log = index.logs.get(facet, [])
            if attempts and attempts[-1] in log:  # The write succeeded, but its reply was lost.
                return
            if expected and log[-1:] != [expected]:
                raise PromotionConflictError(
                    f"promotion {expected.sequence} of facet {facet} is no longer current"
                )
            if (model_id := select_model(index)) not in index.models:
                raise self._build_missing_model_error(model_id)
            attempts.append(Promotion(facet, len(log) + 1, model_id, action, time, author, reason))
            index.logs[facet] = [*log, attempts[-1]]

        self._modify_index(append)
        for name in self._backend.list_names(update_directory):
            sequence = name.partition("-")[0]
            if sequence.isdecimal() and int(sequence) < attempts[-1].sequence:
                self._backend.delete(f"{update_directory}/{name}")
        return attempts[-1]

    def _modify_index(self, modify: Callable[[Index], None]) -> None:
        """A model's file is deleted after its entry, so no promotion can point to a missing one."""
        removed_ids: list[str] = []

        def transform(content: bytes | None) -> bytes:
            modify(index := self._decode_index(content))
            removed_ids[:] = index.remove_old_models(self.keep_models)
            return msgspec.json.format(msgspec.json.encode(index), indent=1)

        self._backend.modify(_INDEX_KEY, transform)
        for model_id in removed_ids:
            self._backend.delete(_get_model_key(model_id))

    def _read_index(self) -> Index:
        cached_version, index = self._cached_index
        if (version := self._backend.get_version(_INDEX_KEY)) != cached_version:
            index = self._decode_index(self._backend.read(_INDEX_KEY))
            self._cached_index = version, index
        return index

    def _decode_index(self, content: bytes | None) -> Index:
        if content is None:
            return Index()
        location = f"{self.location}/{_INDEX_KEY}"
        try:
            fields = msgspec.json.decode(content, type=dict)
            if (version := fields.get("version")) != FORMAT_VERSION:
                raise StoreError(
                    f"{location} has version {version}; this release reads {FORMAT_VERSION}"
                )
            return msgspec.convert(fields, Index)
        except msgspec.MsgspecError as error:
            raise StoreError(f"{location} is damaged: {error}") from None

    def _build_missing_model_error(self, model_id: str) -> StoreError:
        return StoreError(f"model {model_id} is not in {self.location}; it may have been pruned")


def is_url(location: str) -> bool:
    return "://" in location


def _validate_name(name: str) -> str:
    if not _NAME_PATTERN.fullmatch(name):
        raise StoreError(f"a name in the store must match {_NAME_PATTERN.pattern}, got {name!r}")
    return name


def _get_model_key(model_id: str) -> str:
    return f"models/{_validate_name(model_id)}.model"


def _get_update_key(promotion: Promotion) -> str:
    name = _validate_name(f"{promotion.sequence}-{promotion.model_id}")
    return f"updates/{_validate_name(promotion.facet)}/{name}"


def _get_document_key(name: str) -> str:
    return "/".join(["documents", *map(_validate_name, name.split("/"))])


def _get_default_author() -> str:
    try:
        user = getpass.getuser()
    except OSError:  # A container's user id may have no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
