import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from newsdesk import serving
from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.serving.loader import PipelineLoader
from newsdesk.serving.metrics.collector import LabelMetrics
from newsdesk.serving.metrics.summary import PredictionSummary
from newsdesk.serving.reloader import PipelineReloader
from newsdesk.serving.rules.matcher import find_matching_rows
from newsdesk.serving.rules.rule import Rule, RuleError
from newsdesk.serving.settings import FacetSettings
from newsdesk.serving.sources import FileSource

FOOTBALL = Article("a1", "Striker scores twice in the cup final", "The goalkeeper saved a penalty.")


@pytest.fixture
def write_rules(tmp_path):
    def write_rules(*rows, header="when;action;label"):
        (tmp_path / "next.csv").write_text("\n".join([header, *rows]))
        return (tmp_path / "next.csv").replace(tmp_path / "rules.csv")

    return write_rules


def is_match(query, title="", body=""):
    return find_matching_rows(Rule(query, "always", "x"), [Article("", title, body)]) == [0]


@pytest.mark.parametrize(
    ("query", "title", "body", "expected"),
    [
        ("SÃO paulo", "", "São Paulo floods", True),
        ("art", "", "a party", False),
        ('"cup final"', "", "the final cup", False),
        ("“cup final”", "", "The Cup-final", True),
        ('"cup final"', "World cup", "final score", False),
        ("title:cup", "", "cup", False),
        ("Title: (cup or league) penalty", "League", "a penalty", True),
        ("cup NOT tea", "", "a cup of tea", False),
        ("NOT tea", "", "coffee", True),
        ("a OR b AND c", "", "a", True),
        ("北京市", "", "今天北京市政府", True),
        ("北京市", "", "北京的城市", False),
        ("กรุงเทพ", "", "ที่กรุงเทพมหานคร", True),
    ],
)
def test_query_matches_as_the_tokeniser_does(query, title, body, expected):
    assert is_match(query, title, body) is expected


WORDS = st.sampled_from(["alpha", "beta", "gamma"])
QUERIES = st.recursive(
    WORDS,
    lambda inner: (
        inner.map("(not {})".format)
        | st.tuples(inner, st.sampled_from([" and ", " or "]), inner).map("".join)
    ),
    max_leaves=8,
)


@given(QUERIES, st.lists(st.sets(WORDS), min_size=1, max_size=4))
def test_query_agrees_with_boolean_logic(query, texts):
    expected = [
        row
        for row, words in enumerate(texts)
        if eval(query, {word: word in words for word in ("alpha", "beta", "gamma")})
    ]
    articles = [Article(body=" ".join(sorted(words))) for words in texts]
    assert find_matching_rows(Rule(query, "always", "x"), articles) == expected


def test_always_rule_decides_and_is_named(model_file, write_rules):
    rules = write_rules("penalty;Always;Sport/Tennis", "penalty;always;sport", "zebra;always;sport")
    record, other = serving.load(model_file, rules=rules).classify([FOOTBALL, "the election"])
    assert (record["label"], record["decided_by"]) == ("sport/tennis", "rule")
    assert [(r["when"], r["label"]) for r in record["rules"]] == [("penalty", "sport/tennis")]
    assert record["alternatives"][0]["label"] == "sport/football"
    assert "rules" not in other


def test_never_rule_excludes_descendants_and_overrides_always(model_file, write_rules):
    rules = write_rules("penalty;always;sport/tennis", "cup;never;sport")
    article = Article("a2", "A cup", "A penalty.")
    [record] = serving.load(model_file, rules=rules, top=1).classify([article])
    ranking = serving.load(model_file, top=99).classify([article])[0]["alternatives"]
    expected = next(item for item in ranking if not item["label"].startswith("sport"))
    assert (record["label"], record["confidence"]) == (expected["label"], expected["confidence"])
    assert [rule["action"] for rule in record["rules"]] == ["never"]


def test_rule_for_a_dropped_label_has_no_effect(sample, write_rules, tmp_path):
    (label_map := tmp_path / "map.csv").write_text("from,to\nsport/tennis,\n")
    train(sample, label_map=label_map, validate=False).save(model := tmp_path / "model")
    pipeline = serving.load(model, rules=write_rules("cup;always;sport/tennis"))
    assert pipeline.classify([FOOTBALL])[0]["label"] == "sport/football"


