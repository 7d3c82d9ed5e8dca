"""ninjs, NewsML and NITF."""

import orjson
import pytest

from newsdesk.articles import files
from newsdesk.articles.errors import ArticleError
from newsdesk.articles.messages import Parser, encode_article
from newsdesk.articles.records import Article
from newsdesk.articles.settings import ParserSettings

MEDTOP = "http://cv.iptc.org/newscodes/mediatopic/"
HTML = '<p>The <a href="https://example.org/b">bridge</a> opens.</p><p>At last.</p>'
TEXT = ("Bridge", "The bridge opens.\nAt last.", ("https://example.org/b",))
DATE, EMBARGO = "2024-01-31T09:30:00Z", "2024-02-01T00:00:00Z"


def build_nitf(docdata=""):
    return f"""<nitf xmlns="http://iptc.org/std/NITF/2006-10-18/" xml:lang="en">
      <head><title>slug</title>{docdata}</head><body><body.head><hedline><hl1>Bridge</hl1>
      </hedline><byline>By Ann</byline></body.head>
      <body.content>{HTML}</body.content></body></nitf>"""


def build_newsml_g2(content="", meta="", kind="text", embargo=EMBARGO):
    return f"""<newsItem xmlns="http://iptc.org/std/nar/2006-10-01/" guid="urn:a" version="2">
      <catalog><scheme alias="mt" uri="{MEDTOP}"/></catalog>
      <itemMeta><itemClass qcode="ninat:{kind}"/><versionCreated>{DATE}</versionCreated>
        <embargoed>{embargo}</embargoed><pubStatus qcode="stat:withheld"/></itemMeta>
      <contentMeta><language tag="en"/><headline>Bridge</headline>{meta}</contentMeta>
      <contentSet>{content}</contentSet></newsItem>"""


def parse_message(message, **settings):
    value = message.encode() if isinstance(message, str) else orjson.dumps(message)
    return Parser(ParserSettings(**settings)).parse(value)


BASE = {"uri": "urn:a", "language": "en", "version": "2"}
BEFORE_3 = BASE | {"versioncreated": DATE, "pubstatus": "withheld", "embargoed": EMBARGO}
LISTS = {
    "headlines": [{"role": "sub", "value": "Later"}, {"role": "main", "value": "Bridge"}],
    "bodies": [{"role": "teaser", "value": "A bridge"}, {"value": HTML}],
}


@pytest.mark.parametrize(
    "message",
    [
        BEFORE_3 | {"headline": "Bridge", "body_text": "The bridge opens.", "body_html": HTML},
        BEFORE_3 | LISTS,
        BASE | LISTS | {"versionCreated": DATE, "pubStatus": "withheld", "embargoedUntil": EMBARGO},
        build_newsml_g2(f"<inlineXML>{build_nitf()}</inlineXML>"),
        build_newsml_g2(f"<inlineData><![CDATA[{HTML}]]></inlineData>"),
        build_newsml_g2(
            '<inlineXML><html xmlns="http://www.w3.org/1999/xhtml"><head><title>x</title></head>'
            f"<body><h1>Bridge</h1>{HTML}<script>x()</script></body></html></inlineXML>"
        ),
        f"<newsMessage><itemSet>{build_newsml_g2(kind='picture')}"
        f"{build_newsml_g2(f'<inlineXML>{HTML}</inlineXML>')}</itemSet></newsMessage>",
        build_nitf(
            '<docdata management-status="withheld"><doc-id id-string="urn:a"/><du-key version="2"/>'
            f'<date.issue norm="{DATE}"/><date.release norm="{EMBARGO}"/></docdata>'
        ),
    ],
    ids=["ninjs1", "ninjs2", "ninjs3", "g2-nitf", "g2-data", "g2-xhtml", "g2-message", "nitf"],
)
def test_all_wire_formats_parse_to_the_same_article(message):
    assert parse_message(message) == Article(
        "urn:a", *TEXT, (), "en", DATE, "2", "withheld", EMBARGO
    )


def test_empty_embargo_element_is_an_open_ended_embargo():
    assert parse_message(build_newsml_g2(embargo="")).embargoed is True


def test_picture_uses_its_caption_or_sets_the_no_text_reason():
    picture = {"uri": "u", "type": "picture", "headline": "IMG 17"}
    reason = "the picture item has no caption or body"
    assert (
        parse_message(picture).no_text
        == parse_message(build_newsml_g2(kind="picture")).no_text
        == reason
    )
    captioned = parse_message(picture | {"description_text": "A bridge"})
    assert (captioned.body, captioned.no_text) == ("A bridge", None)
    assert parse_message(picture | {"type": "text"}).no_text is None


