import pytest

from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.errors import TrainingError
from newsdesk.models.labels.hierarchy import from_paths, from_taxonomy
from newsdesk.models.labels.taxonomy_file import read_taxonomy


@pytest.fixture
def parse_taxonomy(tmp_path):
    def parse_taxonomy(text, language=None):
        (tmp_path / "taxonomy").write_text(text)
        return read_taxonomy(tmp_path / "taxonomy", language)

    return parse_taxonomy


def get_lineages(taxonomy, depth=None):
    return from_taxonomy([], taxonomy, depth, include_unused=True).lineages


@pytest.mark.parametrize(
    "text",
    [
        "1 10 100\n1 10 101\n2 20\n3 30\n",
        "1/10/100\r\n1/10/101\r\n\r\n2/20\r\n",
        "1 > 10 > 100\n1 > 10 > 101\n2 > 20",
        "1,10,100\n,,101\n2,20,\n,,\n",
        "1\n  10\n    100\n    101\n2\n  20\n",
        "1\n\t10\n\t\t100\n\t\t101\n2\n\t20\n",
        "Level 1,Level 2,Level 3\n1,10,100\n1,10,101\n2,20,\n",
        "path,definition\n1/10/100,a\n1/10/101,b\n2/20,c\n",
        "code\tparent\tname\n100\t10\t\n101\t10\t\n10\t1\t\n20\t2\t\n",
        "\ufeffOur topics\n\nParent;Code\n;1\n1;10\n10;100\n10;101\n2;20\n;\n",
    ],
)
def test_a_taxonomy_is_read_as_paths_an_outline_or_a_table(text, parse_taxonomy):
    assert from_taxonomy(["100", "1/10/101", "20", "10"], parse_taxonomy(text)).lineages == [
        ["1", "10"],
        ["1", "10", "100"],
        ["1", "10", "101"],
        ["2", "20"],
    ]


@pytest.mark.parametrize("header", ["", "Section\n", "# Our sections\n"])
def test_plain_list_preserves_spaces_commas_and_slashes_in_names(header, parse_taxonomy):
    names = ["Crime, law and justice", "Sci/Tech", "War, peace", "World News, Asia"]
    assert get_lineages(parse_taxonomy(header + "\n".join(names))) == [[name] for name in names]


def test_name_under_two_parents_makes_labels_full_paths(parse_taxonomy):
    labels = {"sport/local": 1, "business/local": 1}
    taxonomy = parse_taxonomy("sport/local\nbusiness/local\nsport/golf")
    assert from_taxonomy(labels, taxonomy).lineages == from_paths(labels).lineages
    assert from_taxonomy(["Golf"], taxonomy).labels == ["sport/golf"]


def test_a_uri_is_one_level(parse_taxonomy):
    one, two = "http://vocab.example/onto/p1", "http://vocab.example/onto/p2"
    assert from_paths({one: 1, two: 1}).lineages == [[one], [two]]
    assert get_lineages(parse_taxonomy(f"{one}\n{two}")) == [[one], [two]]
    assert get_lineages(parse_taxonomy(f"uri,parent\n{two},{one}")) == [[one, two]]


TABLE = """code,parent,name (en),name (pt-BR),definition,keywords,retired
s,,sport,esporte,Games,,
g,s,golf,,,"club, green",
c,s,croquet,,,,2020-01-01
w,,weather,tempo,,,no
"""


def test_names_use_the_requested_language_and_english_labels_resolve(parse_taxonomy):
    taxonomy = parse_taxonomy(TABLE, "pt")
    hierarchy = from_taxonomy(["golf", "Weather"], taxonomy)
    assert hierarchy.names == {"g": "golf", "s": "esporte", "w": "tempo"}
    assert (taxonomy.topics["s"].definition, taxonomy.topics["g"].keywords) == (
        "Games",
        "club, green",
    )


