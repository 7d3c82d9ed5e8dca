"""Read libSVM and fastText training files, which have one article per line.

A libSVM line is `label feature:count ...`, and its feature indices are used as words. A fastText
line is `__label__sport words ...`.
"""

import re

from ..errors import ArticleError
from ..limits import (
    MAX_LABELS,
    MAX_RECORD_BYTES,
    MAX_RECORD_ELEMENTS,
    make_count_error,
    make_size_error,
)
from ..raw_articles import RawArticle, validate_fields
from .streams import decode_utf8

NO_LANGUAGE = "zxx"
"""The language code for numbered features, which have no word order or spelling."""

_LIBSVM_LABELS = rb"\s*+([+-]?[\d.]++(?:, ?[\d.]++)*+)"
_LIBSVM_START = re.compile(rb"(?:#.*+\s*+)*+" + _LIBSVM_LABELS + rb"(?:[ \t]++\d++:[\d.e+-]++){2}")
_LIBSVM_LINE = re.compile(_LIBSVM_LABELS + rb"((?:\s++\d++:\S++)*+)\s*+")
_TERM_COUNT = re.compile(rb"(\d{1,9})(?:\.0*)?")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+?),?(?!\S)(?: ,)?")
_GLUED_LABEL = re.compile(r"(?<![^\s,])(__label__[^\s,]++),")


def is_libsvm(head: bytes) -> bool:
    return _LIBSVM_START.match(head) is not None


def is_fasttext(head: bytes) -> bool:
    first_line = head.partition(b"\n")[0].decode(errors="replace")
    return head[:1] not in b"<{[" and _FASTTEXT_LABEL.search(first_line) is not None


def has_glued_labels(head: bytes) -> bool:
    """Return whether a comma, not a space, ends the labels, as in `__label__sport,Late goal`.

    A label may also contain a comma, but then the text after it does not vary from line to line.
    """
    labels = _FASTTEXT_LABEL.findall(head.decode(errors="replace"))
    prefixes = {label.partition(",")[0] for label in labels}
    return 2 * sum("," in label for label in labels) > len(labels) and (
        len(set(labels)) > 1.5 * len(prefixes)
    )


def parse_fasttext_line(line: bytes, are_labels_glued: bool = False) -> RawArticle | None:
    text = decode_utf8(line)
    text = _GLUED_LABEL.sub(r"\1 ", text) if are_labels_glued else text
    parts = _FASTTEXT_LABEL.split(text, MAX_LABELS + 1)
    body, labels = "".join(parts[::2]).strip(), parts[1::2]
    return validate_fields({"body": body, "labels": labels}) if body or labels else None


def parse_libsvm_line(line: bytes) -> RawArticle | None:
    if not (line := line.partition(b"#")[0].strip()):
        return None
    if line.count(b":") + line.count(b",") > MAX_RECORD_ELEMENTS:
        raise make_count_error("features")
    match = _LIBSVM_LINE.fullmatch(line)
    if not match:
        raise ArticleError("expected a libSVM line: label feature:count feature:count ...")
    words, size = [], 0
    for pair in match[2].split():
        feature, _, value = pair.partition(b":")
        # libSVM feature indices start at 1. LSHTC stores the row number in feature 0.
        if feature == b"0":
            continue
        if not (count := _TERM_COUNT.fullmatch(value)):
            pair_text = pair[:40].decode(errors="replace")
            raise ArticleError(f"{pair_text} is not an integer term count")
        size += (len(feature) + 1) * int(count[1])
        if size > MAX_RECORD_BYTES:
            raise make_size_error()
        words.append((feature + b" ") * int(count[1]))
    body = b"".join(words).decode().rstrip()
    no_text = None if body else "the line has no features"
    labels = match[1].decode().split(",")
    return validate_fields(
        {"body": body, "labels": labels, "language": NO_LANGUAGE, "no_text": no_text}
    )
