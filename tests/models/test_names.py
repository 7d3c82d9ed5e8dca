"""Tag lists, and models that have only a tag list."""

import pickle
import random

import pytest

from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.records import Article
from newsdesk.models import load, train
from newsdesk.models.errors import ModelError
from newsdesk.models.labels.card import ModelCard
from newsdesk.models.tags.tag_list import read_tag_list

TABLE = """id,name,aliases,type,parent,wikidata
p1,Angela Merkel,Merkel|Chancellor Merkel,person,,Q567
g1,Georgia,,place,Caucasus,
g2,Georgia,Peach State,place,us,
us,United States,US|U.S.,place,,
t,Tbilisi,,place,g1,
a,Atlanta,,place,g2,
"""


@pytest.fixture
def write_list(tmp_path):
    def write(text, name="names.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def model(write_list):
    return train(names=write_list(TABLE))


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        ("Oman\nIran", "A woman met an Iranian in Oman.", {"Oman"}),
        ("New York\nNew York Times\nYork", "The New York Times said so.", {"New York Times"}),
        ("New York", "It is new. York is old.", set()),
        ("Turkey\nUS", "Join us for roast turkey: the turkey is ready.", set()),
        ("Turkey", "an election in turkey", {"Turkey"}),
        ("Earthquakes", "An earthquake, then another earthquake.", {"Earthquakes"}),
        ("\n".join(f"Smith, A{n}" for n in range(9)), "Smith scored.", set()),
        ("Williams", "William met William.", set()),
        ("9/11\nAC/DC", "AC/DC played on 9/11.", {"9/11", "AC/DC"}),
        ("Disney\nDisney+\nC#", "Disney+ got a C.", {"Disney+"}),
        (
            "Merkel, Angela\nMercury (planet)",
            "Angela Merkel saw Mercury.",
            {"Merkel, Angela", "Mercury (planet)"},
        ),
        ("São Paulo\nМосква", "SÃO PAULO и Москва", {"São Paulo", "Москва"}),
        ("北京\n北京大学\n上海", "北京大学的学生去了上海。", {"北京大学", "上海"}),
        ("インド\nインドネシア\n東京", "インドネシアと東京", {"インドネシア", "東京"}),
        ("インド", "インドネシアの地震", set()),
        ("서울\nกรุงเทพ\nالقاهرة", "서울에서 ไปกรุงเทพวันนี้ في القاهرة", {"서울", "กรุงเทพ", "القاهرة"}),
        ("Oslo\nLima", "Oslo voted. " + "Nothing happened. " * 400 + "So said Lima.", {"Oslo"}),
    ],
)
def test_names_match_as_whole_words_and_longest_first(names, text, expected, write_list):
    [record] = train(names=write_list(names, "names.txt")).classify([text])
    assert set(record["labels"]) == expected


def test_entity_has_id_type_and_matched_text(model):
    [record] = model.classify(["Talks with MERKEL ended."], explain=True)
    assert record["entities"] == [
        {
            "label": "Angela Merkel",
            "name": "Angela Merkel",
            "id": "p1",
            "type": "person",
            "wikidata": "Q567",
            "text": "MERKEL",
        }
    ]
    assert record["evidence"][0]["word"] == "MERKEL"


def test_article_without_a_name_has_no_label_and_a_reason(model):
    [record] = model.classify(["Nothing happened."])
    assert (record["label"], record["labels"], record["entities"]) == (None, [], [])
    assert "no tag" in record["reason"]


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("Georgia voted, said Tbilisi.", {"g1", "t"}),
        ("Georgia voted, said Atlanta.", {"g2", "a"}),
        ("Georgia, the Peach State, voted.", {"g2"}),
        ("Georgia and the U.S. voted.", {"g2", "us"}),
    ],
)
def test_namesakes_are_disambiguated_by_related_names(text, expected_ids, model):
    assert {entity["id"] for entity in model.classify([text])[0]["entities"]} == expected_ids


def test_low_confidence_falls_back_to_an_ancestor_or_no_label(model):
    records = model.classify(["Tbilisi and Georgia voted.", "Merkel voted."], min_confidence=0.7)
    assert [record["labels"] for record in records] == [["Georgia (g1)"], []]
    assert records[1]["alternatives"][0]["label"] == "Angela Merkel"


