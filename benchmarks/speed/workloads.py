"""Builds message workloads of each size and format from real articles, without their labels."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import cycle, groupby, islice
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from newsdesk.articles.records import Article


class Workload(NamedTuple):
    values: list[bytes]
    true_labels: list[tuple[str, ...]]

    def truncate(self, count: int) -> Workload:
        return Workload(self.values[:count], self.true_labels[:count])


def encode_json(article: Article) -> bytes:
    return orjson.dumps({"id": article.id, "title": article.title, "body": article.body})


def encode_post(article: Article) -> bytes:
    """Encode as JSON with a CMS-style HTML body: an image, paragraphs, links and entities."""
    sentences = escape(article.body.translate(_CONTROL_TO_SPACE)).split(". ")
    paragraphs = [". ".join(sentences[index : index + 3]) for index in range(0, len(sentences), 3)]
    for index in range(0, len(paragraphs), 3):
        word, _, rest = paragraphs[index].partition(" ")
        paragraphs[index] = (
            f'<a href="https://example.org/{index}"><strong>{word}</strong></a> {rest}'
        )
    picture = '<figure class="wide"><img src="https://example.org/a.jpg" alt=""/></figure>'
    body = picture + "".join(f"\n<p>{paragraph}.</p>" for paragraph in paragraphs)
    return encode_json(replace(article, body=body))


def encode_page(article: Article) -> bytes:
    menu = "".join(f'<li><a href="/section/{n}">Section {n}</a></li>' for n in range(20))
    return (
        f'<!doctype html><html><head><meta charset="utf-8"><title>{escape(article.title)}</title>'
        f'<link rel="canonical" href="https://example.org/{escape(article.id)}">'
        "<style>p { margin: 1em }</style><script>window.visits = [];</script></head>"
        f"<body><nav><ul>{menu}</ul></nav><article>{_format_paragraphs(article)}</article></body></html>"
    ).encode()


def encode_ninjs(article: Article) -> bytes:
    item = {
        "uri": f"urn:example:{article.id}",
        "type": "text",
        "pubstatus": "usable",
        "versioncreated": "2020-01-01T12:00:00Z",
        "headlines": [{"role": "main", "value": article.title}],
        "bodies": [{"contenttype": "text/plain", "value": article.body}],
    }
    return orjson.dumps(item)


def encode_newsml(article: Article) -> bytes:
    return (
        '<?xml version="1.0" encoding="UTF-8"?>'
        '<newsItem xmlns="http://iptc.org/std/nar/2006-10-01/" standard="NewsML-G2" '
        f'standardversion="2.34" guid="urn:example:{escape(article.id)}" version="1">'
        '<itemMeta><itemClass qcode="ninat:text"/><provider literal="example"/>'
        "<versionCreated>2020-01-01T12:00:00Z</versionCreated></itemMeta>"
        f"<contentMeta><headline>{escape(article.title.translate(_CONTROL_TO_SPACE))}</headline></contentMeta>"
        '<contentSet><inlineXML contenttype="application/nitf+xml">'
        '<nitf xmlns="http://iptc.org/std/NITF/2006-10-18/"><body><body.content>'
        f"{_format_paragraphs(article)}</body.content></body></nitf></inlineXML></contentSet></newsItem>"
    ).encode()


def build_workload(
    articles: Sequence[Article], count: int, encode: Callable[[Article], bytes] = encode_json
) -> Workload:
    """Encode `count` messages, cycling through `articles` if there are fewer."""
    values = [encode(article) for article in articles[:count]]
    true_labels = [article.labels for article in articles[:count]]
    return Workload(list(islice(cycle(values), count)), list(islice(cycle(true_labels), count)))


def build_teasers(articles: Sequence[Article]) -> list[Article]:
    """Keep each article's headline and the first 30 words of its body."""
    return [replace(article, body=" ".join(article.body.split()[:30])) for article in articles]


def build_long_articles(articles: Sequence[Article], character_count: int) -> list[Article]:
    """Concatenate articles with the same labels into bodies of length `character_count`."""

    def join_bodies(group: list[Article]) -> Iterator[Article]:
        text = "\n".join(article.body for article in group)
        for index in range(len(text) // character_count):
            yield replace(group[0], body=text[index * character_count :][:character_count])

    groups = groupby(sorted(articles, key=lambda a: a.labels), key=lambda a: a.labels)
    return [article for _, group in groups for article in join_bodies(list(group))]


_CONTROL_TO_SPACE = dict.fromkeys(range(32), " ")
"""XML forbids most control characters."""


def _format_paragraphs(article: Article) -> str:
    sentences = escape(article.body.translate(_CONTROL_TO_SPACE), quote=False).split(". ")
    return "<p>" + ".</p>\n<p>".join(sentences) + "</p>"
