"""Logging to stderr, as text or as JSON Lines."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal, override

from ..articles.errors import NewsdeskError
from ..broker.errors import BrokerError
from .terminal import escape_controls

_POSITION_FIELDS = ("topic", "partition", "offset")


@dataclass(frozen=True)
class LogSettings:
    log_format: Annotated[Literal["text", "json"], "The format of the log on stderr."] = "text"


class _TextFormatter(logging.Formatter):
    @override
    def formatMessage(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{time} {record.levelname.lower():<7} {escape_controls(record.message)}"


class _JsonFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        } | {name: getattr(record, name) for name in _POSITION_FIELDS if hasattr(record, name)}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


@contextmanager
def log_to_stderr(log_settings: LogSettings) -> Iterator[None]:
    """Configure logging. In JSON format, a fatal exception is logged as JSON too, then exits 1."""
    as_json = log_settings.log_format == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    log = logging.getLogger("newsdesk")
    log.setLevel(logging.INFO)
    try:
        yield
    except Exception as error:
        if not as_json:
            raise
        log.error("%s", error, exc_info=not isinstance(error, NewsdeskError | BrokerError))
        sys.exit(1)
