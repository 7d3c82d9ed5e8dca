"""Infer a typed decoder from one JSON message, to skip field extraction for similar messages.

Extraction runs on one message while every value that it accesses is recorded. A value that becomes
an article field, such as the title, may vary. Any other accessed value, such as a role or status,
must stay constant. A message with the same keys and constants follows the same code path through
extraction, so a typed decoder can produce its `RawArticle` directly.
"""

import re
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from ...errors import ArticleError
from ...fields import coerce_value, has_any_field
from ...raw_articles import Labels, Name, Number, RawArticle, validate_fields
from .vendors import TESTED_PREFIXES

# Field extraction skips blank values, so a blank value must not match the shape.
_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_Name = Annotated[Name, msgspec.Meta(min_length=1)]
_TYPES: dict[str, Any] = {"id": _Name | Number, "title": _Text, "body": _Text, "url": _Name}
_TYPES |= {"language": _Name, "date": _Name, "version": _Name | Number, "label": _Name | Number}
_Labels = Annotated[Labels, msgspec.Meta(min_length=1)]
_MAX_KEYS = 200

JsonPath = tuple[str | int, ...]
FieldExtractor = Callable[[Any], dict[str, Any]]
ShapeDecoder = Callable[[bytes], RawArticle]
"""Raises ValueError, like msgspec, for a message with a different shape."""


class _AccessRecordingDict(dict[str, Any]):
    def __init__(
        self, record: dict[str, Any], json_path: JsonPath, accessed: dict[JsonPath, Any]
    ) -> None:
        super().__init__(record)
        self._json_path, self._accessed = json_path, accessed

    def __getitem__(self, key: str) -> Any:
        return _record_access(super().__getitem__(key), (*self._json_path, key), self._accessed)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Overriding this makes dict copies call __getitem__.

    def get(self, key: str, default: Any = None) -> Any:  # pyright: ignore
        return self[key] if key in self else default

    def items(self) -> Any:
        return [(key, self[key]) for key in self]

    def values(self) -> Any:
        return [self[key] for key in self]


def _record_access(value: Any, json_path: JsonPath, accessed: dict[JsonPath, Any]) -> Any:
    accessed[json_path] = value
    if isinstance(value, list):
        return [
            _record_access(item, (*json_path, index), accessed) for index, item in enumerate(value)
        ]
    return _AccessRecordingDict(value, json_path, accessed) if isinstance(value, dict) else value


def infer_decoder(document: dict[str, Any], extract_fields: FieldExtractor) -> ShapeDecoder | None:
    """Return a decoder for the shape of `document`, or None if a field's source is ambiguous."""
    accessed: dict[JsonPath, Any] = {}
    try:
        raw_article = validate_fields(extract_fields(_record_access(document, (), accessed)))
        sources = (
            _find_source_paths(raw_article, accessed) if len(accessed) < 10 * _MAX_KEYS else None
        )
        return None if sources is None else _DecoderBuilder(raw_article, accessed, sources).build()
    except ArticleError, RecursionError, ValueError:  # msgspec rejects keys containing quotes.
        return None


def _find_source_paths(
    raw_article: RawArticle, accessed: dict[JsonPath, Any]
) -> dict[str, JsonPath] | None:
    """Return the JSON path of each variable field. A body or labels may come from a whole list."""
    lists = {json_path: value for json_path, value in accessed.items() if isinstance(value, list)}
    leaves = {
        json_path: value for json_path, value in accessed.items() if type(value) in (str, int)
    }
    expected = {field: getattr(raw_article, field) for field in _TYPES}
    sources = {}
    if labels := list(raw_article.labels):
        matching_paths = [
            json_path for json_path in lists if coerce_value("label", lists[json_path]) == labels
        ]
        if len(matching_paths) == 1:
            sources["labels"] = matching_paths[0]
        expected["label"] = labels[0] if len(labels) == 1 and not matching_paths else None
    for field, value in expected.items():
        matching_paths = [
            json_path
            for json_path in leaves
            if value and coerce_value(field, leaves[json_path]) == value
        ]
        if field == "body" and value and not matching_paths:
            matching_paths = [
                json_path for json_path in lists if coerce_value(field, lists[json_path]) == value
            ]
        if len(matching_paths) > 1:
            return None
        if matching_paths:
            sources[field] = matching_paths[0]
    return sources if "title" in sources or "body" in sources else None


