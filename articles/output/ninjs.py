"""Write labels into a ninjs item, conforming to the schema of the item's version."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import orjson

from ..formats.ninjs import RECORD_ROLE
from ..formats.subjects import split_label_uri
from ..records import Article, Entity, FacetRecord, LabelRecord, get_labels, iter_facets
from ..stories import CANCELED_STATUSES, get_hidden_reason, is_public, normalize_status

_STANDARD = {
    "name": "ninjs",
    "version": "3.1",
    "schema": "https://www.iptc.org/std/ninjs/ninjs-schema_3.1.json",
}
_CREATOR = "newsdesk"
# Where an entry cannot have a `creator`, its `rel` marks it as machine-assigned.
_MACHINE_RELATION = "classified-by-machine"
_WIKIDATA_PREFIX = "http://www.wikidata.org/entity/"
# Each property's name in version 1, its later name, and the types of a tag list that it holds.
_SUBJECT_KEYS = "subject", "subjects"
_ENTITY_TYPES = {
    ("person", "people"): "person people persons per",
    ("organisation", "organisations"): "organisation organisations organization organizations org "
    "company companies team party",
    ("place", "places"): "place places location locations loc geo gpe country city region",
    ("event", "events"): "event events",
    ("object", "objects"): "object objects product products work works",
}
_KEYS_BY_TYPE = {name: keys for keys, names in _ENTITY_TYPES.items() for name in names.split()}
_RECORD_DESCRIPTION = f"description_{RECORD_ROLE}"
_VERSION_1_KEY = re.compile(
    r"(?:headline|body|description)(?:_.*)?|subject|byline|mimetype|person|place|organisation|"
    r"event|object|genre|infosource|trustindicator|\$standard"
)
_PRE_VERSION_3_KEY = re.compile(
    r"(?:version|first|content)created|pubstatus|embargoed|altids|copyright(?:holder|notice)|"
    r"usageterms|ednote|representationtype|infosources|trustindicators|rightsinfo|"
    r"digitalsourcetype|contenttype|(?:char|word)count|sizeinbytes|contactinfo"
)
_VERSION = re.compile(r"([123])\.(\d)")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(?:[\w.~:/?@!$&'()*+,;=#-]|%[0-9A-Fa-f]{2})+", re.ASCII)
_URL_SAFE_CHARACTERS = ":/?#[]@!$&'()*+,;=%"
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII)


def create_item(article: Article) -> dict[str, Any]:
    is_uri = _URI.fullmatch(article.id)
    item = {
        "standard": _STANDARD,
        "uri": article.id if is_uri else f"urn:newsdesk:article:{quote(article.id)}",
        "type": "text",
        "version": None if article.version is None else str(article.version),
        "versionCreated": _match_timestamp(article.date),
        "embargoedUntil": _match_timestamp(article.embargoed),
        "pubStatus": _get_pub_status(article),
        "language": article.language,
        "headlines": article.title and [{"role": "main", "value": article.title}],
        "bodies": article.body and [{"contentType": "text/plain", "value": article.body}],
        "renditions": article.url and [_make_web_rendition(article.url)],
    }
    return {key: value for key, value in item.items() if value}


def apply_status(item: Mapping[str, Any], article: Article) -> dict[str, Any]:
    """Return a copy of `item`, with a non-public pubStatus if `article.status` is not public."""
    key = next((key for key in item if key.lower() == "pubstatus"), None)
    if is_public(article.status or "") or not is_public(str(item.get(key or "") or "")):
        return dict(item)
    key = key or ("pubstatus" if _detect_version(item) < (3, 0) else "pubStatus")
    return {**item, key: _get_pub_status(article)}


def _get_pub_status(article: Article) -> str | None:
    """Return the pubStatus of `article`. ninjs defaults to usable, so a hidden one must set it."""
    if article.status and not is_public(article.status):
        return "canceled" if normalize_status(article.status) in CANCELED_STATUSES else "withheld"
    # A ninjs embargo needs an exact end time. Without one, withhold the item from publication.
    if get_hidden_reason(article) and not _match_timestamp(article.embargoed):
        return "withheld"
    return article.status and "usable"


def _make_web_rendition(url: str) -> dict[str, str]:
    return {"name": "web", "href": quote(url, _URL_SAFE_CHARACTERS), "contentType": "text/html"}


def add_subjects(
    item: Mapping[str, Any], record: LabelRecord, names: Mapping[str, str], scheme: str | None
) -> dict[str, Any]:
    """Return a copy of `item` with `record` embedded and its labels replacing earlier ones."""
    version = _detect_version(item)
    entries: dict[tuple[str, str], dict[str, Any]] = {keys: {} for keys in _ENTITY_TYPES}
    entries[_SUBJECT_KEYS] = {}
    for _, facet in iter_facets(record):
        entities = {entity["label"]: entity for entity in facet.get("entities", ())}
        confidences = _get_confidences(facet)
        for label in (*get_labels(facet), *facet.get("ancestors", ())):
            entity = entities.get(label)
            keys = _KEYS_BY_TYPE.get(entity.get("type", "").lower()) if entity else None
            entry = _make_entry(label, entity, names, scheme, version)
            if not keys:
                entry |= _describe_provenance(confidences.get(label), version)
            entries[keys or _SUBJECT_KEYS].setdefault(label, entry)
    properties = {}
    for keys, new_entries in entries.items():
        key = keys[version >= (2, 0)]
        old_entries = _get_list_items(item.get(key))
        kept_entries = [entry for entry in old_entries if not _is_newsdesk_subject(entry)]
        if new_entries or kept_entries != old_entries or keys == _SUBJECT_KEYS:
            properties[key] = [*kept_entries, *new_entries.values()]
    return {**item, **properties} | _embed_record(item, version, orjson.dumps(record).decode())


def extract_embedded_record(item: Mapping[str, Any]) -> dict[str, Any] | None:
    ids = item.get("altIds") or item.get("altids")
    texts = [entry.get("value") for entry in _get_list_items(ids) if _is_record_entry(entry)]
    texts += [ids.get(RECORD_ROLE) if isinstance(ids, dict) else item.get(_RECORD_DESCRIPTION)]
    try:
        record = orjson.loads(texts[0] or "")
    except orjson.JSONDecodeError:
        return None
    return record if isinstance(record, dict) else None


def _detect_version(item: Mapping[str, Any]) -> tuple[int, int]:
    """Return the ninjs version that `item` declares, or else infer one from its keys."""
    standard = item.get("standard") or item.get("$standard")
    if isinstance(standard, dict) and (match := _VERSION.match(str(standard.get("version")))):
        return int(match[1]), int(match[2])
    if any(map(_VERSION_1_KEY.fullmatch, item)):
        subjects = [
            subject for subject in _get_list_items(item.get("subject")) if isinstance(subject, dict)
        ]
        has_provenance = any(
            subject.keys() & {"creator", "confidence", "relevance"} for subject in subjects
        )
        return (
            (1, 5)
            if has_provenance or "digitalsourcetype" in item
            else (1, 3 if "altids" in item else 0)
        )
    parts = [
        part for value in item.values() for part in _get_list_items(value) if isinstance(part, dict)
    ]
    is_older = any(map(_PRE_VERSION_3_KEY.fullmatch, set(item).union(*parts)))
    return (2, 1) if is_older else (3, 0)


def _get_confidences(facet: FacetRecord | LabelRecord) -> dict[str | None, float]:
    candidates = (*facet["alternatives"], facet)
    return {candidate["label"]: candidate["confidence"] for candidate in candidates} | dict(
        zip(facet.get("labels", ()), facet.get("confidences", ()), strict=False)
    )


def _make_entry(
    label: str,
    entity: Entity | None,
    names: Mapping[str, str],
    scheme: str | None,
    version: tuple[int, int],
) -> dict[str, Any]:
    prefix, code = split_label_uri(label, scheme)
    if entity and (match := re.search(r"Q\d+$", entity.get("wikidata", ""))):
        prefix, code = _WIKIDATA_PREFIX, match[0]
    name = entity["name"] if entity else names.get(label, label)
    if version < (2, 0):
        return {"name": name, "scheme": prefix, "code": code, "rel": _MACHINE_RELATION}
    literal = entity.get("id", label) if entity else label
    return {"name": name, "uri": prefix + code, "literal": literal, "rel": _MACHINE_RELATION}


def _describe_provenance(confidence: float | None, version: tuple[int, int]) -> dict[str, Any]:
    """Only a subject has these properties, and only in later versions."""
    if version < (1, 5) or version == (2, 0):
        return {}
    provenance = {"rel": "classifies", "creator": _CREATOR}
    return provenance | ({} if confidence is None else {"confidence": round(100 * confidence)})


def _embed_record(
    item: Mapping[str, Any], version: tuple[int, int], record_json: str
) -> dict[str, Any]:
    """Return a free-text property containing `record_json`: the schemas forbid custom ones."""
    if version < (1, 3):
        return {_RECORD_DESCRIPTION: record_json}
    if version < (2, 0):
        ids = item.get("altids")
        return {"altids": (ids if isinstance(ids, dict) else {}) | {RECORD_ROLE: record_json}}
    key = "altids" if version < (3, 0) else "altIds"
    others = [entry for entry in _get_list_items(item.get(key)) if not _is_record_entry(entry)]
    return {key: [*others, {"role": RECORD_ROLE, "value": record_json}]}


def _get_list_items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_record_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("role") == RECORD_ROLE


def _is_newsdesk_subject(subject: Any) -> bool:
    return isinstance(subject, dict) and (
        subject.get("creator") == _CREATOR or subject.get("rel") == _MACHINE_RELATION
    )


def _match_timestamp(value: object) -> str | None:
    return value if isinstance(value, str) and _TIMESTAMP.fullmatch(value) else None
