"""Extract article fields from a JSON object or table row, by known aliases or by `--field`."""

import math
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from typing import Any

from .errors import ShapeError

# The aliases of each field, in priority order and normalized by `normalize_name`.
_SUMMARY_ALIAS_STRING = "description shortdescription summary abstract lead"
_ALIAS_STRINGS = {
    "id": "id guid uuid uri articleid storyid postid newsid sys",
    "title": "title headline heading titulo titular titre titel titolo webtitle headlines "
    "posttitle",
    "body": "body text content articlebody articletext fulltext bodyhtml contenthtml encoded "
    "bodytext contenttext storytext html article story texto corpo conteudo cuerpo contenido "
    "texte contenu inhalt testo postcontent contentelements plaintext blocks bodies "
    f"paragraphs fullcontent maintext articlecontent {_SUMMARY_ALIAS_STRING}",
    "teaser": "descriptiontext descriptionhtml leadparagraph snippet excerpt teaser trailtext",
    "label": "labels label primarysection categories category section sections articlesection "
    "sectionname topics topic class editoria categoria secao seccion rubrique categorie "
    "kategorie ressort primarycategory primarytag",
    "language": "language lang inlanguage idioma",
    "date": "date versioncreated datepublished published publishedat pubdate publicationdate "
    "publishdate publisheddate webpublicationdate postdate displaydate datemodified updated",
    "version": "version revision",
    "url": "url weburl link permalink canonicalurl",
}
FIELD_ALIASES = {field: names.split() for field, names in _ALIAS_STRINGS.items()}
SUMMARY_ALIASES = frozenset(_SUMMARY_ALIAS_STRING.split())
_FIELD_AND_RANK_BY_ALIAS = {
    name: (field, rank) for field in FIELD_ALIASES for rank, name in enumerate(FIELD_ALIASES[field])
}
# Keys of nested objects that contain more fields of the same record.
_GROUP_KEYS = frozenset(
    {"fields", "attributes", "properties", "data", "meta", "metadata", "taxonomy", "revision"}
    | {"additionalproperties"}
)
# Keys under which WordPress, MongoDB, RSS in JSON and others nest a field's value.
_VALUE_KEYS = ("rendered", "value", "#value", "text", "name", "$oid", "$date", "main", "basic")
_VALUE_KEYS += ("#text", "$t", "$numberLong", "$numberInt")
_EXTRA_VALUE_KEYS = {"id": ("id",), "label": ("title", "label", "slug")}
# Keys under which a rich text block stores its text or child blocks.
_BLOCK_KEYS = (*_VALUE_KEYS[:3], "basic", "html", "bodyHtml", "content", "text", "children")
_BLOCK_KEYS += ("content_elements", "items", "blocks", "body", "data", "root")
_MEDIA_BLOCKS = ("image", "video", "audio", "gallery", "embed", "code", "placeholder")
_MIN_PROSE_SPACES = 30
_MAX_SEARCH_DEPTH = 4
_MAX_KEY_CHARACTERS = 100
_MAX_CACHED_KEYS = 10_000

Record = Mapping[str, Any]


class _NameCache[T](dict[str, T]):
    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def __missing__(self, name: str) -> T:
        value = self._function(name[:_MAX_KEY_CHARACTERS])
        if len(name) <= _MAX_KEY_CHARACTERS and len(self) < _MAX_CACHED_KEYS:
            self[name] = value
        return value


def cache_by_name[T](function: Callable[[str], T]) -> Callable[[str], T]:
    """Memoize a function of a key. Unlike `lru_cache`, never retain an oversized key."""
    return _NameCache(function).__getitem__


