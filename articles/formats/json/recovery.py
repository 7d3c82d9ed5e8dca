"""Read what can be read of invalid JSON, so that a damaged withdrawal is not ignored."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

import orjson

_MAX_TOKENS = 100_000
_STRING = r'"(?:[^"\\]++|\\.)*+"'
# A number counts only before a delimiter, since it may be truncated.
_TOKEN = re.compile(
    rf"(?P<key>{_STRING})\s*+:\s*+(?P<value>{_STRING}|true|[\w.+-]++(?=[\s,}}])|[{{\[])"
    r'|"(?:[^"\\]++|\\.)*+"?|[][{}]',
    re.DOTALL,
)


def recover_json_object(value: bytes) -> dict[str, Any]:
    """Return the valid members of the object in `value`, at their depth. Arrays are omitted."""
    root: dict[str, Any] = {}
    stack: list[dict[str, Any]] = []
    for token in islice(_TOKEN.finditer(value.decode(errors="replace")), _MAX_TOKENS):
        text = token["value"] or token[0]
        parent = stack[-1] if stack else {}
        if text in "{[":
            stack.append({} if stack or text == "[" else root)
        elif text in "}]":
            if len(stack) <= 1:
                break
            stack.pop()
        if token["key"] and text != "[":
            with suppress(orjson.JSONDecodeError):
                member = stack[-1] if text == "{" else orjson.loads(text)
                parent.setdefault(orjson.loads(token["key"]), member)
    return root
