"""Send the items of a fetched feed that are new or have changed."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from ..articles.errors import ArticleError
from ..articles.files import read_feed
from ..articles.limits import MAX_NAME_CHARACTERS
from ..articles.messages import encode_article
from ..articles.records import Article
from ..articles.settings import ParserSettings
from ..broker.errors import MessageTooLargeError
from ..broker.sender import Sender
from .download import Download, Feed
from .sent_items import SentItem, SentItemStore

log = logging.getLogger(__name__)


class SendResult(NamedTuple):
    sent_count: int
    errors: list[ArticleError]
    """Errors of individual items."""


def send_changed_items(
    feed: Feed,
    download: Download,
    parser_settings: ParserSettings,
    sender: Sender,
    store: SentItemStore,
) -> SendResult:
    """Send the new and changed items, and record them in `store` once they are acknowledged."""
    errors: list[ArticleError] = []
    articles = read_feed(
        download.content, feed.name, parser_settings, errors.append, download.charset
    )
    articles_by_guid: defaultdict[str, dict[SentItem, Article]] = defaultdict(dict)
    for article in reversed(list(articles)):  # Feeds list the newest first.
        guid = article.id = _qualify_guid(feed, article.id)
        url, title = (
            _compute_hash(text.encode()) if text else None for text in (article.url, article.title)
        )
        digest = _compute_hash(encode_article(article))
        articles_by_guid[guid][SentItem(guid, guid, digest, url, title)] = article

    listed_items, sent_count, now = [], 0, time.time()
    timestamps = [store.get_newest_timestamp(feed.key)]
    for guid, items in articles_by_guid.items():
        for item, previous in _assign_ids(list(items), store.find_by_guid(feed.key, guid)):
            article = items[item._replace(id=guid)]
            timestamp = _parse_timestamp(article.date, now)
            if not (previous and _is_unchanged(article, item, previous)):
                try:
                    sender.send(item.id.encode(), encode_article(replace(article, id=item.id)))
                    sent_count, timestamp = sent_count + 1, timestamp or now
                except MessageTooLargeError as error:
                    errors.append(ArticleError(f"{feed.name}: item {item.id}: {error}"))
                    item = item._replace(digest=b"")
            listed_items.append(item)
            timestamps.append(timestamp)
    sender.flush()
    # After an error, the next poll must download the feed again instead of getting a 304.
    conditional_headers = {} if errors else download.conditional_headers
    store.record_poll(
        feed.key, listed_items, conditional_headers, max(filter(None, timestamps), default=None)
    )
    if sent_count:
        log.info("%s: sent %d of %d items", feed.name, sent_count, len(listed_items))
    return SendResult(sent_count, errors)


def _assign_ids(
    items: Sequence[SentItem], stored_items: Sequence[SentItem]
) -> list[tuple[SentItem, SentItem | None]]:
    """Assign ids to `items`, which share one guid, and pair each with its stored item, if any.

    Some feeds reuse a guid for several stories. To keep each id stable across polls, an item is
    matched to `stored_items` by digest, URL or title, if that value is unique on both sides.
    """
    if len(items) == len(stored_items) == 1:
        return [(items[0]._replace(id=stored_items[0].id), stored_items[0])]
    matches: dict[SentItem, SentItem] = {}
    for field in ("digest", "url", "title"):
        counts = Counter(getattr(item, field) for item in items)
        stored_counts = Counter(getattr(stored, field) for stored in stored_items)
        matched = set(matches.values())
        unmatched = {
            getattr(stored, field): stored for stored in stored_items if stored not in matched
        }
        for item in items:
            value = getattr(item, field)
            if value and counts[value] == stored_counts[value] == 1 and value in unmatched:
                matches.setdefault(item, unmatched[value])
    used_ids = {stored.id for stored in stored_items}
    identified = []
    for item in items:
        identifier = matches[item].id if item in matches else item.guid
        while item not in matches and identifier in used_ids:
            suffix = "#" + _compute_hash(identifier.encode() + item.digest).hex()[:12]
            identifier = item.guid[: MAX_NAME_CHARACTERS - len(suffix)] + suffix
        used_ids.add(identifier)
        identified.append((item._replace(id=identifier), matches.get(item)))
    return identified


def _is_unchanged(article: Article, item: SentItem, previous: SentItem) -> bool:
    # Rows from schema version 1 have no title or URL, and their digest excludes the URL.
    if previous.title is None and previous.url is None:
        digest_without_url = _compute_hash(encode_article(replace(article, url=None)))
        return previous.digest in (item.digest, digest_without_url)
    return previous.digest == item.digest


def _qualify_guid(feed: Feed, guid: str) -> str:
    """Return an id that is unique across feeds. A `guid` that is too long is hashed."""
    if len(feed.key) + len(guid) >= MAX_NAME_CHARACTERS:
        guid = _compute_hash(guid.encode()).hex()
    return f"{feed.key}/{guid}"


def _parse_timestamp(date: str | None, now: float) -> float | None:
    """Return the Unix timestamp of `date`, or None if it is missing, invalid or after `now`."""
    try:
        parsed_date = datetime.fromisoformat(date or "")
    except ValueError:
        return None
    seconds = parsed_date.replace(tzinfo=parsed_date.tzinfo or UTC).timestamp()
    return seconds if seconds <= now else None


def _compute_hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
