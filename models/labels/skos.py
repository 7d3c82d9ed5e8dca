"""Read a SKOS concept scheme, in Turtle, RDF/XML or JSON, as the rows of a taxonomy table."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import orjson

from ...articles.formats.signatures import detect_syntax, get_root_name
from ...articles.formats.subjects import extract_true_labels

_TURTLE = re.compile(
    rb"(?:#.*+\s*+)*+(?:(?:@?prefix\s++[\w.-]*+:|@?base)\s*+<|<[^<>\s]++>\s++(?:a\s|<\w++:))",
    re.IGNORECASE,
)
_TEXT_COLUMNS = {"prefLabel": "name", "definition": "definition", "altLabel": "keywords"}

_Concept = defaultdict[str, list[tuple[str, str]]]
"""The values of each property, by its local name, with their language tags."""


def read_concept_rows(content: bytes) -> list[dict[str, str]] | None:
    """Return a row for each concept, or None if `content` is no JSON, XML or Turtle.

    Raise ValueError if it is invalid or has no concepts.
    """
    if _TURTLE.match(content):
        syntax, concepts = "Turtle", _parse_rdf(content, "turtle")
    elif detect_syntax(content) == "json":
        syntax, concepts = "JSON", _parse_json(content)
    elif root_name := get_root_name(content):
        syntax, concepts = "XML", _parse_rdf(content, "xml") if root_name == b"RDF" else {}
    else:
        return None
    if not concepts:
        raise ValueError(
            f"this {syntax} has no SKOS concepts with a prefLabel: give SKOS, IPTC's JSON with a "
            "conceptSet, or a table with the columns code, parent and name"
        )
    return list(_build_rows(concepts))


def _parse_rdf(content: bytes, syntax: str) -> dict[str, _Concept]:
    from rdflib import RDF, SKOS, Graph, Namespace

    try:
        graph = Graph().parse(data=content, format=syntax, publicID="urn:newsdesk:label:")
    except Exception as error:  # Each of rdflib's parsers raises its own exception types.
        raise ValueError(f"invalid RDF ({syntax}): {' '.join(str(error).split())[:300]}") from None
    skos_xl = Namespace("http://www.w3.org/2008/05/skos-xl#")
    subjects = {*graph.subjects(RDF.type, SKOS.Concept), *graph.subjects(SKOS.prefLabel)}
    subjects -= {
        subject
        for container_type in (SKOS.ConceptScheme, SKOS.Collection, SKOS.OrderedCollection)
        for subject in graph.subjects(RDF.type, container_type)
    }
    concepts = {}
    for subject in sorted(subjects, key=str):
        concept = concepts[str(subject)] = defaultdict(list)
        for predicate, node in sorted(graph.predicate_objects(subject), key=str):
            if str(predicate).startswith(skos_xl):
                node = graph.value(node, skos_xl.literalForm, default=node)
            language = getattr(node, "language", None) or ""
            concept[_get_local_name(str(predicate))].append((str(node), language))
    return concepts


def _parse_json(content: bytes) -> dict[str, _Concept]:
    """Collect every object with an id and a `prefLabel`. A JSON-LD context is never fetched."""
    try:
        pending = [orjson.loads(content)]
    except orjson.JSONDecodeError as error:
        raise ValueError(f"invalid JSON: {error.msg} at character {error.pos + 1}") from None
    concepts = {}
    for value in pending:
        pending += (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        if isinstance(value, dict) and "prefLabel" in map(_get_local_name, value):
            concept: _Concept = defaultdict(list)
            for key, values in value.items():
                concept[_get_local_name(key)] += _iter_json_values(values)
            is_container = any(
                text.endswith(("Scheme", "Collection")) for text, _ in concept["type"]
            )
            if (ids := concept["uri"] or concept["id"] or concept["qcode"]) and not (
                is_container or "conceptSet" in value
            ):
                concepts.setdefault(ids[0][0], concept)
    return concepts


def _iter_json_values(value: Any, language: str = "") -> Iterator[tuple[str, str]]:
    """Yield the texts of a scalar, a list, a reference, a tagged literal or a map by language."""
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict | list | None):
            yield str(item), language
        elif isinstance(item, dict) and not language:
            fields = {_get_local_name(key): text for key, text in item.items()}
            if text := fields.get("value") or fields.get("uri") or fields.get("id"):
                yield str(text), str(fields.get("language") or fields.get("lang") or "")
            else:
                for tag, texts in item.items():
                    yield from _iter_json_values(texts, tag or "und")


def _build_rows(concepts: dict[str, _Concept]) -> Iterator[dict[str, str]]:
    """A taxonomy is a tree, so of several broader concepts only the first is the parent."""
    codes = {uri: _get_code(uri, concept) for uri, concept in concepts.items()}
    codes |= {code: code for code in codes.values()}
    parents: dict[str, str] = {}
    for uri, concept in concepts.items():
        for child, _ in concept["narrower"]:
            parents.setdefault(codes.get(child, ""), codes[uri])
    for uri, concept in concepts.items():
        broader = [codes[parent] for parent, _ in concept["broader"] if parent in codes]
        is_deprecated = any(text.lower() == "true" for text, _ in concept["deprecated"])
        row = {
            "code": codes[uri],
            "uri": uri,
            "parent": broader[0] if broader else parents.get(codes[uri], ""),
            "notation": concept["notation"][0][0] if concept["notation"] else "",
            "retired": "yes" if is_deprecated or concept["retired"] else "",
        }
        for name, column in _TEXT_COLUMNS.items():
            for text, language in concept[name]:
                heading = f"{column} ({language.lower()})"
                earlier = row.get(heading)
                row[heading] = (
                    f"{earlier}, {text}" if earlier and column == "keywords" else earlier or text
                )
        yield row


def _get_code(uri: str, concept: _Concept) -> str:
    """Return the QCode if there is one, as for IPTC's Media Topics, and otherwise `uri`."""
    qcodes = [text for text, _ in concept["qcode"]] + extract_true_labels([{"uri": uri}], "medtop")
    return qcodes[0] if qcodes else uri


def _get_local_name(key: str) -> str:
    return re.split("[#/:@]", key)[-1]
