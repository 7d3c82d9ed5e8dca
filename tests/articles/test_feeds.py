"""RSS, Atom, JSON Feed and WordPress's export."""

import orjson
import pytest

from newsdesk.articles import files
from newsdesk.articles.errors import ArticleError, IncompleteFileError
from newsdesk.articles.records import Article
from newsdesk.articles.settings import ParserSettings
from tests.articles.test_wires import HTML, MEDTOP, TEXT

RSS = f"""\n<?xml version="1.0"?><rss xmlns:c="http://purl.org/rss/1.0/modules/content/"
  xmlns:media="http://search.yahoo.com/mrss/"><channel><title>Site</title><language>en</language>
  <item><media:title>A photo</media:title><title>Bridge</title><link>urn:a</link>
  <description>Short</description><c:encoded><![CDATA[{HTML}]]></c:encoded>
  <category domain="{MEDTOP}">1</category><category>local</category>
  <pubDate>Wed, 31 Jan 2024 09:30:00 GMT</pubDate></item></channel></rss>"""
ATOM = f"""<feed xmlns="http://www.w3.org/2005/Atom" xml:lang="en"><entry><id>urn:a</id>
  <title type="html">&lt;b&gt;Bridge&lt;/b&gt;</title><updated>2024-01-31T09:30:00+00:00</updated>
  <category scheme="{MEDTOP}" term="1"/><category term="local"/>
  <content type="xhtml"><x:div xmlns:x="http://www.w3.org/1999/xhtml">{HTML}</x:div></content>
  </entry></feed>"""
ITEM = {"id": "urn:a", "title": "Bridge", "content_html": HTML, "tags": ["medtop:1", "local"]}
JSON_FEED = orjson.dumps(
    {"version": "https://jsonfeed.org/version/1.1", "description": "A site", "language": "en"}
    | {"items": [ITEM | {"date_published": "2024-01-31T09:30:00+00:00"}]}
).decode()


@pytest.mark.parametrize("feed", [RSS, ATOM, JSON_FEED], ids=["rss", "atom", "json"])
def test_all_feed_formats_parse_to_the_same_article(feed, read):
    article = Article("urn:a", *TEXT, (), "en", "2024-01-31T09:30:00+00:00")
    assert read(feed) == ([article], [])
    assert list(files.read_feed(feed.encode(), "url")) == [article]
    assert read(feed, subject_scheme="medtop")[0][0].labels == ("medtop:1",)


def test_field_option_maps_categories_to_labels(read):
    assert read(RSS, field=("label=category",))[0][0].labels == ("1", "local")


def test_html_entities_and_bare_ampersands_are_accepted(read):
    [article], _ = read(RSS.replace("<title>Bridge", "<title>Caf&eacute; & R&D"))
    assert article.title == "Café & R&D"


def test_malformed_feed_yields_complete_items_and_reports_the_line(read):
    articles, [error] = read("<rss><channel><item><title>A</title></item>\n<item></channel></rss>")
    assert [article.title for article in articles] == ["A"]
    assert "invalid XML" in error
    assert "line 2" in error


def test_xml_is_decoded_with_its_declared_encoding(read):
    feed = '<?xml version="1.0" encoding="{}"?><rss><item><title>Café</title></item></rss>'
    assert read(feed.format("latin1").encode("latin1"))[0][0].title == "Café"
    assert read(feed.format("utf-16").encode("utf-16"), encoding="utf-16")[0][0].title == "Café"


@pytest.mark.parametrize("page", [b"<html><p>Not found</p></html>", b'{"error": 1}', b"busy", b""])
def test_error_page_is_rejected(page):
    with pytest.raises(ArticleError, match="url: not an RSS"):
        files.read_feed(page, "url")


def test_real_feed_items_have_an_id_and_text_or_a_no_text_reason(samples):
    feeds = {path.name: list(files.read([path])) for path in samples.glob("feeds/*.*")}
    assert (len(feeds), sum(map(len, feeds.values()))) == (19, 437)
    for name, articles in feeds.items():
        assert all(article.id and "<p>" not in article.body for article in articles), name
        assert all(bool(article.no_text) == (name == "authors.json") for article in articles), name


def build_rss(*items, attributes=""):
    return (
        f"<rss {attributes}><channel>\n"
        + "".join(f"<item>{i}</item>\n" for i in items)
        + "</channel></rss>"
    )


@pytest.mark.parametrize(
    ("markup", "body"),
    [
        (b"<description>a\x0bb&#11;c&#146;s</description>", "a b c’s"),
        (b"<description>1 < 2<br>3</description>", "1 < 2\n3"),
        (b"<img><url>1.jpg</url></img><description>a</description>", "a"),
        (b"<description><![CDATA[?a=1&b=2]]></description>", "?a=1&b=2"),
        (b"<media:title>Photo</media:title><description>a</description>", "a"),
        (
            b"<x:description xmlns:x='x'>Photo by Ann</x:description><description>a</description>",
            "a",
        ),
        (b"<x:text xmlns:x='x'>Photo</x:text><description>The story</description>", "The story"),
        (
            b"<x:full-text xmlns:x='x'>The story</x:full-text><description>a</description>",
            "The story",
        ),
    ],
)
def test_nonconforming_item_is_parsed_leniently(markup, body, read):
    feed = build_rss("<title>A</title>@", "<title>B</title>").encode().replace(b"@", markup)
    articles, errors = read(feed)
    assert ([(a.title, a.body) for a in articles], errors) == ([("A", body), ("B", "")], [])


