"""Transcode Protobuf messages to JSON."""

import base64
import functools
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import orjson
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.type import date_pb2

from ..errors import ArticleError, SizeLimitError
from ..limits import MAX_RECORD_ELEMENTS, make_count_error
from .client import Schema
from .framing import read_long

# Lower than MAX_RECORD_BYTES: a message is fully decoded before its values can be counted.
_MAX_MESSAGE_BYTES = 8 * 2**20
_MAX_UNCHECKED_BYTES = 2**16
_MAIN_FILE_NAME = "newsdesk-main.proto"
# The registry prints a map's entry type with this option, which protoc accepts only implicitly.
# So an option without effect stands in for it during compilation.
_MAP_ENTRY_OPTION = re.compile(r"(?<=option)\s+map_entry(?=\s*=\s*true)")
_MAP_ENTRY_MARKER = "no_standard_descriptor_accessor"
_UNSET_ENUM_SUFFIXES = ("UNSPECIFIED", "UNKNOWN", "UNSET")
# Files that a schema may import without a reference. protoc itself provides google/protobuf.
_BUILT_IN_IMPORT_PATHS = (
    f"confluent={Path(__file__).with_name('confluent')}",
    f"google/type={Path(date_pb2.__file__).parent}",
)


def create_transcoder(schema: Schema, references: Mapping[str, Schema]) -> Callable[[bytes], bytes]:
    pool = descriptor_pool.DescriptorPool()
    for file in _compile_schemas({**references, _MAIN_FILE_NAME: schema}).file:
        _restore_map_entries(file.message_type)
        pool.Add(file)
    main = pool.FindFileByName(_MAIN_FILE_NAME)
    file_descriptor = descriptor_pb2.FileDescriptorProto.FromString(main.serialized_pb)

    @functools.cache
    def get_message_class(indexes: tuple[int, ...]) -> Any:
        """The first of `indexes` selects a top-level message, and each later one a nested type."""
        names, message_types = [main.package] if main.package else [], file_descriptor.message_type
        for index in indexes:
            if not 0 <= index < len(message_types):
                raise ValueError("it names a message type that the schema lacks")
            names, message_types = (
                [*names, message_types[index].name],
                message_types[index].nested_type,
            )
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))

    def to_json(message: bytes) -> bytes:
        if len(message) > _MAX_MESSAGE_BYTES:
            raise SizeLimitError(
                f"the Protobuf message is larger than {_MAX_MESSAGE_BYTES >> 20} MiB"
            )
        indexes, start = _read_message_indexes(message)
        decoded = get_message_class(indexes).FromString(message[start:])
        if len(message) > _MAX_UNCHECKED_BYTES:
            _check_value_count(decoded)
        # Include default values, which are not serialized: a status enum may default to DRAFT.
        document = json_format.MessageToDict(
            decoded,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=pool,
        )
        _remove_unset_values(decoded, document)
        return orjson.dumps(document)

    return to_json


def _restore_map_entries(message_types: Sequence[descriptor_pb2.DescriptorProto]) -> None:
    for message_type in message_types:
        _restore_map_entries(message_type.nested_type)
        field_names = [field.name for field in message_type.field]
        if getattr(message_type.options, _MAP_ENTRY_MARKER) and field_names == ["key", "value"]:
            message_type.options.map_entry = not message_type.oneof_decl


def _remove_unset_values(message: Message, document: Any) -> None:
    """Remove the defaults that mean "not set" from `document`: an id or a time of 0 is no value."""
    if not isinstance(document, dict) or message.DESCRIPTOR.file.package == "google.protobuf":
        return
    for name in _get_optional_default_names(message.DESCRIPTOR):
        if not getattr(message, name):
            document.pop(name, None)
    for field, value in message.ListFields():
        if isinstance(value, Message):
            _remove_unset_values(value, document.get(field.name))


@functools.cache
def _get_optional_default_names(descriptor: Any) -> list[str]:
    """Return the fields without presence that are numbers, or enums whose default is no value."""
    kept_types = FieldDescriptor.CPPTYPE_STRING, FieldDescriptor.CPPTYPE_BOOL
    return [
        field.name
        for field in descriptor.fields
        if not (field.has_presence or field.message_type or field.cpp_type in kept_types)
        and (
            not field.enum_type
            or field.enum_type.values[0].name.upper().endswith(_UNSET_ENUM_SUFFIXES)
        )
    ]


def _check_value_count(root: Message) -> None:
    count, pending = 0, [root]
    while pending:
        message = pending.pop()
        count += len(message.DESCRIPTOR.fields)
        for _, value in message.ListFields():
            if isinstance(value, Message):
                pending.append(value)
            elif isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes):
                count += len(value)
                items = value.values() if isinstance(value, Mapping) else value
                pending += (
                    item for item in islice(items, MAX_RECORD_ELEMENTS) if isinstance(item, Message)
                )
        if count > MAX_RECORD_ELEMENTS:
            raise make_count_error("Protobuf values")


def _read_message_indexes(message: bytes) -> tuple[tuple[int, ...], int]:
    """Return the message type's index path, by default `(0,)`, and the payload offset."""
    count, offset = read_long(message, 0)
    if not 0 <= count <= 100:
        raise ValueError("it is not Protobuf in the registry's wire format")
    indexes = []
    for _ in range(count):
        index, offset = read_long(message, offset)
        indexes.append(index)
    return tuple(indexes) or (0,), offset


def _compile_schemas(schemas: Mapping[str, Schema]) -> descriptor_pb2.FileDescriptorSet:
    """Compile `schemas` in a protoc subprocess.

    Each is .proto text, or a base64 descriptor registered by a Python, Go or .NET serializer.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        source_directory, descriptors_path, output_path = (
            Path(temporary_directory, name) for name in ("sources", "given", "compiled")
        )
        source_directory.mkdir()
        descriptors = descriptor_pb2.FileDescriptorSet()
        for name, schema in schemas.items():
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise ArticleError(f"it imports {name!r}, which is not a relative path")
            try:
                serialized = base64.b64decode(schema.text, validate=True)
            except ValueError:
                (source_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (source_directory / name).write_bytes(
                    _MAP_ENTRY_OPTION.sub(f" {_MAP_ENTRY_MARKER}", schema.text).encode()
                )
            else:
                descriptor = descriptors.file.add()
                descriptor.ParseFromString(serialized)
                descriptor.name = name
        descriptors_path.write_bytes(descriptors.SerializeToString())
        paths = [source_directory, *_BUILT_IN_IMPORT_PATHS]
        command = [sys.executable, "-m", "grpc_tools.protoc", *(f"-I{path}" for path in paths)]
        command += [
            f"--descriptor_set_in={descriptors_path}",
            f"-o{output_path}",
            "--include_imports",
            _MAIN_FILE_NAME,
        ]
        process = subprocess.run(
            command, cwd=source_directory.parent, capture_output=True, text=True
        )
        if process.returncode < 0:
            raise OSError("protoc was killed")
        if process.returncode:
            raise ArticleError(f"protoc failed: {' '.join(process.stderr.split())[:300]}")
        return descriptor_pb2.FileDescriptorSet.FromString(output_path.read_bytes())
