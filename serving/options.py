"""The options that a settings dataclass declares, and their values in a project file.

A field `rate: Annotated[float | None, "Help.", "PER_SECOND"] = None` is the option `--rate
PER_SECOND`, the variable `NEWSDESK_RATE` and the key `rate`. The first note is the help text. A
later note is a flag if it starts with `-`, and otherwise the metavar. Explicit flags replace the
one derived from the field name, and the first long flag names the variable and the key, so the
field can be renamed without changing the interface.

A `Literal` is a choice and a tuple a repeatable option. A field without notes has no option.
"""

import dataclasses
import difflib
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    Path: "a path in quotes",
}
_SECRET_SOURCES = {
    "token": "NEWSDESK_TOKEN or token_file",
    "password": "NEWSDESK_SASL_PASSWORD or sasl_password_file",
    "sasl_password": "NEWSDESK_SASL_PASSWORD or sasl_password_file",
    "tls_key_password": "NEWSDESK_TLS_KEY_PASSWORD",
    "schema_registry_login": "NEWSDESK_SCHEMA_REGISTRY_LOGIN",
}
_SECRET_CLIENT_OPTION = re.compile(r"[^=]*(password|secret|jaas|key[._]pem)[^=]*=", re.IGNORECASE)


class OptionType(NamedTuple):
    item_type: Any
    """A key of `_TYPE_DESCRIPTIONS`, or a `Literal`."""
    is_repeatable: bool = False


class Option(NamedTuple):
    field: dataclasses.Field[Any]
    type: OptionType
    flags: Sequence[str]
    help: str
    metavar: str | None


@functools.cache
def get_options(settings_class: type) -> dict[str, Option]:
    """Return the options of a settings dataclass, by key."""
    hints, options = get_type_hints(settings_class, include_extras=True), {}
    for field in dataclasses.fields(settings_class):
        if get_origin(hints[field.name]) is not Annotated:
            continue
        hint, summary, *notes = get_args(hints[field.name])
        if get_origin(hint) is Union:
            hint = next(choice for choice in get_args(hint) if choice is not NoneType)
        is_repeatable = get_origin(hint) is tuple
        option_type = OptionType(get_args(hint)[0] if is_repeatable else hint, is_repeatable)
        flags = [note for note in notes if note.startswith("-")]
        flags = flags or [f"--{field.name}".replace("_", "-")]
        metavar = next((note for note in notes if not note.startswith("-")), None)
        options[get_option_key(flags)] = Option(field, option_type, flags, summary, metavar)
    return options


def get_option_key(flags: Iterable[str]) -> str:
    """Return the first long flag as an identifier: `--dry-run/--no-dry-run` gives `dry_run`."""
    flag = next(flag for flag in flags if flag.startswith("--"))
    return flag.split("/")[0].removeprefix("--").replace("-", "_")


def convert_value(key: str, value: Any, option_type: OptionType, directory: Path) -> Any:
    """Convert a TOML `value`, with paths relative to `directory`. Raise ValueError if invalid.

    A repeatable option takes an array, a single item, or a table for its `NAME=VALUE` items.
    """
    item_type, is_repeatable = option_type
    if not is_repeatable:
        return _convert_item(key, value, item_type, directory)
    if isinstance(value, dict) and item_type is str:
        value = _flatten_table(value)
    items = value if isinstance(value, list) else [value]
    return tuple(_convert_item(key, item, item_type, directory) for item in items)


def describe_unknown_key(key: str, valid_keys: Collection[str]) -> str:
    if source := _SECRET_SOURCES.get(key):
        return f"a secret does not belong in this file; use {source}"
    nearest = difflib.get_close_matches(key.lower().replace("-", "_"), valid_keys, 1, cutoff=0)
    return f"unknown key; the nearest valid key is {nearest[0]}" if nearest else "unknown key"


def _flatten_table(table: dict[str, Any], prefix: str = "") -> list[str]:
    """TOML parses a dotted name, such as `linger.ms`, as nested tables."""
    items = []
    for name, value in table.items():
        if isinstance(value, dict):
            items += _flatten_table(value, f"{prefix}{name}.")
        else:
            for item in value if isinstance(value, list) else [value]:
                text = str(item).lower() if isinstance(item, bool) else item
                items.append(f"{prefix}{name}={text}")
    return items


def _convert_item(key: str, value: Any, item_type: Any, directory: Path) -> Any:
    if get_origin(item_type) is Literal:
        if value not in (choices := get_args(item_type)):
            raise ValueError(f"expected one of {', '.join(choices)}, got {value!r}")
        return value
    if item_type is str and isinstance(value, date):
        return value.isoformat()
    if item_type is float and type(value) is int:
        return float(value)
    if type(value) is not (str if item_type is Path else item_type):
        raise ValueError(f"expected {_TYPE_DESCRIPTIONS[item_type]}, got {value!r}")
    if item_type is Path:
        return _resolve_path(value, directory)
    return _convert_string(key, value, directory) if item_type is str else value


def _convert_string(key: str, value: str, directory: Path) -> str:
    """Resolve the strings that may be paths, and reject secrets."""
    match key:
        case "store" | "out" if "://" not in value and value != "-":
            return str(_resolve_path(value, directory))
        case "teacher" if (path := _resolve_path(value, directory)).is_dir():
            return str(path)
        case "model":
            language, separator, path = value.rpartition("=")
            return f"{language}{separator}{_resolve_path(path, directory)}"
        case "client_option" if _SECRET_CLIENT_OPTION.match(value):
            raise ValueError("a secret does not belong in this file; use NEWSDESK_CLIENT_OPTION")
    return value


def _resolve_path(value: str, directory: Path) -> Path:
    if not value.strip() or "\0" in value:
        raise ValueError(f"expected a path, got {value!r}")
    return directory / Path(value).expanduser()
