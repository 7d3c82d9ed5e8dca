"""A parser with cached shape decoders returns the same results as a new parser."""

import copy
import random

import orjson
import pytest

from newsdesk.articles import messages
from newsdesk.articles.errors import ArticleError
from newsdesk.articles.messages import Parser
from newsdesk.articles.settings import ParserSettings
from tests.articles.test_listings import SYSTEMS

CMS = {"id": 7, "headline": "T", "body": "B", "summary": "S", "author": {"name": "Ann"}}
CMS |= {"status": "published", "draft": False, "embargo": None, "categories": [{"name": "a"}]}
WORDPRESS = {"id": 7, "date": "2024-01-31T09:30:00", "link": "https://a.org/7", "meta": []}
WORDPRESS |= {"title": {"rendered": "T"}, "content": {"rendered": "<p>B</p>", "protected": False}}
WORDPRESS |= {"excerpt": {"rendered": "E"}, "status": "publish", "categories": [3, 5]}
NINJS = {"uri": "u", "type": "text", "pubstatus": "usable", "descriptions": [{"value": "D"}]}
NINJS |= {"headlines": [{"role": "main", "value": "T"}], "bodies": [{"value": "B"}]}
STREAMS = {
    "cms": CMS,
    "wordpress": WORDPRESS,
    "ninjs": NINJS,
    "debezium": {"schema": {}, "payload": {"before": None, "after": CMS, "op": "u"}},
    "ans": SYSTEMS["ans"][0]("1"),
    "list of one": {"articles": [CMS]},
    "mapped": {"id": "1", "doc": {"matter": "B"}},
}
VALUES = [None, "", " ", "x", "d", "kicker", "draft", 0, 1, 2**63, 1.5, True, [], {}, ["a"], [0, 1]]
VALUES += [[{"title": "U", "id": 1}], {"name": "n"}, "2099-01-01", "x" * 2001]


def try_parse(parser, message):
    try:
        return parser.parse(orjson.dumps(message))
    except ArticleError as error:
        return type(error)


def create_parser(stream):
    return Parser(ParserSettings(("body=doc.matter",) if stream == "mapped" else ()))


def create_warm_parser(stream):
    parser = create_parser(stream)
    for _ in range(2):
        parser.parse(orjson.dumps(STREAMS[stream]))
    return parser


@pytest.mark.parametrize("stream", STREAMS)
def test_cached_shape_bypasses_generic_json_parsing(stream, monkeypatch):
    other = orjson.dumps(STREAMS[stream]).replace(b'"B"', b'"C"').replace(b'"T"', b'"U"')
    other = other.replace(b"Ann", b"Bo").replace(b":7", b":8").replace(b"3,5", b"9")
    parser, article = create_warm_parser(stream), create_parser(stream).parse(other)
    monkeypatch.setattr(messages, "load_json", None)
    assert parser.parse(other) == article


def iter_container_keys(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_container_keys(value[key])


@pytest.mark.parametrize("stream", STREAMS)
def test_cached_shape_matches_generic_parsing_on_mutated_messages(stream):
    rng, initial_parser, parser = (
        random.Random(1),
        create_warm_parser(stream),
        create_warm_parser(stream),
    )
    for _ in range(600):
        message = copy.deepcopy(STREAMS[stream])
        container, key = rng.choice(list(iter_container_keys(message)))
        match rng.randrange(8):
            case 0:
                del container[key]
            case 1 if isinstance(container, list):
                container.append(container[key])
            case 1:
                container[rng.choice(["embargo_until", "text", "__deleted"])] = "true"
            case _:
                container[key] = rng.choice(VALUES)
        for warm_parser in (parser, copy.copy(initial_parser)):
            assert try_parse(warm_parser, message) == try_parse(create_parser(stream), message), (
                message
            )