@pytest.mark.parametrize("scheme", ["medtop", "medtop:", MEDTOP, "https" + MEDTOP[4:-1]])
def test_only_human_assigned_subjects_in_the_scheme_are_true_labels(scheme):
    subjects = [
        {"uri": f"{MEDTOP}1"},
        {"literal": "medtop:2", "creator": "editor", "confidence": 90},
        {"scheme": MEDTOP, "code": "3"},
        {"uri": f"{MEDTOP}4", "creator": "system"},
        {"uri": f"{MEDTOP}5", "creator": "Acme", "confidence": 80},
        {"uri": "http://example.org/6", "literal": "6"},
    ]
    item = {"uri": "u", "headline": "T", "subject": subjects}
    g2 = build_newsml_g2(
        meta=f"""<subject qcode="medtop:1"/><subject qcode="mt:2" how="howextr:person"/>
        <subject><mainConcept uri="{MEDTOP}3"/></subject><subject qcode="subj:6"/>
        <subject qcode="medtop:4" how="howextr:tool"/>
        <subject qcode="medtop:5" why="why:inferred"/>"""
    )
    for message in (item, g2):
        assert parse_message(message, subject_scheme=scheme).labels == (
            "medtop:1",
            "medtop:2",
            "medtop:3",
        )
        assert parse_message(message).labels == ()


def test_other_subject_schemes_yield_their_codes():
    item = {"uri": "u", "headline": "T", "subjects": [{"uri": "http://example.org/desk/sport"}]}
    assert parse_message(item, subject_scheme="http://example.org/desk").labels == ("sport",)
    story = build_nitf('<tobject><tobject.subject tobject.subject.refnum="15000000"/></tobject>')
    assert parse_message(story, subject_scheme="subj").labels == ("subj:15000000",)


@pytest.mark.parametrize("from_file", [False, True])
def test_external_and_recursive_xml_entities_are_not_expanded(from_file, read, tmp_path):
    (tmp_path / "secret").write_text("SECRET")
    (tmp_path / "secret.dtd").write_text('<!ENTITY e9 "SECRET">')
    nested_entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 20}">' for n in range(9))
    for doctype in (
        f'[<!ENTITY e9 SYSTEM "{(tmp_path / "secret").as_uri()}">]',
        f'SYSTEM "{(tmp_path / "secret.dtd").as_uri()}"',
        f'[<!ENTITY e0 "ha">{nested_entities}]',
    ):
        xml = f"<!DOCTYPE nitf {doctype}><nitf><body><p>a &e9;</p></body></nitf>"
        if from_file:
            articles, [error] = read(xml)
            assert all(article.body == "a" for article in articles)
            assert "invalid XML" in error
        else:
            with pytest.raises(ArticleError, match="invalid XML"):
                parse_message(xml)


def build_newsml_1(
    content, status='<Status FormalName="Withheld"/>', lines="<HeadLine>Bridge</HeadLine>"
):
    return f"""<!DOCTYPE NewsML [<!ENTITY % nitf SYSTEM "nitf.dtd"> %nitf;]><NewsML><NewsItem>
      <Identification><NewsIdentifier><ProviderId>a.org</ProviderId><DateId>20240131</DateId>
      <NewsItemId>W1</NewsItemId><RevisionId>2</RevisionId></NewsIdentifier></Identification>
      <NewsManagement><ThisRevisionCreated>20240131T093000+0100</ThisRevisionCreated>{status}
      </NewsManagement><NewsComponent><NewsLines>{lines}</NewsLines><DescriptiveMetadata>
      <Language FormalName="en"/><SubjectCode><SubjectMatter FormalName="15054000"/></SubjectCode>
      </DescriptiveMetadata>{content}</NewsComponent></NewsItem></NewsML>"""


def build_component(role, data):
    item = f"<ContentItem><DataContent>{data}</DataContent></ContentItem>"
    return f'<NewsComponent><Role FormalName="{role}"/>{item}</NewsComponent>'


@pytest.mark.parametrize(
    "message",
    [
        build_newsml_1(build_component("Main", build_nitf()), lines=""),
        build_newsml_1(
            build_component("Main", HTML) + build_component("Caption", "<p>A photo</p>")
        ),
        build_newsml_1(
            build_component("Title", "Bridge") + build_component("Body", f"<![CDATA[{HTML}]]>"),
            lines="",
        ),
        build_newsml_1(
            f'<NewsComponent EquivalentsList="yes">{build_component("Main", HTML)}'
            f"{build_component('Main', 'Le pont')}</NewsComponent>"
        ),
    ],
    ids=["nitf", "captioned", "by-role", "equivalents"],
)
def test_newsml_1_yields_item_metadata_and_main_text(message, read):
    date, labels = "2024-01-31T09:30:00+01:00", ("subj:15054000",)
    article = Article("urn:newsml:a.org:20240131:W1", *TEXT, labels, "en", date, "2", "withheld")
    assert parse_message(message, subject_scheme="subj") == article
    assert read(message, subject_scheme="subj") == ([article], [])


