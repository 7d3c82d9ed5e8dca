"""Tag models take no online updates, so they learn from editors by retraining."""

import pytest

from newsdesk.articles.records import Article
from newsdesk.learner.backtest import run_job, write_archive
from newsdesk.learner.retraining import start_child_process
from newsdesk.models.settings import TrainingSettings
from newsdesk.serving.project import FacetDefinition
from tests.clusters import wait_until
from tests.learner.harness import REVIEW_WINDOW, Harness, decide
from tests.models.test_tags import NAMES, make_named_articles

NEW_TAG = "mining"


@pytest.fixture
def names(tmp_path):
    (path := tmp_path / "names.csv").write_text(NAMES)
    return path


def create_harness(names, has_archive=True, run_job=run_job):
    definition = FacetDefinition("tags", training_settings=TrainingSettings(names=names))
    if has_archive:
        archive = make_named_articles(200, 0)
        definition = write_archive(definition, archive, names.with_name("archive.jsonl"))
    models = {definition: definition.train().model}
    return Harness(names.parent, models, run_job, retrain_after=20)


def make_mining_articles(start, count):
    return [
        Article(body=f"Oslo: ore{n % 7} shaft{n % 5} copper{n % 3} filler{n % 12} item{n}")
        for n in range(start, start + count)
    ]


def retrain_on_corrections(harness):
    """Editors add `NEW_TAG` to 80 stories. Return the result of retraining."""
    records = harness.send_articles(make_mining_articles(0, 80))
    harness.send_records([decide(record, "Oslo", NEW_TAG) for record in records])
    harness.advance(REVIEW_WINDOW)
    return wait_until(lambda: harness.advance() or harness.learner.state.last_retraining, 120)


@pytest.mark.parametrize(
    ("has_archive", "runner"),
    [
        (True, run_job),
        (False, run_job),
        pytest.param(True, start_child_process, marks=pytest.mark.heavy),
    ],
)
def test_a_tag_that_editors_add_is_learned(names, has_archive, runner):
    with create_harness(names, has_archive, runner) as harness:
        unseen = make_mining_articles(100, 1)
        assert NEW_TAG not in harness.classify(unseen)[0]["labels"]
        result = retrain_on_corrections(harness)
        assert result.outcome == "promoted", result.detail
        [record, other] = harness.classify([*unseen, Article(body="Georgia votes on its budget")])
        assert sorted(record["labels"]) == ["Oslo", NEW_TAG]
        assert [entity["id"] for entity in record["entities"]] == ["o"]
        assert other["labels"] in (["Georgia (g1)"], ["Georgia (g2)"])


def test_a_tag_that_was_deleted_from_the_list_stays_deleted(names):
    with create_harness(names) as harness:
        story = make_named_articles(3, 1)[2]
        assert harness.get_label(story) == "Oslo"
        names.write_text(NAMES.replace("o,Oslo,place\n", ""))
        records = harness.send_articles(make_mining_articles(0, 80))
        harness.send_records([decide(record, NEW_TAG) for record in records])
        harness.advance(REVIEW_WINDOW)
        assert harness.learner.state.last_retraining.outcome == "promoted"
        assert "Oslo" not in harness.classify([story])[0]["labels"]
