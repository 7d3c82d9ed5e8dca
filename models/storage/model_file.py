"""The model file: safetensors with arrays and one JSON description. It contains no code.

A model is a tree of parts. The description holds their tags and fields, and refers to arrays by
name. A model's id is the hash of the content that it was first written with. Migrations change no
label, so they keep the id.
"""

import dataclasses
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_type_hints

import msgspec
import numpy as np
import safetensors.numpy

from ...articles.output.atomic import write_atomically
from ..errors import ModelError
from ..native.jit import Array
from .migrations import VERSION, migrate
from .parts import Part, get_stored_name

_DESCRIPTION_KEY = "newsdesk"
_NOT_A_MODEL_MESSAGE = "it is not a newsdesk model file"


class _Header(msgspec.Struct):
    version: int


class _Description(msgspec.Struct):
    version: int
    id: str
    model: msgspec.Raw
    checksum: str = ""
    """In version 1, the id was the checksum."""


def compute_model_id(model: Part) -> str:
    return _hash_content(*_serialise(model, only_id_fields=True))


def encode(model: Part, model_id: str) -> bytes:
    fields, arrays = _serialise(model)
    checksum = _hash_content(model_id.encode() + fields, arrays)
    description = _Description(VERSION, model_id, msgspec.Raw(fields), checksum)
    arrays[_DESCRIPTION_KEY] = np.frombuffer(msgspec.json.encode(description), np.uint8)
    return safetensors.numpy.save(arrays)


def decode[T: Part](part_type: type[T], content: bytes) -> tuple[T, str]:
    """Return the model in `content` and its id."""
    return _deserialise(part_type, _load_arrays(lambda: safetensors.numpy.load(content)))


def write(model: Part, model_id: str, path: str | os.PathLike[str]) -> None:
    """Replace the file at `path` atomically."""
    try:
        with write_atomically(Path(path)) as file:
            file.write(encode(model, model_id))
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from None


def read[T: Part](part_type: type[T], path: str | os.PathLike[str]) -> tuple[T, str]:
    """Return the model at `path` and its id."""
    try:
        return _deserialise(part_type, _load_arrays(lambda: _read_arrays(Path(path))))
    except (OSError, ModelError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot load the model {path}: {reason}") from None


def _read_arrays(path: Path) -> dict[str, Array]:
    with path.open("rb", buffering=0) as file:
        start = file.read(10)
        if start[8:] != b'{"':
            raise ModelError(_NOT_A_MODEL_MESSAGE if start else "it is empty")
        if not file.seekable():
            return safetensors.numpy.load(start + file.readall())
    # Avoid mmap: overwriting a mapped file would change the model of a running worker.
    return safetensors.numpy.load_file(path, backend="pread")


def _load_arrays(load: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    try:
        arrays = load()
    except safetensors.SafetensorError:
        raise ModelError("it is truncated or damaged") from None
    if _DESCRIPTION_KEY not in arrays:
        raise ModelError(_NOT_A_MODEL_MESSAGE)
    return arrays


def _deserialise[T: Part](part_type: type[T], arrays: dict[str, Array]) -> tuple[T, str]:
    try:
        text = arrays.pop(_DESCRIPTION_KEY).tobytes()
        version = msgspec.json.decode(text, type=_Header).version
        if version > VERSION:
            raise ModelError(
                f"its format is version {version}, newer than {VERSION}: upgrade newsdesk"
            )
        description = msgspec.json.decode(text, type=_Description)
        hashed_bytes = (description.id.encode() if version > 1 else b"") + bytes(description.model)
        if _hash_content(hashed_bytes, arrays) != (
            description.checksum if version > 1 else description.id
        ):
            raise ModelError("it is damaged: its content does not match its checksum")
        return _build_value(
            part_type, msgspec.json.decode(description.model), arrays, version
        ), description.id
    except (msgspec.MsgspecError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ModelError(f"it is damaged: {error!r}") from None


def _hash_content(fields: bytes, arrays: dict[str, Array]) -> str:
    content = hashlib.sha256(fields)
    for name, array in sorted(arrays.items()):
        content.update(f"{name} {array.dtype} {array.shape}".encode())
        content.update(array.data)
    return content.hexdigest()[:12]


def _serialise(model: Part, only_id_fields: bool = False) -> tuple[bytes, dict[str, Array]]:
    """Return the JSON description of `model`, and its arrays by name."""
    arrays: dict[str, Array] = {}

    def describe(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = np.ascontiguousarray(value)
            return path
        if not (isinstance(value, Part) and dataclasses.is_dataclass(value)):
            return value
        description = {"kind": value.file_tag}
        for field in dataclasses.fields(value):
            name, item = get_stored_name(field), getattr(value, field.name)
            is_omitted = field.metadata.get("omit_if_empty") and item in (None, {})
            if not is_omitted and (field.metadata.get("in_id", True) or not only_id_fields):
                description[name] = describe(item, f"{path}.{name}")
        return description

    return msgspec.json.encode(describe(model, "model")), arrays


def _build_value(hint: Any, value: Any, arrays: dict[str, Array], version: int) -> Any:
    """Convert the stored `value` to the type `hint`. A part of any other type is rejected."""
    if hint == Array:
        return arrays.pop(value)
    if not _is_part(hint):
        return msgspec.convert(value, hint)
    if value is None and NoneType in get_args(hint):
        return None
    stored = migrate(msgspec.convert(value, dict[str, Any]), version)
    part_type = Part.by_tag.get(tag := stored.pop("kind"))
    if part_type and not (issubclass(part_type, hint) and dataclasses.is_dataclass(part_type)):
        expected = " or ".join(choice.__name__ for choice in get_args(hint) or [hint])
        raise ModelError(f"a part must be of type {expected}, got the tag {tag!r}")
    names = _get_field_names(part_type) if part_type else {}
    if not part_type or stored.keys() - names.keys():
        raise ModelError(f"its part {tag!r} is of a newer release: upgrade newsdesk")
    hints = get_type_hints(part_type)
    fields = {names[stored_name]: item for stored_name, item in stored.items()}
    return part_type(
        **{name: _build_value(hints[name], item, arrays, version) for name, item in fields.items()}
    )


def _get_field_names(part_type: Any) -> dict[str, str]:
    """Return the Python name of each field, keyed by its stored name."""
    return {get_stored_name(field): field.name for field in dataclasses.fields(part_type)}


def _is_part(hint: Any) -> bool:
    choices = get_args(hint) if isinstance(hint, UnionType) else [hint]
    return any(isinstance(choice, type) and issubclass(choice, Part) for choice in choices)
