import pytest

from newsdesk.articles.errors import ArticleError
from newsdesk.articles.limits import MAX_HTML_TAGS
from newsdesk.articles.markup.fragments import read_fragment


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<P>one</P>\n<p> two<BR/>three </p>", "one\ntwo\nthree"),
        ("<p><b>W</b>ord, w<!-- <p>note</p> -->ord</p>", "Word, word"),
        ('<p title="a > b" data-x=\'>\'>one</p><img alt="two">', "one"),
        ("<p>1 < 2, and 3 <4</p>", "1 < 2, and 3 <4"),
        ("<p>AT&amp;T&#8217;s &copy 2020 &lt;b&gt; &nosuch;</p>", "AT&T’s © 2020 <b> &nosuch;"),
        ("one<script>if (a<b) write('</p><nav>')</SCRIPT>two<style>p>a{}</style>", "one\ntwo"),
        ("one<aside>no<aside>no</aside><h1>no</h1></aside>two", "one\ntwo"),
        ("<select><option>no<option>no</select>one<svg/>two", "one\ntwo"),
        ('<p>one<iframe src="/video" /></p><p>two</p>', "one\ntwo"),
        ("<td>one</td><td>two</td>", "one\ntwo"),
        ("<div><nav>no</div>one<footer>no", "one"),
        ("<p>one</p><a href='cut", "one"),
    ],
)
def test_fragment_yields_visible_text(html, text):
    assert read_fragment(html) == ("", text, ())


def test_links_are_extracted_from_body_text_only():
    html = """<A class=x HREF=/a>a</A> <a href="/b?x=1&amp;copy=2&reg=3">b</a> <a name=top></a>
        <a href="#top">c</a> <a data-href="/no">d</a> <nav><a href="/menu">e</a></nav>"""
    assert read_fragment(html)[2] == ("/a", "/b?x=1&copy=2&reg=3")


@pytest.mark.parametrize(
    ("title", "expected"),
    [("", ("A b", "text")), ("A b", ("A b", "text")), ("Other", ("Other", "A b\ntext"))],
)
@pytest.mark.parametrize("html", ["<h1>A <i>b</i></h1>text", "<H1>A b<p>text"])
def test_headline_is_not_duplicated_in_the_body(html, title, expected):
    assert read_fragment(html, title)[:2] == expected


@pytest.mark.parametrize("markup", ["<a ", "<a x='", "<!--", "<script>", "</b><nav>", "<nav></b>"])
def test_unclosed_markup_is_parsed_in_linear_time(markup):
    assert read_fragment("<p>one</p>" + markup * 45_000)[1] == "one"


def test_too_many_tags_are_rejected():
    with pytest.raises(ArticleError, match="more than 100,000 tags"):
        read_fragment("<p>a" * (MAX_HTML_TAGS + 1))
