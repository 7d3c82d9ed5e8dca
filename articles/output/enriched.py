"""The enriched format: the input JSON, byte for byte, with the label record under `KEY`."""

import msgspec
import orjson

from ..formats.signatures import strip_bom_and_whitespace
from ..messages import encode_article
from ..records import Article, LabelRecord
from ..registry.framing import PREFIX_BYTES, is_framed

KEY = "newsdesk"

_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def encode_enriched(record: LabelRecord, article: Article, message: bytes | None) -> bytes:
    """Add `record` to the JSON `message`, or to the native JSON of `article` for other input."""
    message = message or b""
    document = strip_bom_and_whitespace(message[PREFIX_BYTES:] if is_framed(message) else message)
    try:
        members = _decode_members(document)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        members = _decode_members(document := encode_article(article))
    record_json = orjson.dumps(record)
    if KEY in members or not members:  # Replace the record of an earlier run.
        return msgspec.json.encode(members | {KEY: msgspec.Raw(record_json)})
    return b'%b,"%b":%b}' % (document.rstrip()[:-1], KEY.encode(), record_json)