def test_rejected_rule_applies_with_its_entity_once_the_name_is_listed(write_rules, tmp_path):
    (names := tmp_path / "names.csv").write_text("id,name\ng1,Oslo\n")
    train([], names=names).save(model := tmp_path / "model")
    loader = PipelineLoader(FileSource([model], FacetSettings(rules=write_rules(), names=names)))
    write_rules("cup;always;Wembley")
    assert loader.refresh()
    names.write_text("id,name\ng1,Oslo\ng2,Wembley\n")
    assert not loader.refresh()
    [record] = loader.pipeline.classify([FOOTBALL])
    assert record["entities"] == [{"label": "Wembley", "name": "Wembley", "id": "g2"}]


def test_rules_edit_a_label_set(sample, write_rules, tmp_path):
    train(sample, label_separator="/", validate=False).save(model := tmp_path / "model")
    rules = write_rules("cup;never;football", "cup;always;tennis")
    assert "football" in serving.load(model).classify([FOOTBALL])[0]["labels"]
    [record] = serving.load(model, rules=rules).classify([FOOTBALL])
    confidences = dict(zip(record["labels"], record["confidences"], strict=True))
    assert (confidences.keys(), confidences["tennis"]) == ({"sport", "tennis"}, 1.0)


@pytest.mark.parametrize(("until", "expected"), [("2020-01-31", False), ("31 Jan 2999", True)])
def test_rule_expires(until, expected, model_file, write_rules):
    rules = write_rules(f"cup;always;sport/tennis;{until}", header="When;Action;Label;Until")
    assert ("rules" in serving.load(model_file, rules=rules).classify([FOOTBALL])[0]) is expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("cup AND;always;sport;;", "expected a word or a quoted phrase, got the end"),
        ("(cup;always;sport;;", "a ( without a )"),
        ("cup “final;always;sport;;", "not closed"),
        ("elect*;always;sport;;", "elect* is not supported"),
        ("cup, league;always;sport;;", "cup, is not supported"),
        ("…;always;sport;;", "contains no word"),
        ("(" * 99 + "cup;always;sport;;", "nested more than 20"),
        ("cup;often;sport;;", "action must be always or never, got 'often'"),
        ("cup;always;sprot;;", "unknown label 'sprot'; the nearest are: sport"),
        ("cup;always;sport;01/02/2030;", "could be more than one date"),
        ("cup;always;sport;;people", "unknown facet 'people'"),
    ],
)
def test_invalid_row_is_named(row, message, model_file, write_rules):
    rules = write_rules("cup;always;sport;;", row, header="when;action;label;until;facet")
    with pytest.raises(RuleError, match=rf"rules\.csv:3: .*{re.escape(message)}"):
        serving.load(model_file, rules=rules)


def test_changed_rules_are_reloaded_and_broken_ones_keep_the_old(model_file, write_rules, caplog):
    settings = FacetSettings(rules=write_rules())
    metrics = LabelMetrics(registry := CollectorRegistry())
    reloader = PipelineReloader(FileSource([model_file], settings), metrics)
    labels = []
    for row in "cup;always;sport/tennis", "cup AND;always;sport":
        write_rules(row)
        reloader.poll()
        predictions = reloader.get_pipeline().predict([FOOTBALL])
        labels += predictions.records.columns["label"]
    assert labels == ["sport/tennis"] * 2
    assert "keeping the previous rules" in caplog.text
    labelled = Article(labels=("sport/football",))
    metrics.record_predictions("live", PredictionSummary.create([labelled], predictions))
    live = {"traffic": "live"}
    assert registry.get_sample_value("newsdesk_accuracy_ratio", live) == 1
    assert registry.get_sample_value("newsdesk_rule_decisions_total", live) == 1


def test_service_skips_a_rule_whose_label_a_rollback_removed(tmp_path, write_rules, caplog):
    def replace_model(names):
        (tmp_path / "names.txt").write_text(names)
        train(names=tmp_path / "names.txt").save(tmp_path / "model")

    def start_service():
        return PipelineReloader(FileSource([tmp_path / "model"], settings), metrics)

    def get_labels(service):
        service.poll()
        return service.get_pipeline().classify([FOOTBALL])[0]["labels"]

    settings = FacetSettings(rules=write_rules("cup;always;Lisbon", "cup;always;Oslo"))
    metrics = LabelMetrics(registry := CollectorRegistry())
    replace_model("Oslo\nLisbon\n")
    running = start_service()
    assert get_labels(running) == ["Lisbon", "Oslo"]
    replace_model("Oslo\n")
    assert get_labels(running) == get_labels(start_service()) == ["Oslo"]
    assert caplog.text.count("rules.csv:2: unknown label 'Lisbon'") == 2
    assert registry.get_sample_value("newsdesk_model_swap_failures_total") == 2
