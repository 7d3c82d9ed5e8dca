"""Markdown posts, WARC archives, sitemaps and OPML."""

import gzip

import pytest

from newsdesk.articles import files

POST = "# Rovers\n\n{{< figure src=a.jpg >}}A *late* [header](https://a.org/1) won.\n"


@pytest.mark.parametrize(
    "front_matter",
    [
        "---\ntitle: Rovers\ncategories: [sport]\ndraft: true\ndate: 2024-01-31\n---\n",
        "\ufeff---\r\n# A note\r\ntitle: Rovers\r\ncategory: sport\r\ndraft: yes\r\n"
        "date: '2024-01-31'\r\n---\r\n",
        "---\rtitle: Rovers\rcategory: sport\rdraft: true\rdate: 2024-01-31\r---\r",
        '+++\ntitle = "Rovers"\ndraft = true\ndate = 2024-01-31\n'
        '[taxonomies]\ncategories = ["sport"]\n+++\n',
        '{\n"title": "Rovers", "section": "sport", "draft": true, "date": "2024-01-31"\n}\n',
    ],
    ids=["yaml", "windows", "old mac", "toml", "json"],
)
def test_front_matter_gives_fields_and_markdown_gives_the_body(front_matter, read):
    [article], errors = read(front_matter + POST, "a.md")
    assert (article.title, article.body, errors) == ("Rovers", "A late header won.", [])
    assert (article.labels, article.status, article.date) == (("sport",), "draft", "2024-01-31")
    assert article.links == ("https://a.org/1",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\ntitle: a: b\n---\nText", "mapping values are not allowed"),
        ("---\ndraft: true\nText", "it has no closing ---"),
        ("---\na: &x [1]\nb: *x\n---\nText", "YAML aliases are not supported"),
    ],
)
def test_invalid_front_matter_is_reported(text, cause, read):
    articles, [error] = read(text, "a.md")
    assert not articles
    assert f"invalid front matter: {cause}" in error


@pytest.mark.parametrize("text", ["---\nA rule above.\n---\nText", "---\nNote: a: b\nText"])
def test_plain_text_may_start_with_a_rule(text, read):
    assert [article.body for article in read(text, "a.txt")[0]] == [text]


def test_site_directories_set_drafts_and_are_not_labels(tmp_path):
    for name, front_matter in {
        "_drafts/a.md": "title: A",
        "_posts/b.md": "categories: sport golf",
        "content/travel/a-week-in-rome/index.md": "title: 1984",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"---\n{front_matter}\n---\nText")
    assert [(article.status, article.labels) for article in files.read([tmp_path])] == [
        ("draft", ()),
        (None, ("sport", "golf")),
        (None, ("travel",)),
    ]


def build_record(url, body, status=200, headers="Content-Type: text/html", kind="response"):
    block = f"HTTP/1.1 {status} X\r\n{headers}\r\n\r\n".encode() + body
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\n"
    return f"{head}Content-Length: {len(block)}\r\n\r\n".encode() + block + b"\r\n\r\n"


PAGE = "<html><title>Мир</title><p>Text</p>"
RECORDS = [
    build_record(
        "https://a.org/1", PAGE.encode("koi8-r"), 200, "Content-Type: text/html;charset=koi8-r"
    ),
    build_record("https://a.org/1", b"", kind="request"),
    build_record("https://a.org/missing", PAGE.encode(), 404),
    build_record("https://a.org/a.png", b"\x89PNG", headers="Content-Type: image/png"),
    build_record("https://a.org/2", gzip.compress(PAGE.encode()), headers="Content-Encoding: gzip"),
]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_warc_yields_each_successful_page(compress, read):
    articles, errors = read(b"".join(map(compress, RECORDS)))
    assert not errors
    assert [(article.id, article.url, article.title, article.body) for article in articles] == [
        (url, url, "Мир", "Text") for url in ("https://a.org/1", "https://a.org/2")
    ]


def test_truncated_warc_is_reported(read):
    articles, [error] = read(b"".join(RECORDS)[:-20])
    assert len(articles) == 1
    assert "ends inside a record" in error


def test_news_sitemap_gives_url_language_and_date(read):
    [article], _ = read("""<urlset xmlns="s" xmlns:n="n"><url><loc>https://a.org/1</loc><n:news>
      <n:publication><n:name>Site</n:name><n:language>de</n:language></n:publication>
      <n:publication_date>2024-01-31</n:publication_date><n:title>Tor</n:title></n:news></url>
      </urlset>""")
    assert (article.id, article.url) == ("https://a.org/1",) * 2
    assert (article.title, article.language, article.date) == ("Tor", "de", "2024-01-31")


@pytest.mark.parametrize(
    ("xml", "name"),
    [
        ('<opml><head><title>Feeds</title></head><body><outline text="A"/></body></opml>', "OPML"),
        ("<urlset><url><loc>https://a.org</loc></url></urlset>", "a sitemap without news"),
        ("<sitemapindex><sitemap/></sitemapindex>", "a sitemap index"),
    ],
)
def test_list_of_urls_is_rejected_by_name(xml, name, read):
    articles, [error] = read(xml)
    assert not articles
    assert f"this is {name}" in error
