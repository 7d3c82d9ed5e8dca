"""Responses of news APIs and exports of CMSs. The inputs are model-written."""

import json

import pytest

from newsdesk.articles.file_formats import FileReader
from newsdesk.articles.settings import ParserSettings

IMAGE = {"title": "A photo", "description": "By Ann", "url": "https://a.org/photo"}
# For each system: a function that builds one story, and one that wraps a list of stories.
SYSTEMS = {
    "guardian": (
        lambda n: (
            {"id": n, "webTitle": "T", "sectionName": "s", "tags": [{"webTitle": "Tag"}]}
            | {"fields": {"trailText": "Teaser", "body": "<p>B</p>"}}
        ),
        lambda items: {"response": {"status": "ok", "total": 2, "results": items}},
    ),
    "nyt": (
        lambda n: (
            {"_id": n, "uri": "nyt://a", "headline": {"main": "T", "kicker": "K"}}
            | {"abstract": "B", "snippet": "S", "section_name": "s", "multimedia": [IMAGE]}
        ),
        lambda items: {"status": "OK", "copyright": "c", "response": {"docs": items, "meta": {}}},
    ),
    "ap": (
        lambda n: (
            {"meta": {}, "label": "s"}
            | {
                "item": {
                    "uri": n,
                    "type": "text",
                    "title": "slug",
                    "headline": "T",
                    "body_text": "B",
                }
            }
        ),
        lambda items: {"id": "request", "data": {"query": "q", "items": items}},
    ),
    "ans": (
        lambda n: (
            {"_id": n, "headlines": {"basic": "T"}, "description": {"basic": "D"}}
            | {"label": {"basic": {"text": "New"}}, "revision": {"published": True}}
            | {
                "content_elements": [
                    {"type": "image"} | IMAGE,
                    {"type": "list", "items": [{"content": "B"}]},
                ]
            }
            | {"taxonomy": {"sections": [{"name": "all"}], "primary_section": {"name": "s"}}}
        ),
        lambda items: {"type": "results", "content_elements": items},
    ),
    "ghost": (
        lambda n: {"id": n, "title": "T", "html": "<p>B</p>", "primary_tag": {"name": "s"}},
        lambda items: {
            "db": [{"meta": {}, "data": {"roles": [{"description": "R"}], "posts": items}}]
        },
    ),
    "elasticsearch": (
        lambda n: {"_index": "i", "_id": n, "_source": {"title": "T", "text": "B", "section": "s"}},
        lambda items: {"took": 1, "hits": {"total": {"value": 2}, "hits": items}},
    ),
    "json:api": (
        lambda n: {"id": n, "attributes": {"title": "T", "body": {"value": "B"}, "topic": "s"}},
        lambda items: {"included": [IMAGE], "data": items},
    ),
    "graphql": (
        lambda n: {"node": {"id": n, "title": "T", "content": "B", "category": {"title": "s"}}},
        lambda items: {"data": {"allNews": {"edges": items}}},
    ),
    "described list": (
        lambda n: {"id": n, "title": "T", "summary": "B", "label": "s", "images": [IMAGE]},
        lambda items: {"title": "News", "description": "Our latest", "items": items},
    ),
    "by section": (
        lambda n: {"id": n, "title": "T", "body": "B", "label": "s"},
        lambda items: {"desks": [{"articles": items[:1]}, {"articles": items[1:]}]},
    ),
}


def summarise_articles(articles):
    return [(a.id, a.title, a.body, a.labels, a.status) for a in articles]


def build_expected(ids):
    return [(n, "T", "B", ("s",), None) for n in ids]


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("ids", ["1", "12"])
def test_records_and_fields_are_detected_without_options(system, ids, read):
    build_story, wrap_stories = SYSTEMS[system]
    stories = list(map(build_story, ids))
    for document in (wrap_stories(stories), stories):
        articles, errors = read(json.dumps(document, indent=1))
        assert (summarise_articles(articles), errors) == (build_expected(ids), [])


@pytest.mark.parametrize("system", ["guardian", "ghost", "by section"])
def test_long_list_is_streamed(system):
    build_story, wrap_stories = SYSTEMS[system]
    ids = list(map(str, range(400)))
    data = json.dumps(
        wrap_stories([build_story(n) | {"padding": "x" * 10_000} for n in ids])
    ).encode()
    chunks = iter([data[start : start + 2**18] for start in range(0, len(data), 2**18)])
    results = FileReader(ParserSettings(), "-").read(chunks)
    first = next(results)
    assert chunks.__length_hint__() > 8
    positions, entries = zip(first, *results, strict=True)
    assert summarise_articles(entry.article for entry in entries) == build_expected(ids)
    assert positions[-1] == "1, item 400"


def test_pandas_json_orientations_yield_rows(read):
    rows = {"0": {"title": "A", "body": "a"}, "1": {"title": "B", "body": "b"}}
    columns = {name: {n: row[name] for n, row in rows.items()} for name in ("title", "body")}
    lists = {"title": ["A", "B"], "body": ["a", "b"]}
    split = {"columns": ["title", "body"], "data": [["A", "a"], ["B", "b"]]}
    for table in (rows, columns, lists, split):
        assert [(a.title, a.body) for a in read(json.dumps(table))[0]] == [("A", "a"), ("B", "b")]


@pytest.mark.parametrize(
    "settings",
    [
        {"field": ("body=db.nieuws.tekst",)},
        {"field": ("body=tekst",)},
        {"field": ("body=tekst",), "records": "db.nieuws"},
    ],
)
def test_field_option_does_not_merge_stories_in_a_list(settings, read):
    document = {"db": [{"nieuws": [{"id": n, "tekst": f"B{n}"} for n in "12"]}]}
    articles, errors = read(json.dumps(document), **settings)
    assert ([(a.id, a.body) for a in articles], errors) == ([("1", "B1"), ("2", "B2")], [])


def test_field_option_joins_paragraphs_of_one_story(read):
    story = {"title": "T", "delen": [{"id": n, "tekst": n} for n in "ab"]}
    assert [a.body for a in read(json.dumps(story), field=("body=delen.tekst",))[0]] == ["a\nb"]


def test_two_candidate_lists_require_the_records_option(read):
    document = json.dumps({"train": [{"text": "a"}, {"text": "b"}], "test": [{"text": "c"}]})
    assert "both train and test list articles: choose with --records" in read(document)[1][0]
    assert [article.body for article in read(document, records="train")[0]] == ["a", "b"]
