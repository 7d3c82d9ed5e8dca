import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from newsdesk.models.labels.hierarchy import Hierarchy
from newsdesk.monitor.store.review import statistics
from newsdesk.monitor.store.sql import DAY_MS
from tests.monitor.harness import StoreHarness, make_source


def test_confirmation_scores_correct_and_change_scores_wrong(store):
    for story, truth in {"a": "sport/football", "b": " Sport / Football", "c": "culture"}.items():
        store.add_label(story, "sport/football")
        store.add_correction(story, truth)
    assert store.get_accuracy() == (2, 3)
    assert store.get_overview()["confusions"] == [
        {"given": ["sport/football"], "truth": ["culture"], "count": 1}
    ]


def test_null_prediction_scores_wrong(store):
    store.add_label("a", None)
    store.add_correction("a", "sport")
    assert store.get_accuracy() == (0, 1)


def test_story_is_scored_once_against_the_revision_before_the_correction(store):
    store.add_label("a", "culture", version=1)
    store.add_label("a", "sport", version=2)
    store.add_correction("a", "sport")
    store.add_correction("a", "sport")
    store.add_label("a", "business", version=3)
    assert store.get_accuracy() == (1, 1)


def test_latest_correction_is_the_ground_truth(store):
    store.add_label("a", "sport")
    store.add_correction("a", "culture")
    assert store.get_accuracy() == (0, 1)
    store.add_correction("a", "sport")
    assert store.get_accuracy() == (1, 1)


def test_correction_is_scored_when_its_label_arrives(store):
    store.add_correction("a", "sport")
    assert store.call(statistics.count_unscored) == 1
    store.add_label("a", "sport")
    assert (store.get_accuracy(), store.call(statistics.count_unscored)) == ((1, 1), 0)


@pytest.mark.parametrize("topic", ["labels", "candidate"])
def test_model_first_seen_after_a_correction_is_not_scored_on_it(store, topic):
    store.add_label("a", "culture")
    store.add_correction("a", "sport")
    store.add_label("a", "sport", model="retrained", topic=topic)
    store.add_correction("a", "sport", model="retrained")
    assert store.get_accuracy("retrained") == (0, 0)
    assert store.get_accuracy("old") == (0, 1)


def test_late_label_is_scored_only_if_its_model_predates_the_correction(store):
    store.clock -= 3 * DAY_MS
    store.add_label("first")
    store.ingest(store.make_correction("a", "sport"), store.make_correction("b", "sport"))
    store.clock += 3 * DAY_MS
    store.ingest(store.make_label("a", model="old"), store.make_label("b", model="retrained"))
    assert (store.get_accuracy("old"), store.get_accuracy("retrained")) == ((1, 1), (0, 0))


def test_story_is_rescored_when_an_earlier_label_of_the_model_arrives(store):
    early = store.make_label("other", model="new", topic="candidate")
    store.ingest(store.make_label("a"), store.make_correction("a", "sport"))
    store.add_label("a", model="new", topic="candidate")
    assert store.get_accuracy("new") == (0, 0)
    store.ingest(early)
    assert store.get_accuracy("new") == (1, 1)


def test_correction_is_scored_against_the_model_that_it_specifies(store):
    store.add_label("a", "culture", model="old")
    store.add_label("a", "sport", model="new")
    store.add_correction("a", "sport", model="old")
    assert (store.get_accuracy("old"), store.get_accuracy("new")) == ((0, 1), (0, 0))


@pytest.mark.parametrize(
    ("assigned", "truth", "expected_hits"),
    [(["a", "b"], ["B", "a"], 1), (["a", "b"], ["a"], 0), (["a"], ["a", "b"], 0), ([], [], 1)],
)
def test_multi_label_prediction_requires_an_exact_match(store, assigned, truth, expected_hits):
    store.add_label("story", "a", labels=assigned)
    store.add_correction("story", labels=truth)
    assert store.get_accuracy() == (expected_hits, 1)


