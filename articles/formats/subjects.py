"""Convert between the subjects of wire items and labels."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

_IPTC_URI_BY_ALIAS = {
    "medtop": "http://cv.iptc.org/newscodes/mediatopic/",
    "subj": "http://cv.iptc.org/newscodes/subjectcode/",
}
_NEWSDESK_SCHEME = "urn:newsdesk:label:"
_MACHINE_ORIGIN = re.compile(
    r"machine|system|automat|algorithm|classifier|tagg|newsdesk|inferred|ancestor|"
    r"\b(?:ai|auto|bot|tool)\b"
)
_HUMAN_ORIGIN = re.compile(r"person|human|editor|manual|journalist|assisted")


def extract_true_labels(subjects: Iterable[Mapping[str, Any]], scheme: str) -> list[str]:
    """Return the codes of the `subjects` in `scheme`, except machine-assigned ones.

    IPTC codes have the form `medtop:04000000`. A subject has ninjs keys or NewsML-G2 attributes.
    """
    alias, uri = _resolve_scheme(scheme)
    prefixes = [f"{alias}:"] if alias else []
    if uri:
        prefixes.append(_strip_protocol(uri))
    labels = []
    for subject in subjects:
        names = (_strip_protocol(name) for name in _get_identifiers(subject))
        codes = (
            name.removeprefix(prefix)
            for name in names
            for prefix in prefixes
            if name.startswith(prefix)
        )
        if (code := next(codes, "").removeprefix(prefixes[0])) and not _is_machine_assigned(
            subject
        ):
            labels.append(f"{alias}:{code}" if alias else code)
    return labels


def split_label_uri(label: str, scheme: str | None) -> tuple[str, str]:
    """Return the scheme URI and the percent-encoded code that form the URI of `label`."""
    alias, _, code = label.rpartition("/")[2].partition(":")
    if code and alias.lower() in _IPTC_URI_BY_ALIAS:
        return _IPTC_URI_BY_ALIAS[alias.lower()], quote(code)
    alias, uri = _resolve_scheme(scheme) if scheme else (None, None)
    return uri if uri and not alias else _NEWSDESK_SCHEME, quote(label, safe="/:")


@functools.cache
def _resolve_scheme(scheme: str) -> tuple[str | None, str | None]:
    if ":" not in scheme.rstrip(":"):
        alias = scheme.rstrip(":")
        return (
            (alias.lower(), _IPTC_URI_BY_ALIAS[alias.lower()])
            if alias.lower() in _IPTC_URI_BY_ALIAS
            else (alias, None)
        )
    uri = _to_code_prefix(scheme)
    return next(
        (
            (iptc_alias, iptc_uri)
            for iptc_alias, iptc_uri in _IPTC_URI_BY_ALIAS.items()
            if _strip_protocol(iptc_uri) == _strip_protocol(uri)
        ),
        (None, uri),
    )


def _get_identifiers(subject: Mapping[str, Any]) -> list[str]:
    names = [subject.get(key) for key in ("uri", "qcode", "literal", "code")]
    scheme, code = subject.get("scheme"), subject.get("code")
    if scheme and isinstance(scheme, str) and code:
        names.append(f"{_to_code_prefix(scheme)}{code}")
    return [name.strip() for name in names if isinstance(name, str)]


def _to_code_prefix(scheme: str) -> str:
    """Return the URI or alias `scheme` with a trailing delimiter, for appending a code."""
    if scheme.endswith(("/", "#", ":", "=")):
        return scheme
    return scheme + ("/" if "/" in scheme else ":")


def _strip_protocol(uri: str) -> str:
    return uri.removeprefix("https://").removeprefix("http://")


def _is_machine_assigned(subject: Mapping[str, Any]) -> bool:
    keys = ("creator", "creatoruri", "how", "howuri", "why", "whyuri", "rel")
    origin = " ".join(value for key in keys if isinstance(value := subject.get(key), str)).lower()
    # A confidence value implies a classifier, even if the creator's name does not reveal one.
    return bool(
        _MACHINE_ORIGIN.search(origin)
        or ("confidence" in subject and not _HUMAN_ORIGIN.search(origin))
    )
