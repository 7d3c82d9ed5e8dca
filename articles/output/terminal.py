"""Escape the characters that would let a story's text control a terminal."""

import re

_CONTROL_CODE_POINTS = [
    *range(0x20),
    *range(0x7F, 0xA0),
    *range(0x202A, 0x202F),
    *range(0x2066, 0x206A),
]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROL_CODE_POINTS}
# JSON encoders escape the code points below 0x20 in strings, and outside strings they are spacing.
_UNESCAPED_IN_JSON = re.compile(f"[{''.join(map(chr, _CONTROL_CODE_POINTS[0x20:]))}]")


def escape_controls(text: str) -> str:
    """Escape control characters, including newlines and bidirectional overrides, in `text`."""
    return text.translate(_ESCAPES)


def escape_json_controls(document: bytes) -> bytes:
    """Return JSON with the same value as `document`, in which no control character is literal."""
    text = document.decode(errors="replace")
    return _UNESCAPED_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()