def test_correction_may_use_the_name_of_a_taxonomy_code(store):
    store.add_label("a", "medtop:15000000", name="Sport")
    store.add_correction("a", "sport")
    assert store.get_accuracy() == (1, 1)


def test_tombstone_retracts_a_correction(store):
    store.add_label("a")
    store.add_correction("a", "culture")
    store.ingest(store.make_message("corrections", None, key="a"))
    assert store.get_accuracy() == (0, 0)


def test_audit_accuracy_counts_only_audit_reviews(store):
    store.ingest(*map(store.make_label, "abc"))
    store.add_correction("a", "sport", audit=True)
    store.add_correction("b", "culture")
    page = store.get_overview()
    assert (page["audit"]["ratio"], page["audit"]["total"]) == (1, 1)
    assert (page["all"]["ratio"], page["all"]["total"]) == (0.5, 2)


def test_candidate_model_has_separate_accuracy_and_agreement(store):
    for story, served, candidate in [("a", "é/x", "É / X"), ("b", "x", "y"), ("c", None, None)]:
        store.add_label(story, candidate, topic="candidate", model="new", source=make_source(1))
        store.ingest(*[store.make_label(story, served, source=make_source(1))] * 2)
    store.add_label("not compared")
    store.ingest(store.make_correction("a", "é/x"), store.make_correction("b", "y"))
    assert (store.get_accuracy("old"), store.get_accuracy("new")) == ((1, 2), (2, 2))
    agreement = store.get_overview()["comparisons"][0]["agreement"]
    assert (agreement["ratio"], agreement["total"]) == (2 / 3, 3)


def test_correction_is_scored_against_the_revision_that_it_specifies(store):
    store.ingest(
        store.make_label("a", "sport", source=make_source(1)),
        store.make_label("a", "money", source=make_source(2)),
    )
    store.add_correction("a", "sport", take=make_source(1), model="old", audit=True)
    assert store.get_accuracy() == (1, 1)
    store.add_correction("a", "money", take=make_source(2), model="old")
    assert store.get_accuracy() == store.get_accuracy(sample="audit") == (1, 1)


def test_replayed_labels_do_not_affect_live_statistics(store):
    store.ingest(store.make_label("a", "x", replay=True), store.make_label("b", "x"))
    store.add_label("a", "y", topic="candidate", model="new", replay=True)
    store.add_label("b", "y", replay=True)
    store.ingest(
        store.make_correction("a", "y", audit=True), store.make_correction("b", "x", audit=True)
    )
    assert (store.get_accuracy(), store.get_accuracy(traffic="replay")) == ((1, 1), (0, 1))
    assert store.get_overview()["confusions"] == store.get_overview()["comparisons"] == []
    assert store.get_overview("replay")["comparisons"][0]["agreement"]["ratio"] == 0


def test_late_model_card_applies_its_label_map_and_names(store):
    names = {"t:1": "Sport", "t:2": "Tennis", "t:3": "Golf"}
    taxonomy = Hierarchy([["t:1", "t:2"], ["t:1", "t:3"]], {}, names)
    truths = {"a": "Racquets", "b": "sport › tennis", "c": "dropped", "d": "Curling"}
    for story, truth in truths.items():
        store.ingest(store.make_label(story, "t:2"), store.make_correction(story, truth))
    assert store.get_accuracy() == (0, 4)
    store.add_model_card("old", taxonomy, {"racquets": "t:2", "dropped": ""})
    assert store.get_accuracy() == (2, 3)


def test_label_map_is_skipped_for_a_class_picked_from_the_model(store):
    store.add_model_card("old", ["sport/general"], {"sport": "sport/general"})
    store.ingest(store.make_label("a", "sport/general"), store.make_label("b", "sport/general"))
    store.ingest(
        store.make_correction("a", "sport/general", model="old"),
        store.make_correction("b", "sport"),
    )
    assert store.get_accuracy() == (2, 2)


