"""Errors that a user can fix. Each message states the cause and its location."""

from importlib.util import find_spec

_MODULES_BY_EXTRA = {
    "registry": ("fastavro", "grpc_tools"),
    "store": ("obstore",),
    "tables": ("pyarrow", "python_calamine"),
}
MAX_MESSAGE_CHARACTERS = 1000


class NewsdeskError(Exception):
    """Reported as one line, without a traceback."""

    def __str__(self) -> str:
        return shorten_message(super().__str__())


class ArticleError(NewsdeskError):
    """A message, record or file cannot be read as articles."""

    cause = "no_article"
    """The `cause` label of the worker's dead letter metric."""


class MalformedInputError(ArticleError):
    """The bytes are in no supported format: invalid JSON or XML, or binary data."""

    cause = "malformed"


class SizeLimitError(ArticleError):
    """The input exceeds a documented size limit."""

    cause = "too_large"


class ShapeError(ArticleError):
    """A record has no recognized article fields. Other records in its file probably lack them."""


class IncompleteFileError(ArticleError):
    """A file was not read to its end, so an unknown number of its records are missing."""


class RetriableError(NewsdeskError):
    """A dependency, such as the Schema Registry, is unavailable. Retry the same message later."""


class SchemaRefusedError(RetriableError):
    """The Schema Registry works, but denies access to one schema or fails on it."""


def shorten_message(message: str) -> str:
    """Bound `message`, which may quote input. Keep its start (the cause) and end (the remedy)."""
    if len(message) <= MAX_MESSAGE_CHARACTERS:
        return message
    part_length = MAX_MESSAGE_CHARACTERS // 4
    return f"{message[: 2 * part_length]} [...] {message[-part_length:]}"


def require_extra(extra: str, purpose: str) -> None:
    """Raise NewsdeskError, naming `purpose`, if the package extra `extra` is not installed."""
    if not all(map(find_spec, _MODULES_BY_EXTRA[extra])):
        raise NewsdeskError(f"{purpose} needs: pip install 'newsdesk[{extra}]'")
