"""Read a Markdown post with YAML, TOML or JSON front matter, as Hugo and Jekyll store it."""

import json
import re
import tomllib
from pathlib import PurePath
from typing import Any

from ...errors import MalformedInputError
from ...limits import make_count_error

_SUFFIXES = (".md", ".markdown", ".mdx")
_MAX_CHARACTERS = 500_000
_MAX_FRONT_MATTER_CHARACTERS = 50_000
# Plain text may also start with a rule, so the first line that is no comment must be a key.
_FRONT_MATTER_START = (
    r"""(---|\+\+\+)[ \t]*+\r?\n(?=(?:\s|#.*+)*+(?:["']?[\w.-]++["']? *+[:=]|\[\w|\1))"""
)
_FRONT_MATTER = re.compile(
    rf"{_FRONT_MATTER_START}((?s:.)*?)^(?:\1|\.\.\.)[ \t\r]*+$", re.MULTILINE
)
_TEMPLATE_TAG = re.compile(r"\{\{[^{}]*+\}\}|\{%[^{}]*+\}")


def has_markdown_suffix(path: str | PurePath) -> bool:
    return str(path).lower().endswith(_SUFFIXES)


def has_front_matter(head: bytes) -> bool:
    is_candidate = head.startswith((b"---", b"+++"))
    return is_candidate and bool(_FRONT_MATTER.match(head[: 2**16].decode(errors="replace")))


def parse_post(text: str, path: str | PurePath = "") -> dict[str, Any]:
    """Return the front matter of `text`, with the rest as an HTML `body`."""
    from markdown_it import MarkdownIt

    if len(text) > _MAX_CHARACTERS:
        raise make_count_error("characters of Markdown", _MAX_CHARACTERS)
    record, content = _split_front_matter(re.sub(r"\r\n?", "\n", text))
    if isinstance(taxonomies := record.get("taxonomies"), dict):
        record = taxonomies | record
    if isinstance(title := record.get("title"), int | float):
        record["title"] = str(title)
    directories = PurePath(path).parts
    if "_drafts" in directories:
        record["draft"] = True
    if "_posts" in directories and isinstance(categories := record.get("categories"), str):
        record["categories"] = categories.replace(",", " ").split()  # As Jekyll does.
    # Without the rule `code`, indented HTML stays markup.
    renderer = MarkdownIt("commonmark").enable("table").disable("code")
    html = renderer.render(_TEMPLATE_TAG.sub(" ", content))
    return record | {"body": f"<div>{html}</div>" if html else ""}


def _split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    import yaml

    class AliasFreeLoader(yaml.SafeLoader):
        def fetch_alias(self) -> None:
            raise ValueError("YAML aliases are not supported, since they expand without bound")

    match = _FRONT_MATTER.match(text)
    if match and len(match[2]) > _MAX_FRONT_MATTER_CHARACTERS:
        raise make_count_error("characters of front matter", _MAX_FRONT_MATTER_CHARACTERS)
    try:
        if match:
            is_toml = match[1] == "+++"
            record = tomllib.loads(match[2]) if is_toml else yaml.load(match[2], AliasFreeLoader)
            end = match.end()
        elif re.match(r'\{\s*"', text):
            record, end = json.JSONDecoder().raw_decode(text)
        elif re.match(_FRONT_MATTER_START, text):
            raise ValueError(f"it has no closing {text[:3]}")
        else:
            record, end = None, 0
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise MalformedInputError(f"invalid front matter: {cause}") from None
    if not isinstance(record, dict | None):
        return {}, text
    return {str(key): value for key, value in (record or {}).items()}, text[end:]