def test_serving_model_and_its_accuracy_follow_swap_and_rollback(store):
    for story in map(str, range(300)):
        store.ingest(
            store.make_label(story), store.make_label(story, "x", topic="candidate", model="new")
        )
    store.add_correction("0", "x", audit=True)

    def get_serving_and_accuracy():
        return store.get_overview()["serving"], store.get_overview()["audit"]["ratio"]

    assert get_serving_and_accuracy() == (["old"], 0)
    store.add_label("after the swap", model="new")
    assert get_serving_and_accuracy() == (["new"], 1)
    store.add_label("after the rollback")
    assert get_serving_and_accuracy() == (["old"], 0)
    store.add_model_card("new", ["x"])
    assert get_serving_and_accuracy() == (["new"], 1)


def test_models_for_several_languages_serve_concurrently(store):
    store.ingest(
        *(store.make_label(f"{n}", model=model) for n, model in enumerate(["en", "pt"] * 3))
    )
    assert store.get_overview()["serving"] == ["en", "pt"]
    store.add_model_card("de", ["sport"], serving=("de", "en"))
    store.add_label("a", model="en")
    assert store.get_overview()["serving"] == ["de", "en"]


def test_models_are_compared_on_audited_stories_that_both_labelled(store):
    for n in range(60):  # Only the old model labelled the easy stories, so its accuracy is higher.
        store.add_label(f"{n}", "right" if n < 50 else "wrong")
        if n >= 48:
            store.add_label(f"{n}", "right" if n < 58 else "wrong", topic="candidate", model="new")
        store.add_correction(f"{n}", "right", audit=True)
    assert store.get_accuracy("old")[0] / 60 >= store.get_accuracy("new")[0] / 12
    (comparison,) = store.get_overview()["comparisons"]
    assert comparison["audit"] == {"stories": 12, "gained": 8, "lost": 0}
    assert (comparison["model"], comparison["verdict"]) == ("new", "better")


def test_volumes_count_the_current_revision_of_each_story(store):
    for story, labels in [("a", ["gas", "oil"]), ("b", ["oil"]), ("b", ["gas"]), ("gone", ["oil"])]:
        store.add_label(story, labels[0], labels=labels)
    store.delete_story("gone")
    volumes = store.query_rows("SELECT label, sum(stories) FROM volumes GROUP BY 1")
    assert volumes == [("*", 2), ("gas", 2), ("oil", 1)]


@settings(max_examples=25)
@given(st.data())
def test_verdicts_do_not_depend_on_topic_ingestion_order(data):
    with tempfile.TemporaryDirectory() as directory:
        ordered, shuffled = (
            StoreHarness(Path(directory, "tidy")),
            StoreHarness(Path(directory, "untidy")),
        )
        story, label = st.sampled_from("abc"), st.sampled_from("xy")
        kind = st.sampled_from(["labels", "candidate", "corrections"])
        messages = [
            ordered.make_correction(story, label)
            if topic == "corrections"
            else ordered.make_label(story, label, topic=topic, model=model)
            for topic, story, label, model in data.draw(
                st.lists(st.tuples(kind, story, label, st.sampled_from(["old", "new"])), min_size=4)
            )
        ]
        ordered.ingest(*messages)
        # Topics are ingested independently, each in offset order.
        for topic in data.draw(st.permutations(["labels", "candidate", "corrections"])):
            for message in messages:
                shuffled.ingest(*[message] * 2 * (message.topic == topic))
        verdicts = (
            "SELECT story, model, revision, result = 'correct', predicted, truth FROM verdicts"
        )
        assert shuffled.query_rows(verdicts) == ordered.query_rows(verdicts)
        ordered.database.close()
        shuffled.database.close()


@pytest.mark.parametrize(("hits", "total"), [(0, 1), (1, 1), (43, 50), (8_700, 10_000)])
def test_interval_matches_scipy_wilson_interval(hits, total):
    expected = binomtest(hits, total).proportion_ci(method="wilson")
    assert statistics.Proportion(hits, total).interval == pytest.approx(tuple(expected), abs=1e-6)
