"""Headline search, and the display of a story's text."""

import textwrap

import pytest

from newsdesk.monitor.store.review import indexing
from newsdesk.monitor.web import headlines
from newsdesk.monitor.web.page import update_index

TITLES = {
    "rain": "Chuva em São Paulo",
    "goal": "Paulo scores for Sao Bento [1]^*",
    "spy": "Agent’s “big deal” in the U.S.",
    "tokyo": "東京都で地震",
    "hindi": "दिल्ली में बारिश",
    "road": "Straße gesperrt",
}


@pytest.fixture
def search(store):
    def search_ids(text):
        while update_index(store.database):
            pass
        return [story["id"] for story in store.call(headlines.search_stories, text)]

    store.call(indexing.create_tables)
    return search_ids


def test_search_matches_an_id_words_prefixes_and_phrases(store, search):
    store.ingest(*(store.make_label(story, title=title) for story, title in TITLES.items()))
    store.add_label("hidden", title="São Paulo, withheld", status="withheld")
    store.add_label("replayed", title="São Paulo", replay=True)
    expected = {
        "rain": ["rain"],
        "SAO paulo": ["goal", "rain"],
        '"sao paulo"': ["rain"],
        "paul scor": ["goal"],
        "agent's us": ["spy"],
        "'big deal'": ["spy"],
        '"big': ["spy"],
        "地震": ["tokyo"],
        "震地": [],
        "बारिश": ["hindi"],
        "strasse": ["road"],
        "[1]^*": ["goal"],
        "paulo NOT title:\0(": [],
        "＂*": [],
        " ": [],
    }
    assert {text: search(text) for text in expected} == expected


def test_search_finds_only_the_current_headline(store, search):
    store.add_label("a", title="Minister resigns")
    assert search("resigns") == ["a"]
    store.add_label("a", title="Minister stays")
    assert (search("resigns"), search("minister")) == ([], ["a"])


def test_deleted_headline_is_erased_from_the_files_even_while_ingestion_lags(store, search):
    def is_on_disk():
        store.database.truncate_wal()
        paths = store.settings.db.parent.glob("monitor.db*")
        return any(b"uetzalcoatl" in path.read_bytes() for path in paths)

    store.add_label("a", title="Quetzalcoatl returns")
    store.ingest(*(store.make_label(f"s{index}") for index in range(1_500)))
    assert search("quetzalcoatl") == ["a"]
    store.delete_story("a")
    assert is_on_disk()
    update_index(store.database, is_lagging=True)
    assert store.database.has_erased_text
    assert not is_on_disk()


def test_split_paragraphs_joins_hard_wrapped_lines():
    first = (
        "The council met on Monday to talk about the bridge, which has been shut since May, " * 3
    )
    second = "Work is to start in the autumn and to last for two years, the mayor said at the end."
    paragraphs = [first.strip(" ,") + ".", second]
    for separator in ("\n\n", "\n", "\r\n    "):
        wrapped = separator.join(textwrap.fill(paragraph, 68) for paragraph in paragraphs)
        assert headlines.split_paragraphs(wrapped) == paragraphs
    assert headlines.split_paragraphs("A bridge that is\nshut since May") == [
        "A bridge that is shut since May"
    ]
    assert headlines.split_paragraphs(f"{second}\n{second}\nEnds") == [second, second, "Ends"]
