"""Decides when a facet is retrained, and whether the candidate is promoted."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple

from ..articles.records import get_labels
from ..broker.timing import Interval
from ..models.model import Model
from ..models.tags.model import TagModel
from ..serving.project import FacetDefinition
from ..serving.store import ModelStore
from ..serving.store.index import Promotion
from .estimates import compare_predictions
from .examples import ExampleSet
from .facet import AUTHOR, Boundary, FacetLearner, RetrainingResult, predict_records, split_chunks
from .retraining import ReviewedStory, TrainingJob, select_holdout
from .settings import LearningSettings
from .state import StateDatabase
from .stories import Labels, Story

log = logging.getLogger(__name__)

_MIN_CHANGES = 300
_CHANGES_PER_TRAINING_ARTICLE = 0.25
_HOLDOUT_RETRY_SECONDS = 2

JobRunner = Callable[[TrainingJob], Future[Model]]


class _Run(NamedTuple):
    promotion: Promotion
    boundary: Boundary
    change_count: int
    holdout: list[Story]
    candidate: Future[Model]


class Retrainer:
    def __init__(
        self,
        learner: FacetLearner,
        definition: FacetDefinition,
        settings: LearningSettings,
        store: ModelStore,
        database: StateDatabase,
    ) -> None:
        self._learner, self._definition, self._settings = learner, definition, settings
        self._store, self._database = store, database
        self._run: _Run | None = None
        self._holdout_interval = Interval(_HOLDOUT_RETRY_SECONDS)
        self.outcomes = Counter(promoted=0, rejected=0, failed=0)

    @property
    def is_running(self) -> bool:
        return self._run is not None

    def start_if_due(
        self, now: float, sequence: int, run_job: JobRunner, is_throttled: bool
    ) -> None:
        learner, state = self._learner, self._learner.state
        state.retraining_time = state.retraining_time or now
        if not self._is_due(now - state.retraining_time):
            return
        if is_throttled and not self._holdout_interval.reset_if_due():
            return
        stories = learner.stories
        # The model in service may have been trained on the stories before its boundary.
        unseen = [s for s in stories if s.sequence >= state.boundary.story_sequence]
        if not (holdout := select_holdout(unseen, learner.name)):
            return
        reviewed = self._list_reviewed([s for s in stories if s.sequence < holdout[0].sequence])
        log.info("facet %s: retraining with %d labelled stories", learner.name, len(reviewed))
        model = learner.model
        job = TrainingJob(
            self._definition, self._database.path, reviewed, model.multi_label, model.label_map
        )
        boundary = Boundary(holdout[0].sequence, sequence)
        self._run = _Run(learner.promotion, boundary, state.change_count, holdout, run_job(job))

    def finish_if_done(self, now: float, sequence: int) -> bool:
        """Return whether a run has ended. A run that a restart interrupts remains due."""
        if not (self._run and self._run.candidate.done()):
            return False
        run, self._run = self._run, None
        try:
            outcome, detail = self._promote_if_no_worse(run, sequence)
        except Exception as error:  # Whatever went wrong, the model in service is unchanged.
            outcome, detail = "failed", str(error)
        level = logging.ERROR if outcome == "failed" else logging.INFO
        log.log(level, "facet %s: retraining %s: %s", self._learner.name, outcome, detail)
        self.outcomes[outcome] += 1
        state = self._learner.state
        state.last_retraining, state.retraining_time = RetrainingResult(now, outcome, detail), now
        # After a failure, the next scheduled run is due even without a new label.
        state.change_count = max(state.change_count - run.change_count, outcome == "failed")
        return True

    def _is_due(self, elapsed_seconds: float) -> bool:
        settings, definition, state = self._settings, self._definition, self._learner.state
        has_sources = (
            definition.archive
            or definition.supervision.unlabelled
            or definition.training_settings.taxonomy
            or definition.training_settings.names
        )
        if not (settings.retrain and has_sources):
            return False
        min_changes = settings.retrain_after or max(
            _MIN_CHANGES, _CHANGES_PER_TRAINING_ARTICLE * self._learner.model.history.articles
        )
        is_scheduled = settings.retrain_every and elapsed_seconds >= settings.retrain_every
        return bool(is_scheduled and state.change_count) or state.change_count >= min_changes

    def _list_reviewed(self, stories: Sequence[Story]) -> list[ReviewedStory]:
        """An article's own label that has not become a class is omitted."""
        classes, reviewed = self._learner.updated_model.scheme.hierarchy.class_indices, []
        for story in stories:
            feedback = story.facets[self._learner.name]
            if feedback.decision:
                review = "audit" if feedback.is_fair else "selected"
                reviewed.append(
                    ReviewedStory(story.sequence, story.time, feedback.decision, review)
                )
            elif labels := feedback.labels:
                if self._learner.examples is not None:
                    labels = tuple(label for label in labels if label in classes)
                reviewed.append(ReviewedStory(story.sequence, story.time, labels, None))
        return reviewed

    def _promote_if_no_worse(
        self, run: _Run, sequence: int
    ) -> tuple[Literal["promoted", "rejected"], str]:
        learner, candidate = self._learner, run.candidate.result()
        if run.promotion != learner.promotion:
            return "rejected", "another model was promoted during training"
        current = learner.model
        if isinstance(current, TagModel) and isinstance(candidate, TagModel):
            # The archive still has the tags that were deleted from the list since it was trained.
            candidate = candidate.exclude_deleted_tags(current.ever_listed_tags)
            if names := self._definition.training_settings.names:
                current = current.with_names(names)  # As the workers serve it.
        kept = {story.sequence for story in learner.stories}
        holdout = [story for story in run.holdout if story.sequence in kept]
        new = self._predict(candidate, learner.load_examples(candidate, run.boundary), holdout)
        old = self._predict(current, None if learner.is_suspended else learner.examples, holdout)
        feedbacks = [story.facets[learner.name] for story in holdout]
        gain = compare_predictions(feedbacks, new, old, candidate.multi_label).value
        # Wrong corrections favour a candidate that was trained on such, but cannot sway the audit.
        fair_new = [n if f.is_fair else o for f, n, o in zip(feedbacks, new, old, strict=True)]
        fair_gain = compare_predictions(feedbacks, fair_new, old, candidate.multi_label).value
        is_worse = min(gain, fair_gain) < 0
        points = 100 * (min(gain, fair_gain) if is_worse else gain) / max(len(holdout), 1)
        detail = f"{points:+.1f} points on the newest {len(holdout):,} stories"
        if is_worse or not holdout:
            return "rejected", detail
        self._store.add_model(candidate)
        promotion = self._store.promote(
            learner.name, candidate.id, f"retrained: {detail}", run.promotion, AUTHOR
        )
        learner.load_promotion(promotion, sequence, run.boundary)
        return "promoted", f"model {candidate.id}, {detail}"

    def _predict(
        self, model: Model, examples: ExampleSet | None, stories: Sequence[Story]
    ) -> list[Labels]:
        """Predict each story with the update that was learned from the feedback before it."""
        predictions = {} if examples is None else examples.refit()
        others = [story for story in stories if story.id not in predictions]
        texts = self._database.read_texts([story.sequence for story in others])
        records = predict_records(model, split_chunks([texts[s.sequence] for s in others]))
        predictions |= {s.id: get_labels(r) for s, r in zip(others, records, strict=True)}
        return [predictions[story.id] for story in stories]
