"""Models of many tags, trained on a corpus."""

import json
import random

import numpy as np
import pytest
from scipy.sparse import csr_array

from newsdesk.articles.records import Article
from newsdesk.models import load, train
from newsdesk.models.classifiers.examples import convert_to_vectors
from newsdesk.models.evaluation.summary import evaluate
from newsdesk.models.tags.tree_fitting import fit_label_tree

TAG_COUNT = 600
NAMES = "id,name,type\ng1,Georgia,place\ng2,Georgia,place\nr,Reuters,org\no,Oslo,place\n"


def make_tagged_articles(count, seed):
    """Each article has two tags, and three of the four words of each."""
    rng, articles = random.Random(seed), []
    for index in range(count):
        tags = index % TAG_COUNT, rng.randrange(TAG_COUNT)
        words = [f"w{tag}{letter}" for tag in tags for letter in rng.sample("abcd", 3)]
        labels = tuple(f"tag{tag}" if tag else "9/11" for tag in tags)
        articles.append(Article(str(index), body=" ".join(words), labels=labels))
    return articles


def make_named_articles(count, seed):
    """Editors tag Georgia by id, never Reuters, and the unlisted `weather` without a mention."""
    rng, articles = random.Random(seed), []
    kinds = [
        ("Georgia", "wine", "g1"),
        ("Georgia", "peach", "g2"),
        ("Oslo", "fjord", "Oslo"),
        ("Today", "rain", "weather"),
    ]
    for index in range(count):
        name, context, label = kinds[index % 4]
        words = [f"{stem}{rng.randrange(12)}" for stem in [context, "filler"] * 5]
        articles.append(
            Article(str(index), body=f"Reuters: {name} {' '.join(words)}", labels=(label,))
        )
    return articles


@pytest.fixture(scope="module")
def tag_model():
    return train(make_tagged_articles(3000, 0))


@pytest.fixture(scope="module")
def names_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("names") / "names.csv"
    path.write_text(NAMES)
    return path


@pytest.fixture(scope="module")
def named_model(names_file):
    return train(make_named_articles(400, 0), names=names_file)


def test_many_tags_select_the_label_tree_and_are_learned(tag_model):
    assert tag_model.method == "label-tree"
    assert evaluate(tag_model, make_tagged_articles(300, 1)).micro_f1 > 0.95
    assert tag_model.history.micro_f1 > 0.9


def test_tag_with_a_slash_has_no_ancestor(tag_model):
    assert tag_model.get_lineage("9/11") == ("9/11",)


def test_saved_model_gives_the_same_records_in_any_batch(tag_model, tmp_path):
    articles = make_tagged_articles(20, 2)
    tag_model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert [loaded.classify([a])[0] for a in articles] == tag_model.classify(articles)


def test_explanation_has_the_words_of_the_top_tag(tag_model):
    [record] = tag_model.classify(["w7a w7b w7c unrelated"], explain=True)
    assert record["label"] == "tag7"
    assert {item["word"] for item in record["evidence"]} == {"w7a", "w7b", "w7c"}


def test_top_limits_alternatives(tag_model):
    article = "w7a w7b w8a w9a"
    assert len(tag_model.classify([article], top=2)[0]["alternatives"]) == 1
    assert tag_model.classify([article], top=1)[0]["alternatives"] == []


def test_text_without_known_words_gets_no_tag(tag_model):
    assert tag_model.classify(["unrelated"])[0]["labels"] == []


def test_tree_of_three_levels_finds_each_tag():
    identity = csr_array((np.ones(1100, np.float32), np.arange(1100), np.arange(1101)))
    tree = fit_label_tree(identity, identity, identity, np.full(1100, 10.0))
    assert len(tree.intercepts) == 1 + 2 + 64
    assert tree.search(convert_to_vectors(identity), 1).tags.tolist() == list(range(1100))


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize("count", [40, 400])
def test_corpus_teaches_namesakes_ignored_mentions_and_unlisted_tags(count, validate, names_file):
    model = train(make_named_articles(count, 0), names=names_file, validate=validate)
    assert [record["labels"] for record in model.classify(make_named_articles(4, 1))] == [
        ["Georgia (g1)"],
        ["Georgia (g2)"],
        ["Oslo"],
        ["weather"],
    ]


def test_name_added_after_training_is_tagged(named_model, tmp_path):
    (tmp_path / "names.csv").write_text(NAMES + "l,Lima,place\n")
    [record] = named_model.with_names(tmp_path / "names.csv").classify(["Lima rain1 rain2 rain3"])
    assert set(record["labels"]) == {"Lima", "weather"}
    assert [entity["id"] for entity in record["entities"]] == ["l"]


def test_name_removed_after_training_is_not_tagged(named_model, tmp_path):
    (tmp_path / "names.csv").write_text(NAMES.replace("o,Oslo,place\n", ""))
    [record] = named_model.with_names(tmp_path / "names.csv").classify(
        ["Oslo fjord1 fjord2"], top=9
    )
    assert "Oslo" not in {record["label"], *(item["label"] for item in record["alternatives"])}


def test_renamed_tag_keeps_what_was_learned(named_model, tmp_path):
    (tmp_path / "names.csv").write_text(NAMES.replace("Oslo", "Kristiania"))
    renamed = named_model.with_names(tmp_path / "names.csv")
    assert renamed.classify(["Kristiania fjord1"])[0]["labels"] == ["Kristiania"]
    assert renamed.label_fractions["Kristiania"] == 0.25
    assert renamed.scheme.normalise_labels(["Oslo"]) == ("Kristiania",)


def test_renumbered_ids_do_not_swap_labels(named_model, tmp_path):
    (tmp_path / "names.csv").write_text(
        NAMES.replace("r,Reuters", "o,Reuters").replace("o,Oslo", "r,Oslo")
    )
    [record] = named_model.with_names(tmp_path / "names.csv").classify(["Oslo fjord1 fjord2"])
    assert [(entity["label"], entity["id"]) for entity in record["entities"]] == [("Oslo", "r")]


def test_label_map_applies_before_the_tag_list(names_file, tmp_path):
    (tmp_path / "map.csv").write_text("old,new\nweather,r\n")
    model = train(make_named_articles(40, 0), names=names_file, label_map=tmp_path / "map.csv")
    assert model.classify(["Today rain1 rain2 rain3"])[0]["label"] == "Reuters"


def test_train_without_corpus_then_inspect(newsdesk, names_file, tmp_path):
    newsdesk("train", "--names", names_file, "-o", tmp_path / "model")
    summary = json.loads(newsdesk("inspect", "--json", tmp_path / "model").stdout)
    assert (summary["method"], summary["classes"]["Oslo"]) == ("names", 0)
