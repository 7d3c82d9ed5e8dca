import re
from collections import Counter
from statistics import mean

import pytest

from newsdesk.articles import files
from newsdesk.articles.messages import Parser, to_article

STORY = "The council approved the new harbour bridge after a long night of argument."
NOTICE = "We and our partners store information on your device to personalise advertising."


def split_words(text):
    return re.findall(r"\w+", text.lower())


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<p>one</p><p>two<br>three</p><ul><li>four<li>five</ul>", "one two three four five"),
        ("<p><span>O</span>ne <a href=a>two</a><a href=b>three</a></p>", "one two three"),
        ("one<script>x()</script>two<style>p{}</style><!-- note --><nav>home</nav>", "one two"),
        ("&lt;p&gt;escaped &amp;amp; twice&lt;/p&gt;", "escaped twice"),
        ("<HTML><BODY>one</BODY></HTML>\ntwo", "one two"),
        ("<html><!-- closed in the old way>one <p>two", "one two"),
        ("<html><frameset><noframes><body><b>one</b></noframes></frameset>", "one"),
        ('<title>T</title><base="x"><h2>one</h2><body>two', "one two"),
        ("<html>" + "<font size=1>one " * 500, "one " * 500),
    ],
    ids=lambda value: value[:30],
)
def test_html_yields_visible_words(html, text):
    assert split_words(to_article(html).body) == text.split()


def test_page_boilerplate_is_removed():
    article = to_article(f"""<!doctype html><title>Bridge approved | The Daily</title>
        <link href="style.css"><header><a href="/">The Daily</a></header>
        <div class="with-sidebar"><main><article><h1>Bridge approved</h1>
          <p>{STORY} <a href="/bridge">More</a><a href="#top"></a></p>
          <div class="share-tools">Share this</div><p hidden>Thanks for subscribing</p></article>
          <div id="comments"><p>{"First! " * 40}</p></div></main></div>
        <div>Weather and crosswords</div><footer>Copyright</footer>""")
    assert (article.title, article.body) == ("Bridge approved", f"{STORY} More")
    assert article.links == ("/bridge",)


@pytest.mark.parametrize(
    "body",
    [
        f"<aside><p>{STORY}</p></aside>" * 4 + "<div class='ad'>Advertisement</div>",
        f"<div class='sidebar-grid'><p>{STORY}</p></div><div class='ad'>Advertisement</div>" * 4,
        f"<div>Sport, weather</div><div>{f'{STORY}<br>' * 4}<p><a href=/b>Read more</a></div>",
        f"<div>{f'<p class=with-image>{STORY}' * 4}</div>"
        f"<ol class=comment-list>{f'<p>{STORY}!' * 9}",
        '<script type="application/ld+json">\n'
        f'{{"articleBody": "{f"{STORY} " * 4}"}}\n</script>Wait',
        f"<div id=app></div><noscript>{f'<p>{STORY}' * 4}</noscript>",
        f"<div role=dialog>{f'<p>{NOTICE}' * 20}</div><div>{f'<p>{STORY}' * 4}</div>",
        f"<div id=cookie-banner>{f'<p>{NOTICE}' * 20}</div><div>{f'<p>{STORY}' * 4}</div>",
        f"<nav>{f'<p>{NOTICE}' * 20}</nav><div>{f'<p>{STORY}' * 4}</div>",
        f"<div>You are using an outdated browser, so please upgrade.</div>{f'<p>{STORY}' * 4}",
        f"<div class='post tag-social-media'>{f'<p>{STORY}' * 4}</div>",
    ],
    ids="aside sidebar breaks comments json-ld noscript dialog consent nav browser tag".split(),  # noqa: SIM905
)
def test_main_text_is_extracted_from_varied_layouts(body, read):
    [article], errors = read(f"<!doctype html><title>T</title>{body}")
    assert (split_words(article.body), errors) == (split_words(STORY) * 4, [])


def test_paragraph_before_an_advertisement_is_kept():
    parts = [f"<div class=grid><div class=text>{f'<p>{STORY}' * n}</div></div>" for n in (1, 9)]
    body = to_article("<html>" + "<div class=ad>Advertisement</div>".join(parts)).body
    assert split_words(body) == split_words(STORY) * 10


def test_page_with_only_a_menu_and_a_notice_yields_its_description():
    article = to_article(f"""<html><meta property="og:description" content="{STORY}">
      <ul><li><a href=/a>World</a><li><a href=/b>Sport</a></ul><div id=app></div>
      <div>Your browser is not supported, so this site may not work properly.</div>""")
    assert article.body == STORY


def test_page_metadata_sets_encoding_language_date_and_url():
    page = """<html lang="de"><meta charset="iso-8859-1"><link rel="canonical" href="https://a.de/1">
      <meta property="article:published_time" content="2024-01-31T09:30:00Z"><p>„Gäste“"""
    for encoding in ("cp1252", "utf-8", "utf-16"):
        article = Parser().parse(page.encode(encoding))
        assert (article.body, article.language) == ("„Gäste“", "de")
        assert (article.date, article.url) == ("2024-01-31T09:30:00Z", "https://a.de/1")


def test_explicit_title_has_precedence_and_only_a_duplicate_heading_is_removed():
    body = "<html><title>Site</title><h1><a href='/t'>T</a></h1><p>text</p>"
    same, other = (to_article({"title": title, "body": body}) for title in "TU")
    assert (same.title, same.body, same.links) == ("T", "text", ("/t",))
    assert (other.title, other.body) == ("U", "T\ntext")


def test_markup_without_text_sets_the_no_text_reason():
    assert to_article('<img src="a.png">').no_text == "the body is markup without text"


def test_real_pages_are_extracted_with_high_recall_and_precision(samples):
    recalls, precisions = [], []
    for page in (samples / "pages").glob("*.html"):
        article = Parser().parse(page.read_bytes())
        extracted = Counter(split_words(article.body))
        expected = Counter(split_words(page.with_suffix(".txt").read_text()))
        recalls.append((extracted & expected).total() / expected.total())
        precisions.append((extracted & expected).total() / extracted.total())
        assert article.title
    assert len(recalls) == 20
    assert mean(recalls) >= 0.99
    assert mean(precisions) >= 0.92


def test_webkb_pages_yield_title_text_and_links(shared):
    pages = list(files.read([shared / "data/webkb/test.jsonl.gz"]))
    assert (pages[1].title, pages[1].links[0]) == (
        "Eric Anderson's Home Page",
        "http://www.cs.washington.edu/",
    )
    assert mean(bool(page.title and page.body) for page in pages) > 0.98
