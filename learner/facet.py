"""Learning for one facet: it follows the store's promotions, and publishes updates to them."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import msgspec

from ..articles.errors import NewsdeskError
from ..articles.records import Article, LabelRecord, get_confidence, get_labels
from ..broker.timing import Deadline
from ..models.features.texts import Texts, iter_chunks
from ..models.model import Model
from ..models.online.near_copies import MAX_SIGNATURES
from ..models.online.update import UpdatedModel, is_updatable
from ..models.prediction import PredictionSettings, Predictor
from ..serving.store import ModelStore
from ..serving.store.index import Promotion
from .examples import ExampleSet
from .state import StateDatabase
from .stories import Feedback, Labels, Predictions, Story
from .validation import AccuracySeries, HarmGuard, Point

log = logging.getLogger(__name__)

AUTHOR = "newsdesk learn"
_MIN_PUBLISH_INTERVAL_SECONDS = 0.5
_PUBLISH_BYTES_PER_SECOND = 5_000_000
"""Loading updates at this rate takes about 1% of a worker's time."""
_KNOWN_LABEL_DECAY = 0.998


class Boundary(msgspec.Struct):
    """Separates the feedback that the online update learns from the feedback before it."""

    story_sequence: int = 0
    feedback_sequence: int = 0

    def is_before(self, story: Story, feedback: Feedback) -> bool:
        return story.sequence >= self.story_sequence or feedback.sequence >= self.feedback_sequence


class RetrainingResult(msgspec.Struct):
    time: float
    outcome: Literal["promoted", "rejected", "failed"]
    detail: str


class FacetState(msgspec.Struct):
    promotion_sequence: int = 0
    model_id: str = ""
    boundary: Boundary = msgspec.field(default_factory=Boundary)
    rollback_sequence: int = 0
    """Decisions before this were dropped by a rollback."""
    harmed_samples: set[str] = set()
    points: list[Point] = []
    change_count: int = 0
    """Labels that were added, changed or withdrawn since retraining last started."""
    retraining_time: float | None = None
    last_retraining: RetrainingResult | None = None
    known_label_balance: float = 0
    """A decaying count of articles whose true labels are classes, minus the other labelled ones."""


def predict_records(
    predictor: Predictor, chunks: Iterable[Texts], top: int = 1
) -> list[LabelRecord]:
    settings = PredictionSettings(top=top)
    batches = (predictor.predict_texts(texts, settings) for texts in chunks)
    return [record for batch in batches for record in batch.records.to_dicts()]


def split_chunks(articles: Sequence[Article]) -> list[Texts]:
    return [Texts(chunk) for chunk in iter_chunks(articles)]