def test_retired_topics_and_topics_below_depth_map_to_their_ancestor(parse_taxonomy):
    assert get_lineages(parse_taxonomy(TABLE)) == [["s", "g"], ["w"]]
    assert from_taxonomy(
        ["croquet", "golf"], parse_taxonomy(TABLE), include_unused=True
    ).labels == ["s", "g", "w"]
    assert from_taxonomy(["sport"], parse_taxonomy(TABLE), include_unused=True).labels == ["s", "w"]
    top = from_taxonomy(["golf", "w"], parse_taxonomy(TABLE), depth=1)
    assert (top.labels, top.resolve_label("Golf")) == (["s", "w"], "s")
    top = from_paths({"a/b/c": 1, "A/d": 1, "a": 1, "e": 1}, depth=1)
    assert (top.labels, top.resolve_label("a/b/c")) == (["a", "e"], "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,parent\nx,a\nx,b\n", "taxonomy:3: 'x' has two parents: 'a' and 'b'"),
        ("code,parent\nx,y\ny,z\nz,x\n", "has a cycle"),
        ("code,parent\nx,x\n", "has a cycle"),
        ("code,parent\n,x\n", "taxonomy:2: the row has no code or name"),
        (",y\na,x\n", "taxonomy:1: the first level is empty"),
        ("\n", "is empty"),
        ("a/x\n", "lacks 1 of the corpus's labels, such as 'y'"),
    ],
)
def test_invalid_taxonomy_error_states_the_cause(text, message, parse_taxonomy):
    with pytest.raises(TrainingError, match=message):
        from_taxonomy(["x", "y"], parse_taxonomy(text))


def test_model_stores_parents_and_names_of_used_media_topics_only(shared):
    labels = "medtop:20000002", "MEDTOP:15000000", "Weather"
    articles = [Article(body=f"x{n} y{n} z{n}", labels=(labels[n],)) for n in [0, 1, 2] * 3]
    model = train(articles, taxonomy=shared / "formats" / "mediatopics.tsv")
    assert model.get_lineage("medtop:20000002") == ("medtop:01000000", "medtop:20000002")
    assert len(model.names) == 4
    (record,) = model.classify(articles[-1:])
    assert (record["label"], record["name"]) == ("medtop:17000000", "weather")


def test_iptc_spreadsheet_gives_the_same_tree_with_translated_names(shared):
    sheet = read_taxonomy(shared / "formats" / "mediatopics.xlsx", "sv")
    table = read_taxonomy(shared / "formats" / "mediatopics.tsv")
    assert get_lineages(sheet) == get_lineages(table)
    assert len(get_lineages(sheet, depth=1)) == 17
    weather = from_taxonomy(["http://cv.iptc.org/newscodes/mediatopic/17000000"], sheet)
    assert weather.names["medtop:17000000"] == "Väder"


BASE = "https://example.org/t/"
TURTLE = f"""# A scheme.
@prefix skos: <http://www.w3.org/2004/02/skos/core#> . @prefix : <{BASE}> .
: a skos:ConceptScheme; skos:prefLabel "Desks"@en .
:1 a skos:Concept; skos:prefLabel "sport"@en, "esporte"@pt; skos:narrower :2 .
:2 a skos:Concept; skos:prefLabel "golf"@en; skos:altLabel "putting"@en, "tee"@en .
:3 a skos:Concept; skos:prefLabel "rugby"; skos:broader :1, <https://example.org/other> .
"""
RDF_XML = f"""<?xml version="1.0"?><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
  xmlns="http://www.w3.org/2004/02/skos/core#" xml:base="{BASE}">
  <Concept r:about="1"><prefLabel xml:lang="en">sport</prefLabel>
    <prefLabel xml:lang="pt">esporte</prefLabel>
    <narrower><Concept r:about="2"><prefLabel>golf</prefLabel></Concept></narrower></Concept>
  <Concept r:about="3"><prefLabel>rugby</prefLabel><broader r:resource="1"/></Concept></r:RDF>"""
JSON_LD = f"""{{"@context": "https://example.org/never-fetched", "@graph": [
  {{"@id": "{BASE}1", "skos:prefLabel": [{{"@language": "pt", "@value": "esporte"}},
    {{"@language": "en", "@value": "sport"}}]}},
  {{"@id": "{BASE}2", "skos:prefLabel": "golf", "skos:broader": {{"@id": "{BASE}1"}}}},
  {{"uri": "{BASE}3", "prefLabel": {{"en-GB": "rugby"}}, "broader": ["{BASE}1"]}}]}}"""


@pytest.mark.parametrize("text", [TURTLE, RDF_XML, JSON_LD], ids=["turtle", "xml", "json"])
def test_skos_gives_the_same_tree_in_every_syntax(text, parse_taxonomy):
    topics = parse_taxonomy(text, "pt").topics
    assert {code: (topic.parent, topic.name) for code, topic in topics.items()} == {
        f"{BASE}1": ("", "esporte"),
        f"{BASE}2": (f"{BASE}1", "golf"),
        f"{BASE}3": (f"{BASE}1", "rugby"),
    }


