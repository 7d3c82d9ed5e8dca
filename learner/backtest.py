"""Replays a dated archive through the engine, with simulated editors and without Kafka."""

import math
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..articles.errors import NewsdeskError
from ..articles.messages import encode_article
from ..articles.records import Article, LabelRecord
from ..articles.settings import ParserSettings
from ..models.model import Model
from ..serving.project import FacetDefinition
from ..serving.store import ModelStore
from .engine import Engine, Revision
from .facet import predict_records, split_chunks
from .retraining import TrainingJob
from .settings import LearningSettings
from .state import StateDatabase
from .stories import Labels

_MAX_BATCH_SIZE = 500
_INITIAL_TRAINING_FRACTION = 0.25


class Outcome(NamedTuple):
    article: Article
    record: LabelRecord
    is_correct: bool
    is_frozen_correct: bool


Reviewer = Callable[[Sequence[Outcome]], dict[int, Labels]]
"""Returns the editors' decisions on one day's stories, by index."""


class BacktestResult(NamedTuple):
    outcomes: list[Outcome]
    decision_count: int
    retraining_outcomes: dict[str, int]
    suspended_count: int
    """The number of stories that were labelled while the harm guard suspended updates."""


@dataclass
class MistakeReviewer:
    """Corrects each mistake with the probability `review_rate`."""

    review_rate: float
    seed: int = 0

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)

    def __call__(self, outcomes: Sequence[Outcome]) -> dict[int, Labels]:
        return {
            index: outcome.article.labels
            for index, outcome in enumerate(outcomes)
            if self._random.random() < self.review_rate and not outcome.is_correct
        }


def select_stream(
    corpus: Sequence[Article], model: Model | None
) -> tuple[list[Article], list[Article]]:
    """Return the training articles of a new model, and the articles to replay, in date order.

    A new model is needed only if `model` is None or was trained on most of `corpus`.
    """
    articles = [article for article in corpus if article.labels and not article.no_text]
    if undated := [article for article in articles if not article.date]:
        raise NewsdeskError(
            f"a backtest needs dates, but {len(undated):,} of {len(articles):,} labelled articles "
            f"have none, such as {undated[0].id!r}; name the column with --field date=COLUMN"
        )
    if len(articles) < 2:
        raise NewsdeskError(f"a backtest needs 2 or more labelled articles, got {len(articles)}")
    articles.sort(key=_get_timestamp)
    if model and (is_seen := model.was_trained_on(articles)).mean() < 0.5:
        # Only a prefix is dropped: a later repetition of a training story is real traffic.
        start = int((is_seen - 0.5).cumsum().argmax()) + 1 if is_seen[0] else 0
        return [], articles[min(start, len(articles) - 1) :]
    split = math.ceil(len(articles) * _INITIAL_TRAINING_FRACTION)
    return articles[:split], articles[split:]


def write_archive(
    definition: FacetDefinition, articles: Sequence[Article], path: Path
) -> FacetDefinition:
    """Write `articles` to `path`, and return `definition` with that as its only archive."""
    path.write_bytes(b"".join(encode_article(article) + b"\n" for article in articles))
    return replace(definition, archive=(path,), parser_settings=ParserSettings())


def run_backtest(
    definition: FacetDefinition,
    model: Model,
    stream: Sequence[Article],
    settings: LearningSettings,
    review: Reviewer,
    has_true_labels: bool = False,
    report_progress: Callable[[str], object] = str,
) -> BacktestResult:
    """Label each day's stories, and deliver all feedback on them at the end of that day."""
    outcomes: list[Outcome] = []
    decision_count = suspended_count = 0
    with (
        tempfile.TemporaryDirectory(prefix="newsdesk-backtest-") as directory,
        StateDatabase(Path(directory, "learner.db")) as database,
    ):
        store, name = ModelStore(Path(directory, "store"), keep_models=2), definition.name
        store.promote(name, store.add_model(model), "backtest")
        settings = replace(settings, review_window=0)
        engine = Engine({name: definition}, store, database, settings, run_job, is_throttled=False)
        engine.load_promotions()
        learner = engine.learners[name]
        for day in iter_days(stream):
            chunks, now = split_chunks(day), _get_timestamp(day[-1])
            records = predict_records(learner.served_model, chunks, top=2)
            day_outcomes = [
                Outcome(
                    article, record, *(_is_correct(model, article, r) for r in (record, frozen))
                )
                for article, record, frozen in zip(
                    day, records, predict_records(model, chunks), strict=True
                )
            ]
            decisions = {
                index: model.scheme.normalise_labels(labels)
                for index, labels in review(day_outcomes).items()
            }
            engine.add_revisions(
                list(_build_revisions(day_outcomes, decisions, has_true_labels, now))
            )
            outcomes += day_outcomes
            decision_count += len(decisions)
            suspended_count += len(day) * learner.is_suspended
            report_progress(f"Replaying: {len(outcomes):,} of {len(stream):,} articles")
            engine.advance(now)
        retraining_outcomes = dict(engine.retrainers[name].outcomes)
    return BacktestResult(outcomes, decision_count, retraining_outcomes, suspended_count)


def run_job(job: TrainingJob) -> Future[Model]:
    """Train in this process: simulated time stands still meanwhile."""
    result = Future[Model]()
    try:
        result.set_result(job.train_candidate())
    except NewsdeskError as error:
        result.set_exception(error)
    return result


def iter_days(stream: Sequence[Article]) -> Iterator[Sequence[Article]]:
    """Ids are replaced, since an archive may repeat them or have none."""
    articles = (msgspec.structs.replace(a, id=f"backtest-{i}") for i, a in enumerate(stream))
    for _, day in groupby(articles, lambda article: _get_timestamp(article) // 86_400):
        yield from batched(day, _MAX_BATCH_SIZE, strict=False)


def _build_revisions(
    outcomes: Sequence[Outcome], decisions: dict[int, Labels], has_true_labels: bool, now: float
) -> Iterator[Revision]:
    """Yield what the final topic would hold: the model's records, then the editors'."""
    for article, record, *_ in outcomes:
        text = article if has_true_labels else msgspec.structs.replace(article, labels=())
        yield Revision(article.id.encode(), now, record, article.id, text)
    for index, labels in decisions.items():
        record = outcomes[index].record.copy()
        record["labels"], record["decided_by"] = list(labels), "editor"
        yield Revision(record["id"].encode(), now, record, record["id"], None)


def _is_correct(model: Model, article: Article, record: LabelRecord) -> bool:
    verdict = model.compute_verdict(article, record)
    return verdict is None or verdict.correct


def _get_timestamp(article: Article) -> float:
    try:
        date = datetime.fromisoformat(article.date or "")
    except ValueError:
        raise NewsdeskError(
            f"article {article.id!r} has an invalid date: {article.date!r}"
        ) from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