class _DecoderBuilder:
    """Defines nested structs in which each JSON value has an attribute path, such as `_2._0`."""

    def __init__(
        self, raw_article: RawArticle, accessed: dict[JsonPath, Any], sources: dict[str, JsonPath]
    ) -> None:
        self._raw_article, self._accessed = raw_article, accessed
        self._field_by_path = {json_path: field for field, json_path in sources.items()}
        self._sources = sources
        self._attribute_by_path: dict[JsonPath, str] = {}
        self._constant_paths: list[JsonPath] = []
        self._converted_fields: list[str] = []

    def build(self) -> ShapeDecoder:
        constants = msgspec.structs.asdict(self._raw_article)
        constants["labels"] = () if "label" in self._sources else constants["labels"]
        decode = msgspec.json.Decoder(self._define_struct((), "", constants)).decode
        varying = {
            field: self._attribute_by_path[json_path] for field, json_path in self._sources.items()
        }
        get_fields = attrgetter(*(varying.get(field, field) for field in constants))
        # attrgetter returns a tuple only for two or more names, so "plain" pads the list.
        get_constants = attrgetter(
            "plain", "plain", *map(self._attribute_by_path.__getitem__, self._constant_paths)
        )
        expected = (self._raw_article.plain,) * 2 + tuple(
            map(self._accessed.__getitem__, self._constant_paths)
        )
        converted_fields = self._converted_fields

        def decode_message(message: bytes) -> RawArticle:
            record = decode(message)
            if get_constants(record) != expected:
                raise ValueError
            raw_article = RawArticle(*get_fields(record))
            for field in converted_fields:
                value = _convert_field(field, getattr(raw_article, field))
                setattr(raw_article, field, value)
            return raw_article

        return decode_message

    def _define_struct(
        self, json_path: JsonPath, attribute_path: str, constants: dict[str, Any]
    ) -> type:
        value = self._accessed[json_path]
        keys = list(value) if isinstance(value, dict) else range(len(value))
        if len(keys) > _MAX_KEYS:
            raise ValueError
        names = {f"_{index}": key for index, key in enumerate(keys)}
        fields = [
            (name, self._infer_type((*json_path, key), attribute_path + name))
            for name, key in names.items()
        ]
        is_list = isinstance(value, list)
        return msgspec.defstruct(
            "Shape",
            fields,
            namespace=constants,
            rename=None if is_list else {name: str(key) for name, key in names.items()},
            array_like=is_list,
            forbid_unknown_fields=True,
            gc=False,
        )

    def _infer_type(self, json_path: JsonPath, attribute_path: str) -> Any:
        if json_path not in self._accessed:
            return msgspec.Raw
        value, field = self._accessed[json_path], self._field_by_path.get(json_path)
        self._attribute_by_path[json_path] = attribute_path
        if field == "labels" and all(type(label) in (str, int) for label in value):
            return _Labels
        if field and (isinstance(value, list) or (field == "date" and isinstance(value, int))):
            self._converted_fields.append(field)
            return type(value)
        if field and (prefixes := TESTED_PREFIXES.get(str(json_path[-1]))) and type(value) is str:
            if value.startswith(prefixes):
                raise ValueError
            pattern = f"^(?!{'|'.join(map(re.escape, prefixes))})"
            return Annotated[_Name, msgspec.Meta(pattern=pattern)]
        if field:
            return _TYPES[field]
        if isinstance(value, dict | list):
            return self._define_struct(json_path, f"{attribute_path}.", {})
        self._constant_paths.append(json_path)
        return type(value)


def _convert_field(field: str, raw_value: Any) -> Any:
    try:
        value = coerce_value("label" if field == "labels" else field, raw_value)
        if value and (field != "body" or not has_any_field(raw_value[0], "title")):
            return getattr(validate_fields({field: value}), field)
    except ArticleError:
        pass
    raise ValueError