class FacetLearner:
    """`stories` is a live view of the engine's stories, in order of arrival."""

    def __init__(
        self,
        promotion: Promotion,
        store: ModelStore,
        database: StateDatabase,
        stories: Collection[Story],
        sequence: int,
    ) -> None:
        self.name, self._store, self._database = promotion.facet, store, database
        self._stories = stories
        self.state = database.read_value(f"facet/{self.name}", FacetState)
        self._series = AccuracySeries(self.state.points)
        self._baseline: Model | None = None
        self.load_promotion(promotion, sequence)

    @property
    def stories(self) -> list[Story]:
        return [story for story in self._stories if self.name in story.facets]

    @property
    def is_suspended(self) -> bool:
        return bool(self.state.harmed_samples)

    @property
    def served_model(self) -> Predictor:
        return self.model if self.is_suspended else self.updated_model

    def load_promotion(
        self, promotion: Promotion, sequence: int, boundary: Boundary | None = None
    ) -> None:
        """Learn for `promotion`. `boundary` ends its training data, if the learner trained it.

        After a rollback, only feedback from `sequence` onwards is learned. A model that somebody
        else promoted gets all feedback since the last rollback.
        """
        model, state = self._store.load_model(promotion.model_id), self.state
        promotions = self._store.read_log(self.name)[: promotion.sequence]
        self._baseline = self._load_baseline(promotions, model)
        if (state.promotion_sequence, state.model_id) != (promotion.sequence, model.id):
            if any(entry.action == "rollback" for entry in promotions[state.promotion_sequence :]):
                state.rollback_sequence, state.change_count = sequence, 0
            state.boundary = boundary or Boundary(state.rollback_sequence, state.rollback_sequence)
            state.promotion_sequence, state.model_id = promotion.sequence, model.id
            state.harmed_samples.clear()
        self.promotion, self.promotions = promotion, promotions
        rollback_times = (p.time.timestamp() for p in promotions if p.action == "rollback")
        self._rollback_time_ms = 1000 * max(rollback_times, default=0)
        self.model, self.updated_model = model, model
        self._guard = HarmGuard(state.harmed_samples)
        self._update_id: str | None = None
        self._content, self._publish_deadline = b"", Deadline(0)
        self.published_id: str | None = None
        self._is_published = False
        self.examples = self.load_examples(model, state.boundary)
        log.info("facet %s: learning for model %s", self.name, model.id)

    def load_examples(self, model: Model, boundary: Boundary) -> ExampleSet | None:
        """Return None if `model` takes no online updates."""
        if not is_updatable(model):
            return None
        examples = ExampleSet(model, self.name, self._database)
        self.add_examples(examples, self.stories, boundary)
        return examples

    def add_examples(
        self, examples: ExampleSet, stories: Iterable[Story], boundary: Boundary
    ) -> None:
        """Skip the feedback that a rollback dropped."""
        trained_on, unseen = [], []
        for story in sorted(stories, key=lambda story: story.facets[self.name].sequence):
            feedback = story.facets[self.name]
            if self._is_rolled_back(feedback) or not story.is_example(self.name):
                continue
            if boundary.is_before(story, feedback):
                unseen.append(story)
            elif feedback.decision is not None:
                trained_on.append(story)
        overflow = unseen[: -examples.max_size]
        trained_on += [story for story in overflow if story.facets[self.name].decision is not None]
        examples.add_stories(trained_on[-MAX_SIGNATURES:], is_trained_on=True)
        examples.add_stories(unseen[-examples.max_size :])

    def predict_feedback(self, chunks: Sequence[Texts]) -> list[Feedback]:
        """Return new feedback for each article, as if the model in service had labelled it."""
        models: list[Predictor] = [self.updated_model, self.model, self._baseline or self.model]
        records = {model: predict_records(model, chunks) for model in {*models}}
        return [
            Feedback(
                Predictions(*map(get_labels, others)), get_labels(served), get_confidence(served)
            )
            for served, *others in zip(
                *(records[m] for m in (self.served_model, *models)), strict=True
            )
        ]

    def read_true_labels(self, article: Article) -> Labels:
        """Return none while most true labels are not classes, such as a feed's own categories."""
        scheme = self.updated_model.scheme
        if not (labels := scheme.normalise_labels(article.labels)):
            return ()
        is_known = not scheme.hierarchy.class_indices.keys().isdisjoint(labels)
        balance = self.state.known_label_balance * _KNOWN_LABEL_DECAY + (1 if is_known else -1)
        self.state.known_label_balance = balance
        return labels if balance > 0 else ()

    def validate_feedback(self, feedback: Feedback, now: float) -> None:
        self._series.add_feedback(feedback, now)
        self._guard.add_feedback(feedback)

    def fit_changes(self, now: float, is_throttled: bool) -> None:
        was_suspended = self.is_suspended
        self._series.add_due_points(now, self.model.multi_label)
        self._guard.evaluate_samples(self.model.multi_label)
        if self.is_suspended and not was_suspended:
            log.warning("facet %s: updates suspended: the model is better without them", self.name)
        elif was_suspended and not self.is_suspended:
            log.info("facet %s: updates resumed", self.name)
        if self.examples is not None:
            self.examples.fit_changes(is_throttled)

    def save_state(self) -> None:
        self._database.write_value(f"facet/{self.name}", self.state)

    def publish_update(self, is_throttled: bool) -> None:
        if self.examples is None or (is_throttled and not self._publish_deadline.is_expired):
            return
        if self.examples.has_changed and is_updatable(self.model):
            if update := self.examples.build_update():
                self._content, self._update_id = update.encode()
                self.updated_model = UpdatedModel(self.model, update, self._update_id)
            else:
                self._content, self._update_id, self.updated_model = b"", None, self.model
            seconds = len(self._content) / _PUBLISH_BYTES_PER_SECOND
            self._publish_deadline = Deadline(max(seconds, _MIN_PUBLISH_INTERVAL_SECONDS))
        update_id = None if self.is_suspended else self._update_id
        if update_id != self.published_id or not self._is_published:
            if update_id or self._store.get_update_version(self.promotion):
                self._store.write_update(self.promotion, self._content if update_id else b"")
            self.published_id, self._is_published = update_id, True

    def _is_rolled_back(self, feedback: Feedback) -> bool:
        """A decision from before the rollback may be read after it, as into a new database."""
        time_ms = feedback.decision_time_ms
        is_earlier_decision = time_ms is not None and time_ms < self._rollback_time_ms
        return is_earlier_decision or feedback.sequence < self.state.rollback_sequence

    def _load_baseline(self, promotions: Sequence[Promotion], model: Model) -> Model:
        """Return the last model that the learner did not promote, or `model` if it was pruned."""
        ids = [p.model_id for p in promotions if p.action == "promote" and p.author != AUTHOR]
        for loaded in model, self._baseline:
            if loaded and ids[-1:] == [loaded.id]:
                return loaded
        try:
            return self._store.load_model(ids[-1]) if ids else model
        except NewsdeskError:
            return model
