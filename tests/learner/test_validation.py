import random

import pytest

from newsdesk.learner.estimates import compare_predictions, estimate_review_rates
from newsdesk.learner.stories import Feedback, Predictions
from newsdesk.learner.validation import AccuracySeries
from tests.learner.harness import REVIEW_WINDOW, decide, generate_stories

RIGHT, WRONG, OTHER = ("right",), ("wrong",), ("other",)


def simulate_feedback(story_count, correction_rate, confirmation_rate=0.0):
    """Return the feedback on a calibrated model that is correct on 70% of the stories."""
    generator, feedbacks = random.Random(0), []
    for _ in range(story_count):
        confidence = generator.uniform(0.4, 1)
        served = RIGHT if generator.random() < confidence else WRONG
        is_decided = generator.random() < (
            confirmation_rate if served == RIGHT else correction_rate
        )
        predictions = Predictions(served, served, served)
        feedbacks.append(Feedback(predictions, served, confidence, RIGHT if is_decided else None))
    return feedbacks


@pytest.mark.parametrize("rate", [0, 0.3, 0.8])
def test_the_review_rate_is_the_fraction_of_mistakes_that_are_corrected(rate):
    rates = estimate_review_rates(simulate_feedback(5000, rate))
    assert rates.mean() == pytest.approx(rate, abs=0.04)


def test_the_review_rate_is_zero_after_reviews_stop():
    rates = estimate_review_rates(simulate_feedback(1000, 0.5) + simulate_feedback(1000, 0))
    assert rates[:800].min() > 0.3
    assert not rates[1200:].any()


def test_a_random_queue_says_nothing_about_the_unopened_stories():
    assert estimate_review_rates(simulate_feedback(5000, 0.3, 0.3)).mean() < 0.05


@pytest.mark.parametrize("fix_rate", [0.1, 0.9])
def test_a_gain_is_estimated_from_corrections_alone(fix_rate):
    generator, feedbacks = random.Random(1), simulate_feedback(5000, 0.3)
    served = [feedback.served for feedback in feedbacks]
    new = [
        labels
        if generator.random() < feedback.confidence
        else RIGHT
        if labels == WRONG and generator.random() < fix_rate
        else OTHER
        for feedback, labels in zip(feedbacks, served, strict=True)
    ]
    gain = compare_predictions(feedbacks, new, served, is_multi_label=False)
    assert gain.value == pytest.approx(new.count(RIGHT) - served.count(RIGHT), abs=100)


def test_the_series_keeps_all_stories_in_a_bounded_number_of_points():
    series, feedback = (
        AccuracySeries([]),
        Feedback(Predictions(RIGHT, WRONG, WRONG), RIGHT, 1, true_labels=RIGHT),
    )
    for second in range(30_000):
        series.add_feedback(feedback, second)
    series.add_due_points(1e9, is_multi_label=False)
    assert len(series.points) == 100
    assert sum(point.story_count for point in series.points) == 30_000
    assert {(point.accuracy, point.frozen_accuracy) for point in series.points} == {(1, 0)}


def test_stories_are_scored_before_they_are_learned(harness, unseen):
    frozen_accuracy = harness.measure_accuracy(stories := generate_stories(unseen, 200))
    harness.send_articles(stories, has_true_labels=True)
    harness.advance(10)
    [point] = harness.learner.state.points
    assert point.accuracy == point.frozen_accuracy == pytest.approx(frozen_accuracy)
    assert harness.measure_accuracy(stories) > frozen_accuracy


def test_copies_that_were_served_before_an_update_do_not_suspend_it(harness, model, unseen):
    harness.correct_article(unseen[0], "culture/opera")
    [stale] = model.classify(unseen[:1])
    harness.send_articles(unseen[:1] * 100, label=stale["label"], confidence=0.99)
    harness.advance(REVIEW_WINDOW)
    assert not harness.learner.is_suspended


def test_an_update_that_editors_keep_reversing_is_suspended(harness, model, unseen):
    harness.correct_article(unseen[0], "culture/opera")
    label = model.classify(unseen[:1])[0]["label"]
    harness.send_records([decide(r, label) for r in harness.send_articles(unseen[:1] * 40)])
    harness.advance(REVIEW_WINDOW)
    assert harness.learner.is_suspended


@pytest.fixture
def poisoned(harness, unseen):
    """A harness whose update was learned from wrong corrections, and then audited."""
    records = harness.send_articles(generate_stories(unseen, 300))
    harness.send_records([decide(record, "sport/tennis") for record in records])
    assert harness.read_update()
    stories = generate_stories(unseen, 60, seed=1)
    pairs = zip(harness.send_articles(stories), stories, strict=True)
    harness.send_records([decide(record, *story.labels, audit=True) for record, story in pairs])
    return harness


def test_a_harmful_update_is_withdrawn_and_stays_so_after_a_restart(poisoned):
    assert poisoned.learner.is_suspended
    poisoned.restart()
    assert (poisoned.learner.is_suspended, poisoned.read_update()) == (True, b"")


def test_updates_resume_once_they_do_no_harm(poisoned, unseen):
    for seed in range(2, 12):
        poisoned.send_articles(generate_stories(unseen, 200, seed), has_true_labels=True)
    assert not poisoned.learner.is_suspended
    assert poisoned.read_update()