def test_parents_are_ancestors_and_ids_resolve_to_labels(model):
    assert model.get_lineage("Tbilisi") == ("Caucasus", "Georgia (g1)", "Tbilisi")
    assert model.scheme.normalise_labels(["p1", "merkel", "Q567"]) == ("Angela Merkel",)


@pytest.mark.parametrize(
    "text",
    [
        'name\nOslo\n"Tyler, Texas"\nType\n',
        "\ufeffOslo \r\n\r\nTyler,  Texas\r\nType\r\noslo\r\n",
        "Name;ID\nOslo;1\nTyler, Texas;2\nType;3\n;\n",
        "notes\tname\nx\tOslo\n\tTyler, Texas\n\tType\n",
    ],
)
def test_list_forms_give_the_same_names(text, write_list):
    assert read_tag_list(write_list(text)).labels == ["Oslo", "Tyler, Texas", "Type"]


@pytest.mark.parametrize("cell", ["a|b", "a; b", "['a', 'b']", '[""a"",""b""]'])
def test_alias_forms_give_the_same_aliases(cell, write_list):
    assert read_tag_list(write_list(f'name,aliases\nOslo,"{cell}"\n')).aliases == [["a", "b"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "has no names"),
        ("id,label\n1,Oslo\n", "needs the column name"),
        ("1\tOslo\n", ":1: the line has several cells"),
        ("1,Oslo\n2,Lima\n", "found no header"),
        ("id,name\n1,\n", ":2: the row has no name"),
        ("id,name\n1,Oslo\n1,Lima\n", ":3: the id '1' of 'Lima' is also that of 'Oslo'"),
        ('name,aliases\nApple,"Apple, Inc."\n', ":2: 'Apple, Inc.' may be one alias or several"),
        ("name,parent\nA,B\nB,A\n", "has a cycle"),
        ("id,name,parent\n1,A,\n2,A,\n3,B,A\n", ":4: several rows have the name 'A'"),
        ("x" * 301, ":1: a name or alias has over 300 characters"),
    ],
)
def test_invalid_list_error_names_file_and_cause(text, message, write_list):
    with pytest.raises(NewsdeskError, match=f"names.csv.*{message}"):
        read_tag_list(write_list(text))


def test_unchanged_list_keeps_the_model(model, write_list):
    assert model.with_names(write_list(TABLE, "copy.csv")) is model


def test_added_name_is_tagged_under_a_reproducible_new_id(model, write_list, tmp_path):
    path = write_list(TABLE + "o,Oslo,,place,,\n")
    model.save(tmp_path / "model")
    extended = model.with_names(path)
    [record] = extended.classify(["Oslo voted."])
    assert record["labels"] == ["Oslo"]
    assert record["model"] == load(tmp_path / "model").with_names(path).id != model.id
    assert extended.base_id == model.id


def test_added_namesake_does_not_change_the_existing_label(model, write_list):
    extended = model.with_names(write_list(TABLE + "a2,Atlanta,,series,,\n"))
    assert extended.labels[-2:] == ["Atlanta", "Atlanta (a2)"]


def test_dense_model_rejects_a_tag_list(model_file, write_list):
    with pytest.raises(ModelError, match="train it with --names"):
        load(model_file).with_names(write_list(TABLE))


def test_pickled_model_gives_the_same_records(model):
    articles = [Article("1", "Merkel in Atlanta")]
    assert pickle.loads(pickle.dumps(model)).classify(articles) == model.classify(articles)


def test_card_of_100_000_names_fits_in_one_kafka_message(write_list):
    rng = random.Random(0)
    rows = (f"{rng.randbytes(8).hex()},N{rng.randbytes(8).hex()}\n" for _ in range(100_000))
    model = train(names=write_list("id,name\n" + "".join(rows)))
    content = ModelCard(model.id, model.scheme, entities=model.entity_fields).encode()
    assert len(content) < 1_000_000
    assert ModelCard.decode(content).scheme.hierarchy.labels[:1000] == model.labels[:1000]