@pytest.mark.parametrize("declaration", ["", '<?xml version="1.0" encoding="UTF-8"?>'])
def test_item_in_an_undeclared_encoding_requires_the_encoding_option(declaration, read):
    titles = ["A", "Ação é já", "C"]
    feed = declaration + build_rss(*(f"<title>{title}</title>" for title in titles))
    articles, [error] = read(feed.encode("cp1252"))
    assert [article.title for article in articles] == ["A", "C"]
    assert error.startswith(":3: the text is not UTF-8")
    assert "--encoding" in error
    articles, errors = read(feed.encode("cp1252"), encoding="cp1252")
    assert ([article.title for article in articles], errors) == (titles, [])


def test_encoding_option_utf8_overrides_a_wrong_http_charset():
    feed, settings = build_rss("<title>Ação</title>").encode(), ParserSettings(encoding="utf-8")
    [article] = files.read_feed(feed, "url", settings, charset="iso-8859-1")
    assert article.title == "Ação"


def test_content_that_is_only_an_image_falls_back_to_the_description(read):
    [article], _ = read(RSS.replace(HTML, '<p><img src="a.jpg"/>&nbsp;</p>'))
    assert article.body == "Short"


def test_unrepairable_item_does_not_affect_other_items(read):
    articles, [error] = read(
        build_rss("<title>A</title>", "<title><b>B</title>", "<title>C</title>")
    )
    assert [article.title for article in articles] == ["A", "C"]
    assert error.startswith(":3: ")


@pytest.mark.parametrize("end", ["", "<item><title>B", "<item><title>B</tit"])
def test_truncated_feed_is_reported_as_incomplete(end, tmp_path):
    (tmp_path / "a").write_text(f"<rss><channel><item><title>A</title><x:y/></item>{end}")
    errors = []
    assert [a.title for a in files.read([tmp_path / "a"], on_error=errors.append)] == ["A"]
    assert isinstance(errors[-1], IncompleteFileError)


def test_content_after_a_feed_is_not_an_error(read):
    articles, errors = read(
        f"{build_rss('<title>A</title>')}{RSS.replace('c:enc', 'enc')}<b>cached</b>"
    )
    assert ([article.title for article in articles], errors) == (["A", "Bridge"], [])


def test_duplicate_guids_in_a_file_fall_back_to_links(read):
    feed = build_rss(*(f"<guid>0</guid><title>{n}</title><link>http://a/{n}</link>" for n in "abb"))
    assert [article.id for article in read(feed)[0]] == ["0", "http://a/b", "http://a/b"]
    assert [(a.id, a.url) for a in files.read_feed(feed.encode(), "url")][1] == ("0", "http://a/b")


def test_atom_type_attribute_determines_text_parsing(read):
    [article], _ = (
        read("""<feed xmlns="http://www.w3.org/2005/Atom" xml:base="https://a.org/"><entry>
      <title>On &lt;div&gt; &amp; CSS</title><link href="1"/><summary>Words</summary>
      <content type="image/png">iVBOR</content>
      <a:control xmlns:a="a"><a:draft>yes</a:draft></a:control>
      </entry></feed>""")
    )
    assert (article.title, article.body) == ("On <div> & CSS", "Words")
    assert (article.url, article.status) == ("https://a.org/1", "draft")


@pytest.mark.parametrize(
    ("declared", "charset", "actual", "title"),
    [
        ("iso-8859-1", None, "cp1252", "“Café”"),
        ("gb2312", None, "gbk", "朱镕基"),
        ("utf-16", None, "utf-16", "Café"),
        ("utf-8", "koi8-r", "koi8-r", "Мир"),
        ("iso-8859-1", "utf-8", "utf-8", "Café"),
        ("iso-8859-1", "iso-8859-1", "utf-8-sig", "Café"),
    ],
)
def test_encoding_precedence_is_bom_then_http_charset_then_xml_declaration(
    declared, charset, actual, title
):
    feed = f'<?xml version="1.0" encoding="{declared}"?>{build_rss(f"<title>{title}</title>")}'
    [article] = files.read_feed(feed.encode(actual), "url", charset=charset)
    assert article.title == title


def test_json_feed_is_utf8_regardless_of_http_charset():
    [article] = files.read_feed(
        JSON_FEED.replace("Bridge", "Café").encode(), "url", charset="latin1"
    )
    assert article.title == "Café"


def test_wordpress_export_yields_posts_with_categories(read):
    def build_item(post_type, status="publish", extra_elements=""):
        return (
            f"<title>{post_type}</title><guid>{post_type}{status}</guid><wp:post_type>{post_type}</wp:post_type>"
            f'<wp:status>{status}</wp:status><c:encoded>[gallery ids="1"]Text [sic]</c:encoded>'
            + extra_elements
        )

    terms = '<category domain="post_tag">cup</category><category domain="category">Sport</category>'
    uncategorized = '<category domain="category" nicename="uncategorized">Allgemein</category>'
    skipped_items = [
        build_item("attachment"),
        build_item("nav_menu_item"),
        build_item("page"),
        build_item("post", "trash"),
    ]
    export = build_rss(
        build_item("post", extra_elements=terms),
        *skipped_items,
        build_item("news", "draft", uncategorized),
        attributes='xmlns:wp="w" xmlns:c="c"',
    )
    assert [(a.title, a.body.strip(), a.labels, a.status) for a in read(export)[0]] == [
        ("post", "Text [sic]", ("Sport",), "publish"),
        ("news", "Text [sic]", (), "draft"),
    ]
