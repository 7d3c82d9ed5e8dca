"""The learner without Kafka: it takes records of the final topic, and writes to the store."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ..articles.records import Article, LabelRecord, iter_facets
from ..articles.stories import DecisionState
from ..serving.project import FacetDefinition
from ..serving.store import ModelStore
from .examples import MAX_EXAMPLES
from .facet import FacetLearner, split_chunks
from .promotion import JobRunner, Retrainer
from .settings import LearningSettings
from .state import StateDatabase
from .stories import Feedback, Story

MAX_OPEN_STORIES = 20_000
"""Beyond this, the review windows of the oldest stories end early."""
MAX_RECENT_STORIES = MAX_EXAMPLES + MAX_OPEN_STORIES
MAX_OLDER_STORIES = 50_000
"""The limit on labelled stories that are kept, for retraining, beyond the recent ones."""


class Revision(NamedTuple):
    """A public, live record of the final topic."""

    key: bytes
    time: float
    record: LabelRecord
    position: str
    article: Article | None
    """None if the text is unchanged or unavailable."""
    decisions: Mapping[str, DecisionState] = {}
    """By facet, where the first is the empty string."""


class Engine:
    """Call `add_revisions` and `remove_story` in the order of the topic, and then `advance`.

    With `is_throttled`, refits and updates are spaced in real time.
    """

    def __init__(
        self,
        definitions: Mapping[str, FacetDefinition],
        store: ModelStore,
        database: StateDatabase,
        settings: LearningSettings,
        run_job: JobRunner,
        is_throttled: bool,
    ) -> None:
        self._definitions, self._store, self._database = definitions, store, database
        self._settings, self._run_job, self._is_throttled = settings, run_job, is_throttled
        self.stories = {story.id: story for story in database.read_stories()}
        self._open_stories = deque(s for s in self.stories.values() if not s.is_closed)
        self._sequence = database.read_value("sequence", int) or 1
        self._eviction_size = MAX_RECENT_STORIES
        self._unsaved: dict[str, Story] = {}
        self._unlearned: dict[str, dict[str, Story]] = {name: {} for name in definitions}
        self.learners: dict[str, FacetLearner] = {}
        self.retrainers: dict[str, Retrainer] = {}
        self.feedback_counts = Counter[tuple[str, str]]()
        """The number of examples since the start, by facet and kind."""

    def load_promotions(self) -> None:
        """Start learning for each facet that has a model, and adopt promotions and rollbacks."""
        for name, definition in self._definitions.items():
            promotion, learner = self._store.get_current(name), self.learners.get(name)
            if not promotion or (learner and learner.promotion == promotion):
                continue
            if learner:
                learner.load_promotion(promotion, self._sequence)
                continue
            resources = self._store, self._database
            learner = FacetLearner(promotion, *resources, self.stories.values(), self._sequence)
            self.learners[name] = learner
            self.retrainers[name] = Retrainer(learner, definition, self._settings, *resources)

    def needs_text(self, record: LabelRecord, position: str) -> bool:
        if story := self.stories.get(record["id"]):
            return story.revision != position
        # A record that was republished for a rename or a retag is not new traffic.
        facets = [facet for _, facet in iter_facets(record)]
        is_decided = any(facet.get("decided_by") == "editor" for facet in facets)
        return is_decided or not any("previous_label" in facet for facet in facets)

    def add_revisions(self, revisions: Sequence[Revision]) -> None:
        """Predict all new stories first, so that none of them is scored after its own feedback."""
        chunks = split_chunks([r.article for r in revisions if r.article])
        predicted = {name: iter(x.predict_feedback(chunks)) for name, x in self.learners.items()}
        for revision in revisions:
            story = self.stories.get(revision.record["id"])
            if revision.article:
                feedbacks = {name: next(values) for name, values in predicted.items()}
                story = self._store_text(story, revision, revision.article, feedbacks)
            if story:
                self._read_feedback(story, revision)

    def remove_story(self, story_id: str) -> None:
        """Erase a deleted or hidden story, and unlearn it."""
        if story := self.stories.get(story_id):
            self._delete_stories([story])
            for name, learner in self.learners.items():
                feedback = story.facets.get(name)
                learner.state.change_count += bool(feedback and feedback.labels is not None)

    def advance(self, now: float) -> None:
        """End the review windows up to `now`, learn, commit, publish updates, and retrain."""
        self._close_windows(now)
        for name, learner in self.learners.items():
            if learner.examples is not None:
                learner.add_examples(
                    learner.examples, self._unlearned[name].values(), learner.state.boundary
                )
            self._unlearned[name].clear()
            learner.fit_changes(now, self._is_throttled)
        self._evict_old_stories()
        self._save_state()
        for name, retrainer in self.retrainers.items():
            self.learners[name].publish_update(self._is_throttled)
            if not any(other.is_running for other in self.retrainers.values()):
                retrainer.start_if_due(now, self._sequence, self._run_job, self._is_throttled)
            if retrainer.finish_if_done(now, self._sequence):
                self.learners[name].fit_changes(now, self._is_throttled)
                self._save_state()
                self.learners[name].publish_update(self._is_throttled)

    def _store_text(
        self,
        story: Story | None,
        revision: Revision,
        article: Article,
        feedbacks: dict[str, Feedback],
    ) -> Story:
        if not story:
            story_id = revision.record["id"]
            story = Story(story_id, self._allocate_sequence(), revision.time, "", {})
            self.stories[story_id] = story
            self._open_stories.append(story)
        story.revision, story.facets = revision.position, feedbacks | story.facets
        text = msgspec.structs.replace(article, id=story.id)
        self._database.write_text(story.sequence, revision.key, text)
        return story

    def _read_feedback(self, story: Story, revision: Revision) -> None:
        first_name, self._unsaved[story.id] = next(iter(self._definitions)), story
        for record_name, record in iter_facets(revision.record):
            name = record_name or first_name
            feedback, learner = story.facets.get(name), self.learners.get(name)
            if not (feedback and learner):
                continue
            previous = msgspec.structs.replace(feedback)
            feedback.read_record(record, learner.updated_model.scheme)
            if revision.article and name == first_name:
                feedback.true_labels = learner.read_true_labels(revision.article)
            if feedback.is_fair and not previous.is_fair:
                learner.validate_feedback(feedback, revision.time)
            decision = revision.decisions.get(record_name or "")
            feedback.decision_time_ms = decision.timestamp_ms if decision else None
            is_new = feedback.is_newer_than(previous, has_new_text=bool(revision.article))
            learner.state.change_count += is_new and feedback.labels != previous.labels
            if revision.article or feedback != previous:
                self._renew_example(story, name, is_new)

    def _close_windows(self, now: float) -> None:
        window_seconds, open_stories = self._settings.review_window, self._open_stories
        while open_stories and (
            open_stories[0].time + window_seconds <= now or len(open_stories) > MAX_OPEN_STORIES
        ):
            story = open_stories.popleft()
            if self.stories.get(story.id) is not story:
                continue
            story.is_closed, self._unsaved[story.id] = True, story
            for name in story.facets.keys() & self.learners.keys():
                feedback = story.facets[name]
                if not feedback.is_fair:
                    end_time = min(story.time + window_seconds, now)
                    self.learners[name].validate_feedback(feedback, end_time)
                if feedback.labels is None:
                    self._renew_example(story, name)

    def _renew_example(self, story: Story, name: str, is_new: bool = True) -> None:
        """Unlearn the story's previous example, if any, and queue its current one, if any.

        Unless `is_new`, it keeps its sequence, so that a rollback that dropped it still applies.
        """
        self._remove_example(story, name)
        feedback, is_example = story.facets[name], story.is_example(name)
        if is_example:
            self._unlearned[name][story.id] = story
        if is_new:
            feedback.sequence = self._allocate_sequence() if is_example else 0
            if is_example:
                self.feedback_counts[name, _get_feedback_kind(feedback)] += 1

    def _remove_example(self, story: Story, name: str) -> None:
        self._unlearned[name].pop(story.id, None)
        if (examples := self.learners[name].examples) is not None:
            examples.remove_story(story.id)

    def _evict_old_stories(self) -> None:
        """Keep the recent stories and, of the older ones, the newest decisions and true labels."""
        if len(self.stories) <= self._eviction_size:
            return
        older = list(self.stories.values())[:-MAX_RECENT_STORIES]
        older.sort(key=_compute_retention_priority)
        unlabelled_count = sum(not _compute_retention_priority(story) for story in older)
        self._delete_stories(older[: max(unlabelled_count, len(older) - MAX_OLDER_STORIES)])
        self._eviction_size = len(self.stories) + MAX_RECENT_STORIES // 10

    def _delete_stories(self, stories: Iterable[Story]) -> None:
        self._database.delete_stories(stories := list(stories))
        for story in stories:
            del self.stories[story.id]
            self._unsaved.pop(story.id, None)
            for name in self.learners:
                self._remove_example(story, name)

    def _save_state(self) -> None:
        self._database.write_stories(self._unsaved.values())
        self._unsaved.clear()
        self._database.write_value("sequence", self._sequence)
        for learner in self.learners.values():
            learner.save_state()
        self._database.commit()

    def _allocate_sequence(self) -> int:
        self._sequence += 1
        return self._sequence - 1


def _get_feedback_kind(feedback: Feedback) -> str:
    if feedback.decision is not None:
        return "correction" if feedback.is_mistake else "confirmation"
    return "true_label" if feedback.true_labels else "uncorrected"


def _compute_retention_priority(story: Story) -> int:
    feedbacks = story.facets.values()
    return max(
        (2 if f.decision is not None else int(bool(f.true_labels)) for f in feedbacks), default=0
    )