def test_newsml_1_is_embargoed_until_its_status_changes():
    status = '<Status FormalName="Embargoed"/>'
    change = """<StatusWillChange><FutureStatus FormalName="Usable"/>
      <DateAndTime>20990101T120000Z</DateAndTime></StatusWillChange>"""
    timed, open_ended = (
        parse_message(build_newsml_1("", status + change)),
        parse_message(build_newsml_1("", status)),
    )
    assert (timed.status, timed.embargoed) == (None, "2099-01-01T12:00:00+00:00")
    assert open_ended.embargoed is True


@pytest.mark.parametrize(
    ("issue", "release", "embargo"),
    [
        ("20990101T120000", "20990101T120000", None),
        ("", "20200102", None),
        ("20200101", "YYYYMMDDTHHMMSS", None),
        ("20200101", "20990101T120000Z", "2099-01-01T12:00:00+00:00"),
    ],
)
def test_nitf_release_date_is_an_embargo_only_if_in_the_future(issue, release, embargo):
    dates = f'<date.issue norm="{issue}"/><date.release norm="{release}"/>'
    assert parse_message(build_nitf(f"<docdata>{dates}</docdata>")).embargoed == embargo


@pytest.mark.parametrize(
    "notice",
    [
        {"id": "a", "status": "canceled"},
        {"uri": "a", "pubstatus": "canceled"},
        '<newsItem guid="a"><itemMeta><pubStatus qcode="stat:canceled"/></itemMeta></newsItem>',
        '<nitf><head><docdata management-status="canceled"><doc-id id-string="a"/>'
        "</docdata></head></nitf>",
        build_newsml_1("", '<Status FormalName="Canceled"/>', lines=""),
        "<Story><ID>a</ID><Status>canceled</Status></Story>",
    ],
)
def test_kill_without_text_is_parsed_in_every_format(notice):
    article = parse_message(notice)
    assert (article.status, bool(article.no_text)) == ("canceled", True)
    assert article.id == ("urn:newsml:a.org:20240131:W1" if "<NewsML>" in notice else "a")


@pytest.mark.parametrize("separator", ["", '<?xml version="1.0"?>'])
def test_concatenated_wire_files_are_all_read(separator, read):
    articles, errors = read(f"{separator}{build_nitf()}\n" * 3)
    assert ([article.title for article in articles], errors) == (["Bridge"] * 3, [])


def test_leading_kicker_is_not_used_as_title():
    g2 = build_newsml_g2().replace(
        "<headline>", '<headline role="hl:kicker">Roads</headline><headline>'
    )
    headlines = [{"role": "kicker", "value": "Roads"}, {"role": "web", "value": "Bridge"}]
    assert parse_message(g2).title == parse_message({"headlines": headlines}).title == "Bridge"


def test_custom_xml_is_mapped_by_element_names(read):
    story = f"""<article id="{{}}"><Headline>Bridge</Headline><content>{HTML}</content>
      <categories><category>a</category><category>b</category></categories></article>"""
    articles, errors = read(f"<export>{story.format(1)}{story.format(2)}</export>")
    assert (articles, errors) == ([Article(n, *TEXT, ("a", "b")) for n in "12"], [])


def test_real_ninjs_items_yield_id_headline_and_text(samples):
    paths = list(samples.glob("ninjs/examples/*/*.json"))
    assert len(paths) == 62
    without_text = []
    for path in paths:
        item, [article] = orjson.loads(path.read_bytes()), files.read([path])
        assert (
            Parser().parse(path.read_bytes()) == Parser().parse(encode_article(article)) == article
        )
        assert article.id == item["uri"]
        names = ("headline", "headline_main", "headline_simple", "title")
        headlines = [h["value"] for h in item.get("headlines", [])] + [*map(item.get, names), ""]
        assert article.title.split() == next(h for h in headlines if h is not None).split()
        assert "</" not in article.body
        without_text += [] if article.body else [(path.name, article.no_text)]
    assert without_text == [("008_event.json", "the event item has no caption or body")]


def test_real_newsml_items_yield_text_or_a_no_text_reason(samples):
    articles = {path.name: next(files.read([path])) for path in samples.glob("newsml-g2/*.xml")}
    assert sum(bool(article.no_text) for article in articles.values()) == 3
    story = articles["LISTING_22_Sports_story_in_NewsML-G2NITF.xml"]
    assert story.id == "tag:xmlteam.com,2016:xt.5932656-preview"
    assert story.title.startswith("Preview: Arizona Diamondbacks")
    assert story.body.startswith("(Sports Network) - A pair")
    assert story.body.endswith("his last six starts.")
