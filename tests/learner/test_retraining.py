import dataclasses
import multiprocessing
from concurrent.futures import Future

import pytest
from msgspec.structs import replace

from newsdesk.articles.errors import NewsdeskError
from newsdesk.learner.retraining import TrainingJob, start_child_process
from newsdesk.models import train
from newsdesk.models.settings import TrainingSettings
from tests.clusters import wait_until
from tests.learner.harness import Harness, generate_stories


@pytest.fixture(scope="module")
def stories(unseen):
    return generate_stories(unseen, 400)


@pytest.fixture
def pending(tmp_path, definition, model, stories):
    """A harness whose retraining has started, with the job and the future of its candidate."""
    jobs, future = [], Future()
    with Harness(
        tmp_path, {definition: model}, lambda job: jobs.append(job) or future, retrain_after=20
    ) as harness:
        harness.send_articles(stories, has_true_labels=True)
        yield harness, jobs[0], future


def get_outcome(harness):
    harness.advance()
    return harness.learner.state.last_retraining.outcome


def test_the_newest_fair_stories_are_held_out(pending, stories):
    harness, job, _ = pending
    oldest = [story.sequence for story in harness.engine.stories.values()][: len(stories) * 4 // 5]
    assert [story.sequence for story in job.stories] == oldest


def test_a_better_candidate_is_promoted_with_the_corrections_made_meanwhile(pending, model, unseen):
    harness, job, future = pending
    harness.correct_article(unseen[0], "culture/opera")
    future.set_result(candidate := job.train_candidate())
    assert get_outcome(harness) == "promoted"
    assert len(candidate.featuriser.keys) > len(model.featuriser.keys)
    [record] = harness.classify(unseen[:1])
    assert (record["model"], record["label"]) == (candidate.id, "culture/opera")


def test_a_worse_candidate_is_rejected(pending, articles):
    harness, _, future = pending
    future.set_result(train(articles[:30]))
    assert get_outcome(harness) == "rejected"
    assert len(harness.store.read_log(harness.facet)) == 1


def test_a_candidate_does_not_override_a_rollback(pending):
    harness, job, future = pending
    rollback = harness.store.rollback(harness.facet)
    future.set_result(job.train_candidate())
    assert get_outcome(harness) == "rejected"
    assert harness.store.get_current(harness.facet) == rollback


def test_a_failed_run_changes_nothing(pending):
    harness, _, future = pending
    before = harness.store.read_log(harness.facet), harness.read_update()
    future.set_exception(NewsdeskError("no memory"))
    assert get_outcome(harness) == "failed"
    assert (harness.store.read_log(harness.facet), harness.read_update()) == before


def test_a_story_that_is_deleted_before_training_reads_it_is_left_out(pending):
    harness, job, _ = pending
    for story_id in list(harness.engine.stories)[:100]:
        harness.engine.remove_story(story_id)
    harness.advance()
    assert job.train_candidate().history.articles == 160 + len(job.stories) - 100


def test_a_method_without_updates_is_retrained_on_its_schedule(tmp_path, definition, stories):
    knn = dataclasses.replace(definition, training_settings=TrainingSettings(method="knn"))
    with Harness(
        tmp_path, {knn: knn.train().model}, retrain_every=100, retrain_after=1000
    ) as harness:
        harness.send_articles(stories, has_true_labels=True)
        harness.advance(99)
        assert harness.learner.state.last_retraining is None
        harness.advance(1)
        assert (get_outcome(harness), harness.read_update()) == ("promoted", b"")


def test_the_label_map_is_applied_once(tmp_path, definition, stories):
    (path := tmp_path / "map.csv").write_text(
        "from,to\nsport/tennis,sport/cycling\nsport/cycling,sport/tennis\n"
    )
    swapped = dataclasses.replace(definition, training_settings=TrainingSettings(label_map=path))
    with Harness(tmp_path, {swapped: swapped.train().model}, retrain_after=20) as harness:
        harness.send_articles(stories, has_true_labels=True)
        assert get_outcome(harness) == "promoted"
        tennis = [
            replace(s, labels=("sport/cycling",)) for s in stories if "sport/tennis" in s.labels
        ]
        assert harness.measure_accuracy(tennis) > 0.9


def test_the_label_map_of_the_model_in_service_is_kept(tmp_path, definition, stories):
    (path := tmp_path / "map.csv").write_text("from,to\nsport/tennis,sport/rackets\n")
    renaming = dataclasses.replace(definition, training_settings=TrainingSettings(label_map=path))
    with Harness(tmp_path, {definition: renaming.train().model}, retrain_after=20) as harness:
        harness.send_articles(stories, has_true_labels=True)
        assert get_outcome(harness) == "promoted"
        assert "sport/tennis" not in harness.learner.model.labels


def test_a_killed_child_process_is_reported(definition, tmp_path):
    others = {*multiprocessing.active_children()}
    future = start_child_process(TrainingJob(definition, tmp_path / "learner.db", [], False))
    [child] = wait_until(lambda: {*multiprocessing.active_children()} - others)
    child.kill()
    with pytest.raises(NewsdeskError, match="training exited"):
        future.result(60)


@pytest.mark.heavy
def test_a_child_process_returns_its_model(definition, tmp_path):
    future = start_child_process(TrainingJob(definition, tmp_path / "learner.db", [], False))
    assert future.result(120).history.articles == 160
