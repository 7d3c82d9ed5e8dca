import dataclasses

import pytest
from msgspec.structs import replace

from newsdesk.articles.errors import NewsdeskError
from newsdesk.learner import engine, examples
from newsdesk.learner.state import StateDatabase
from newsdesk.models import load, train
from tests.learner.harness import REVIEW_WINDOW, Harness, decide, generate_stories, get_other_label


@pytest.fixture
def story(unseen):
    return unseen[0]


@pytest.fixture
def other_label(model, story):
    return get_other_label(model, model.classify([story])[0]["label"])


def test_a_correction_changes_the_label_of_a_copy(harness, story, other_label):
    harness.correct_article(story, other_label)
    assert harness.get_label(story) == other_label


def test_a_label_in_another_spelling_is_the_existing_class(harness, story, other_label):
    harness.correct_article(story, other_label.upper().replace("/", " / "))
    assert (harness.get_label(story), harness.learner.examples.new_labels) == (other_label, [])


def test_a_label_that_the_label_map_renames_is_its_new_class(tmp_path, definition, articles, story):
    (path := tmp_path / "map.csv").write_text("from,to\nsport/cycling,sport/bikes\n")
    with Harness(tmp_path, {definition: train(articles[:160], label_map=path)}) as harness:
        harness.correct_article(story, "Sport/Cycling")
        assert harness.get_label(story) == "sport/bikes"


def test_spellings_of_a_new_section_make_one_class(harness, unseen):
    harness.correct_article(unseen[0], "Culture/Opera")
    harness.correct_article(unseen[1], "culture/opera")
    assert [harness.get_label(story) for story in unseen[:2]] == ["Culture/Opera"] * 2


def test_foreign_labels_of_articles_teach_nothing(harness, unseen):
    harness.send_articles(
        [replace(a, labels=("Top stories",)) for a in unseen], has_true_labels=True
    )
    assert harness.read_update() == b""


def test_a_correction_that_is_taken_back_is_unlearned_exactly(harness, unseen, story, other_label):
    harness.send_articles(unseen[1:40], has_true_labels=True)
    before = harness.read_update()
    record = harness.correct_article(story, other_label)
    assert harness.read_update() != before
    harness.send_records([record])
    assert harness.read_update() == before


def test_a_replaced_correction_leaves_no_trace(harness, model, story, other_label):
    record = harness.correct_article(story, other_label)
    expected = harness.read_update()
    for label in "culture/opera", other_label:
        harness.send_records([decide(record, label)])
    assert harness.read_update() == expected


def test_a_removed_story_is_unlearned_and_erased_from_the_disk(harness, story, other_label):
    def count_copies():
        paths = filter(lambda path: path.is_file(), harness.path.parent.rglob("*"))
        return sum(path.read_bytes().count(story.title.encode()) for path in paths)

    record = harness.correct_article(story, other_label)
    assert count_copies()
    harness.engine.remove_story(record["id"])
    harness.advance()
    assert (harness.read_update(), count_copies()) == (b"", 0)


def test_without_reviews_nothing_is_learned(harness, unseen):
    harness.send_articles(unseen)
    harness.advance(REVIEW_WINDOW)
    assert (len(harness.learner.examples), harness.read_update()) == (len(unseen), b"")


def test_an_uncorrected_story_is_learned_only_after_its_review_window(harness, unseen):
    harness.send_articles(unseen)
    harness.advance(REVIEW_WINDOW - 1)
    assert not harness.learner.examples


def test_a_rule_decision_is_no_example(harness, unseen):
    harness.send_articles(unseen, decided_by="rule")
    harness.advance(REVIEW_WINDOW)
    assert not harness.learner.examples


def test_partial_reviews_raise_accuracy(harness, unseen):
    stories = generate_stories(unseen, 2000)
    frozen_accuracy = harness.measure_accuracy(stories[1500:])
    for start in range(0, 1500, 300):
        harness.review_mistakes(stories[start : start + 300], step=3)
    assert harness.measure_accuracy(stories[1500:]) > frozen_accuracy + 0.02


def test_corrections_after_the_review_window_count_in_the_review_rate(harness, unseen):
    records = harness.send_articles(unseen)
    harness.advance(REVIEW_WINDOW)
    pairs = zip(records, unseen, strict=True)
    harness.send_records([decide(r, *a.labels) for r, a in pairs if r["label"] not in a.labels])
    assert harness.learner.examples.review_rate > 0.5


def test_a_restart_restores_the_update_and_the_open_stories(harness, unseen, story, other_label):
    harness.correct_article(story, other_label)
    harness.send_articles(unseen[1:])
    expected = harness.read_update()
    harness.restart()
    assert harness.read_update() == expected
    harness.advance(REVIEW_WINDOW)
    assert len(harness.learner.examples) == len(unseen)


def test_a_rollback_drops_what_was_learned_even_across_a_restart(harness, unseen, other_label):
    harness.correct_article(unseen[0], other_label)
    harness.store.rollback(harness.facet)
    harness.restart()
    harness.correct_article(unseen[1], "culture/opera")
    assert harness.get_label(unseen[0]) != other_label
    assert harness.get_label(unseen[1]) == "culture/opera"


def test_a_dropped_example_stays_dropped_when_its_record_is_republished(
    harness, unseen, other_label
):
    records = harness.send_articles(unseen[:5])
    harness.correct_article(unseen[5], "culture/opera")
    harness.advance(REVIEW_WINDOW)
    harness.store.rollback(harness.facet)
    harness.advance()
    harness.send_records([record | {"label": other_label} for record in records])
    assert len(harness.learner.examples) == 0


def test_a_model_that_is_promoted_by_hand_keeps_the_corrections(
    harness, model_file, story, other_label
):

    harness.correct_article(story, other_label)
    harness.store.promote(harness.facet, harness.store.add_model(load(model_file)), "by hand")
    harness.advance()
    assert harness.get_label(story) == other_label


def test_each_facet_learns_its_own_decisions(tmp_path, definition, model, story, other_label):
    second = dataclasses.replace(definition, name="desk")
    with Harness(tmp_path, {definition: model, second: model}) as harness:
        [record] = harness.send_articles([story])
        harness.send_records([record | {"facets": {"desk": decide(record, other_label)}}])
        assert harness.get_label(story, "desk") == other_label != harness.get_label(story)


def test_old_stories_are_evicted_before_old_decisions(
    tmp_path, definition, model, unseen, monkeypatch
):
    monkeypatch.setattr(engine, "MAX_RECENT_STORIES", 50)
    monkeypatch.setattr(engine, "MAX_OLDER_STORIES", 10)
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 30)
    with Harness(tmp_path, {definition: model}) as harness:
        harness.correct_article(unseen[0], "culture/opera")
        harness.send_articles(unseen[1:], has_true_labels=True)
        assert len(harness.database.read_stories()) == 60
        assert len(harness.learner.examples) <= 30
        assert harness.get_label(unseen[0]) == "culture/opera"


def test_another_file_is_not_taken_for_the_database(tmp_path):
    (path := tmp_path / "notes.txt").write_text("not a database, but long enough for a header" * 9)
    with pytest.raises(NewsdeskError, match=r"notes\.txt"):
        StateDatabase(path)