@cache_by_name
def normalize_name(name: str) -> str:
    """Case-fold `name` and remove its accents, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


@cache_by_name
def get_field_for_name(name: str) -> str | None:
    """Return the article field of which `name` is an alias, or None."""
    return _FIELD_AND_RANK_BY_ALIAS.get(normalize_name(name), (None,))[0]


def get_alias_rank(name: str) -> int:
    """Return the priority of the alias `name` among those of its field. 0 is the highest."""
    return _FIELD_AND_RANK_BY_ALIAS[normalize_name(name)][1]


def has_any_field(record: Any, *fields: str) -> bool:
    """Return whether `record` is a dict with a key that is an alias of one of `fields`."""
    return isinstance(record, dict) and not set(fields).isdisjoint(map(get_field_for_name, record))


def expand_groups(record: Record) -> list[Record]:
    """Return `record` and its nested objects under `_GROUP_KEYS`."""
    if _GROUP_KEYS.isdisjoint(map(normalize_name, record)):
        return [record]
    groups = (record[key] for key in record if normalize_name(key) in _GROUP_KEYS)
    return [record, *(group for group in groups if isinstance(group, dict))]


def extract_common_fields(record: Record) -> dict[str, Any]:
    """Return the `RawArticle` fields, and `teaser`, that `record` has under known aliases.

    Access only the values that are needed: `shapes` records each access to infer a decoder.
    """
    groups, candidates = expand_groups(record), []
    for depth, group in enumerate(groups):
        for key in group:
            if (name := normalize_name(key)) in _FIELD_AND_RANK_BY_ALIAS:
                field, rank = _FIELD_AND_RANK_BY_ALIAS[name]
                field = "teaser" if depth and name in SUMMARY_ALIASES else field
                if not (depth and field == "id"):  # A nested id may identify a site or request.
                    candidates.append((field, name in SUMMARY_ALIASES, depth, rank, key))
    fields: dict[str, Any] = {}
    for field, _, depth, rank, key in sorted(candidates):
        # Keep a blank label: a lower-ranked alias, such as `section`, uses another vocabulary.
        can_overwrite = fields.get(field) in (None, "", []) and (field != "label" or rank < 2)
        if (field in fields and not can_overwrite) or (field == "teaser" and fields.get("body")):
            continue
        raw_value, is_native_key = (
            groups[depth][key],
            not depth and key in (field, "labels") and key != "url",
        )
        if isinstance(raw_value, str):
            fields[field] = raw_value
        elif not _is_unrelated_value(field, raw_value, record):
            value = coerce_value(field, raw_value)
            # Under an alias, an unexpected type (`published: true`) indicates an unrelated field.
            if is_native_key or field == "title" or _has_scalar_type(field, value):
                fields[field] = value
    return _convert_label_to_list(fields)


def extract_mapped_fields(paths: Mapping[str, str], *records: Record) -> dict[str, Any]:
    """Return the fields at the `--field` `paths`, each from the first of `records` that has it."""
    fields = {}
    for field, path in paths.items():
        values = next(filter(None, (get_path_values(record, path) for record in records)), [])
        if values or not path:
            fields[field] = coerce_value(
                field, values if len(values) > 1 else next(iter(values), None)
            )
    return _convert_label_to_list(fields)


def reject_unmapped_text(record: Record, teaser: str) -> None:
    """Raise ShapeError if an unmapped key of `record` has prose over twice as long as `teaser`.

    That text is probably the body, and the article would be classified by its title alone.
    """
    unmapped = {key: record[key] for key in record if get_field_for_name(key) in (None, "body")}
    for path, prose in _find_prose(unmapped, _MAX_SEARCH_DEPTH):
        if len(prose) > 2 * len(teaser):
            raise ShapeError(
                f"found no body, but {path[:100]!r} holds text: read it with --field body=PATH, "
                "or say that there is none with --field body="
            )


def resolve_first_key(record: Record, path: str) -> tuple[str | None, str]:
    """Return the key of `record` matching the start of the dotted `path`, and the remainder."""
    segment, _, remaining_path = path.partition(".")
    keys = {normalize_name(key): key for key in record} | {key: key for key in record}
    if (segment not in keys and normalize_name(segment) not in keys) or path in keys:
        segment, remaining_path = path, ""  # A column name may contain a dot.
    return keys.get(segment, keys.get(normalize_name(segment))), remaining_path


def get_path_values(value: Any, path: str) -> list[Any]:
    """Return the values at the dotted `path`.

    In a list, a numeric segment is an index, and any other segment is looked up in every item.
    """
    if isinstance(value, list):
        segment, _, remaining_path = path.partition(".")
        if not segment.isdecimal():
            return [
                match
                for item in value
                if isinstance(item, dict)
                for match in get_path_values(item, path)
            ]
        children = value[int(segment) : int(segment) + 1]
    elif isinstance(value, Mapping) and path:
        key, remaining_path = resolve_first_key(value, path)
        children = [] if key is None else [value[key]]
    else:
        return []
    return (
        [match for item in children for match in get_path_values(item, remaining_path)]
        if remaining_path
        else children
    )


def coerce_value(field: str, value: Any) -> Any:
    """Convert `value` to the type of `field` if unambiguous. `validate_fields` rejects the rest."""
    if isinstance(value, str):
        return value
    if field in ("body", "teaser") and isinstance(value, list | tuple | dict):
        return _extract_block_text(value) or _extract_block_text(_unwrap_single_value(value))
    if isinstance(value, list | tuple):
        if field != "label":
            return value
        items = (_coerce_scalar(field, item) for item in value if item is not None)
        return [int(item) if isinstance(item, bool) else item for item in items]
    value = _coerce_scalar(field, value)
    if type(value) in (int, float) and field not in ("title", "body"):
        return value if field == "version" and isinstance(value, int) else str(value)
    return value


def _is_unrelated_value(field: str, value: Any, record: Record) -> bool:
    if field == "label":
        return isinstance(value, dict) and all(isinstance(value[key], dict) for key in value)
    if field != "body" or not value or not isinstance(value, list | dict):
        return False
    # `article` may be a whole story and `content` a list of stories, but sections also have titles.
    items = value if isinstance(value, list) else [value]
    are_stories = all(has_any_field(item, "title") for item in items) and (
        has_any_field(items[0], "id", "url") or not has_any_field(record, "title")
    )
    return are_stories or not coerce_value(field, value)


def _extract_block_text(value: Any) -> str:
    """Return the text of a paragraph list, a wrapped value or a tree of rich text blocks."""
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, map(_extract_block_text, value)))
    if isinstance(value, dict) and value.get("type") not in _MEDIA_BLOCKS:
        texts = (_extract_block_text(value[key]) for key in _BLOCK_KEYS if key in value)
        return next(filter(None, texts), "")
    return value if isinstance(value, str) else ""


def _unwrap_single_value(value: Any) -> Any:
    """Return the value of a single-key dict, such as `{"en-GB": ...}`, or else `value`."""
    return value[next(iter(value))] if isinstance(value, dict) and len(value) == 1 else value


def _find_prose(value: Any, depth: int, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value.count(" ") >= _MIN_PROSE_SPACES:
        yield path, value
    elif isinstance(value, list) and depth:
        for item in value:
            yield from _find_prose(item, depth - 1, path)
    elif isinstance(value, dict) and depth:
        for key in value:
            yield from _find_prose(value[key], depth - 1, f"{path}.{key}" if path else key)


def _has_scalar_type(field: str, value: Any) -> bool:
    values = value if field == "label" and isinstance(value, list) else [value]
    return all(item is None or type(item) in (str, int) for item in values)


def _coerce_scalar(field: str, value: Any) -> Any:
    if isinstance(value, dict):
        keys = (*_VALUE_KEYS, *_EXTRA_VALUE_KEYS.get(field, ()))
        default = _unwrap_single_value(value) if field == "title" else value
        value = next((value[key] for key in keys if key in value), default)
        # MongoDB nests twice: {"$date": {"$numberLong": "1700000000000"}}.
        return value["$numberLong"] if isinstance(value, dict) and "$numberLong" in value else value
    if isinstance(value, float):  # Data frames write a missing value as NaN, and then 3 as 3.0.
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value.isoformat() if isinstance(value, date) else value


def _convert_label_to_list(fields: dict[str, Any]) -> dict[str, Any]:
    if "label" in fields:
        labels = fields.pop("label")
        fields["labels"] = (
            labels if isinstance(labels, list) else [] if labels is None else [labels]
        )
    return fields
