"""Rules on the page: preview, storage, application to recent stories, and their counts."""

import msgspec
import pytest
from selenium.webdriver.common.keys import Keys

from newsdesk import serving
from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.monitor.final.messages import build_messages
from newsdesk.monitor.store.review import indexing
from newsdesk.monitor.web.page import update_index
from newsdesk.monitor.web.rules import RuleBook, describe_rules
from newsdesk.serving.rules.rule import Rule, RuleError
from newsdesk.serving.store import RULES_DOCUMENT, ModelStore
from newsdesk.worker.model_topic import build_cards
from tests.clusters import wait_until
from tests.monitor.harness import make_label_record


def test_rule_is_previewed_stored_applied_and_overruled(open_page, monitor, tmp_path):
    model_store = ModelStore(tmp_path / "store")
    monitor.publish_card("old", ["sport", "culture"])
    monitor.publish(
        make_label_record("a", body="The opera opened."),
        make_label_record("b", "culture", body="The opera closed."),
        make_label_record("c", body="The match ended."),
    )
    with monitor.run_thread(final=monitor.final, store=model_store.location):
        page = open_page(monitor.url, "desk 1")
        wait_until(lambda: len(page.list_texts("#headlines .headline")) == 3)
        page.click("#view button", "Rules")
        page.type_into(
            "#rule [name=when]", "opera (", Keys.TAB, Keys.TAB, "cult", Keys.ENTER, Keys.ENTER
        )
        page.wait_for_text("#rule-outcome", "invalid when")
        page.type_into("#rule [name=when]", "opera", Keys.ENTER)
        page.wait_for_text("#preview", "Of the latest 3 stories, it matches 2 and would change 1.")
        assert page.list_texts("#changes li") == ["Story a sport → culture"]
        assert model_store.read_document(RULES_DOCUMENT) is None
        page.click("#apply-rule", "apply to 1 story")
        page.wait_for_text("#rule-outcome", "applied to 1 story")
        stored = msgspec.json.decode(model_store.read_document(RULES_DOCUMENT), type=list[Rule])
        assert stored == [Rule("opera", "always", "culture", editor="desk 1")]
        wait_until(lambda: monitor.read_final_labels()["a"]["decided_by"] == "rule")

        page.click("#view button", "Review")
        page.click(".headline", "Story a")
        page.wait_for_text("#evidence", "By the rule: opera")
        page.decide("Story a", "/", "sport", Keys.ENTER)
        page.wait_for_text("#outcome", "Corrected to sport")
        page.click("#view button", "Rules")
        page.wait_for_text("#rule-list", "100% of 1 reviewed")
        page.click("#rule-list button", "Remove")
        page.press("y")
        page.wait_for_text("#rule-list", "from a file, or removed")
        assert model_store.read_document(RULES_DOCUMENT) == b"[]"


@pytest.fixture
def rule_book(store, tmp_path):
    def fetch_articles(keys):
        return ((key, Article(key[0], body="The opera opened.")) for key in keys)

    store.add_model_card("old", ["sport/golf", "culture", "money"])
    return RuleBook(store.database, ModelStore(tmp_path / "store"), fetch_articles)


def list_changes(rule_book, rule):
    return {change["id"]: change["after"] for change in rule_book.preview_rule(rule)["changes"]}


def test_never_rule_falls_back_on_an_alternative_or_removes_a_tag(store, rule_book):
    store.add_label("one", "sport/golf", alternatives=[{"label": "money", "confidence": 0.1}])
    store.add_label("many", "sport/golf", labels=["sport/golf", "culture"])
    expected = {"one": ["money"], "many": ["culture"]}
    assert list_changes(rule_book, Rule("opera", "never", "Sport")) == expected


def test_preview_omits_hidden_and_decided_stories(store, rule_book):
    store.add_label("hidden", "money", embargoed=True)
    store.add_label("decided", "money")
    store.add_correction("decided", "money")
    assert list_changes(rule_book, Rule("opera", "always", "culture")) == {}


def test_stored_never_rule_overrides_a_new_always_rule(store, rule_book):
    store.add_label("a", "money")
    rule_book.add_rule(Rule("opened", "never", "culture"), [])
    assert list_changes(rule_book, Rule("opera", "always", "culture")) == {}


def test_story_revised_since_the_preview_is_not_changed(store, rule_book):
    store.add_label("a", "money")
    (change,) = rule_book.preview_rule(rule := Rule("opera", "always", "culture"))["changes"]
    store.add_label("a", "money")
    assert rule_book.add_rule(rule, [change["row"]]) == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": "cultrue"}, "the nearest are: culture"),
        ({"facet": "tags"}, "unknown facet"),
        ({"until": "2001-01-01"}, "in the past"),
    ],
)
def test_invalid_rule_is_not_stored(rule_book, fields, message):
    with pytest.raises(RuleError, match=message):
        rule_book.add_rule(Rule(**{"when": "a", "action": "never", "label": "money"} | fields), [])
    assert rule_book.read_rules() == []


def test_rule_from_a_file_is_counted_once_per_story(store):
    store.call(indexing.create_tables)
    store.add_model_card("old", ["sport/golf", "culture"])
    rule = {"id": "r1", "when": "opera", "action": "never", "label": "sport"}
    for story in "aabc":
        store.add_label(story, "culture", decided_by="rule", rules=[rule])
    store.ingest(store.make_correction("a", "sport/golf"), store.make_correction("b", "culture"))
    update_index(store.database)
    assert store.call(describe_rules, [], "") == [rule | {"hits": 3, "reviewed": 2, "overruled": 1}]
    assert (store.get_overview()["unscored"], store.get_overview()["estimated"]) == (0, None)


def test_preview_applies_the_min_confidence_of_the_workers(store, rule_book, model_file):
    [card] = build_cards(serving.load(model_file, min_confidence=0.3))
    store.ingest(store.make_message("labels.models", card.encode()))
    for story, confidence in ("low", 0.2), ("high", 0.4):
        alternatives = [{"label": "sport/tennis", "confidence": confidence}]
        store.add_label(story, "sport/football", model=card.model, alternatives=alternatives)
    expected = {"low": [], "high": ["sport/tennis"]}
    assert list_changes(rule_book, Rule("opera", "never", "sport/football")) == expected


def test_tag_that_an_editor_or_a_rule_adds_has_its_entity(store, rule_book, tmp_path):
    (names := tmp_path / "names.csv").write_text(
        "id,name,type,wikidata\no,Oslo,place,\ng1,Georgia,place,Q230\ng2,Georgia,place,\n"
    )
    train(names=names).save(tmp_path / "model")
    pipeline = serving.load(tmp_path / "model")
    store.ingest(store.make_message("labels.models", build_cards(pipeline)[0].encode()))
    [record] = pipeline.classify(["Talks in Oslo"])
    fields = {name: record[name] for name in ("model", "labels", "entities")}
    for story in "edited", "ruled":
        store.add_label(story, "Oslo", **fields)
    store.add_correction("edited", labels=["Oslo", "Georgia (g1)"])
    rule = Rule("opera", "always", "Georgia (g1)")
    rule_book.add_rule(rule, [change["row"] for change in rule_book.preview_rule(rule)["changes"]])
    added = {"label": "Georgia (g1)", "name": "Georgia", "id": "g1", "type": "place"}
    messages, _ = store.call(build_messages, ["edited", "ruled"])
    assert [message.record["entities"] for message in messages] == [
        [*record["entities"], added | {"wikidata": "Q230"}]
    ] * 2