def test_skos_alternative_labels_become_keywords(parse_taxonomy):
    assert parse_taxonomy(TURTLE).topics[f"{BASE}2"].keywords == "putting, tee"


def test_iptc_json_uses_qcodes_and_marks_retired_topics(parse_taxonomy):
    uri = "http://cv.iptc.org/newscodes/mediatopic/"
    taxonomy = parse_taxonomy(f"""{{"uri": "{uri}", "prefLabel": "Media Topic", "conceptSet": [
      {{"uri": "{uri}1", "qcode": "medtop:1", "prefLabel": {{"en-GB": "sport"}}}},
      {{"uri": "{uri}2", "prefLabel": {{"en-GB": "golf"}}, "broader": ["medtop:1"]}},
      {{"uri": "{uri}3", "prefLabel": {{}}, "broader": ["{uri}1"], "retired": "2020-01-01"}}]}}""")
    assert len(taxonomy.topics) == 3
    assert get_lineages(taxonomy) == [["medtop:1", "medtop:2"]]


@pytest.mark.parametrize(
    "text",
    [
        f"<{BASE}1>\tsport\t79\n<{BASE}2>\tarts, crafts\n",
        f'Our topics\n"<{BASE}1>";"sport";79\n"<{BASE}2>";"arts, crafts"\n',
        f"sport\t<{BASE}1>\t79\narts, crafts\t<{BASE}2>\n",
        f'79,sport,<{BASE}1>\n,"arts, crafts",<{BASE}2>\n',
        f"\t<{BASE}1>\t79\tsport\n\t<{BASE}2>\t\tarts, crafts\n",
        f'label_en,notation,uri\nsport,79,{BASE}1\n"arts, crafts",,{BASE}2\n',
        f'uri,notation,label_fi,label_en\n{BASE}1,79,urheilu,sport\n{BASE}2,,,"arts, crafts"\n',
    ],
)
def test_annif_vocabulary_has_one_topic_per_line(text, parse_taxonomy):
    taxonomy = parse_taxonomy(text)
    assert {code: topic.name for code, topic in taxonomy.topics.items()} == {
        f"{BASE}1": "sport",
        f"{BASE}2": "arts, crafts",
    }
    assert from_taxonomy(["79"], taxonomy).labels == [f"{BASE}1"]


@pytest.mark.parametrize(
    "text",
    [
        "Relational ID System\t\t\tTiered Categories\t\tExtension\n"
        "Unique ID\tParent\tName\tTier 1\tTier 2\t\n"
        "2\t1\tPool/Snooker\tGames\t\tSCD\n1\t\tGames\tGames\t\t\n\t\t\t\t\t\nx3\t\tLaw\t\t\t\n",
        "Desk Code\tTier\tDesk Category\n"
        "1\tTier 1\tGames\n2\tTier 2\tPool/Snooker\nx3\tTier 1\tLaw\n",
        "Name,Parent,Unique\xa0ID\nGames,,1\nPool/Snooker,1,2\nLaw,,x3\n",
        "Nr,Parent,Name\n1,,Games\n2,1,Pool/Snooker\nx3,,Law\n",
        "id,label,parent_name\n1,Games,\n2,Pool/Snooker,Games\nx3,Law,\n",
        "Unique ID,Tier 1,Tier 2\n1,Games,\n2,Games,Pool/Snooker\nx3,Law,\n",
    ],
)
def test_qualified_headings_have_the_role_of_their_last_word(text, parse_taxonomy):
    taxonomy = parse_taxonomy(text)
    assert {code: (topic.parent, topic.name) for code, topic in taxonomy.topics.items()} == {
        "1": ("", "Games"),
        "2": ("1", "Pool/Snooker"),
        "x3": ("", "Law"),
    }
    assert from_taxonomy(["Games > Pool/Snooker"], taxonomy).labels == ["2"]


def test_code_of_another_scheme_is_not_the_topics_code(parse_taxonomy):
    assert list(parse_taxonomy("name,wikidata id\nsport,Q349\n").topics) == ["sport"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": {"Name": "sport"}}', "this JSON has no SKOS concepts"),
        ("<knowledgeItem><concept/></knowledgeItem>", "this XML has no SKOS concepts"),
        (TURTLE + ":4 a", r"invalid RDF \(turtle\)"),
    ],
)
def test_structured_file_without_concepts_is_rejected_by_name(text, message, parse_taxonomy):
    with pytest.raises(TrainingError, match=message):
        parse_taxonomy(text)
