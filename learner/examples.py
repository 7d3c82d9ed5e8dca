"""The examples of one model's online update, and the update that is fitted to them."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched, islice
from typing import NamedTuple

from ..articles.records import Article, normalize_label
from ..broker.timing import Deadline, Stopwatch
from ..models.model import DenseModel
from ..models.online.classes import MAX_NEW_CLASSES
from ..models.online.fitting import EncodedArticle, Example, ResidualFitter, encode_articles
from ..models.online.near_copies import MAX_SIGNATURES
from ..models.online.update import Update
from .estimates import REVIEW_RATE_RADIUS, estimate_review_rates
from .state import StateDatabase
from .stories import Feedback, Labels, Story, resolve_labels

MAX_EXAMPLES = 50_000
_MAX_STORED_PROBABILITIES = 1 << 23
_MIN_NEW_CLASS_SIZE = 5
"""Articles must arrive with an unknown label this often to make it a class. An editor needs one."""
_REFIT_PAUSE_FACTOR = 2
"""The pause after a refit, as a multiple of its duration."""


class _Entry(NamedTuple):
    story: Story
    feedback: Feedback
    article: EncodedArticle


class ExampleSet:
    """A new example takes one gradient step. A removed one is unlearned by a refit from zero."""

    def __init__(self, model: DenseModel, facet: str, database: StateDatabase) -> None:
        self._model, self._facet, self._database = model, facet, database
        self.max_size = min(MAX_EXAMPLES, _MAX_STORED_PROBABILITIES // len(model.labels))
        self._entries: dict[str, _Entry] = {}
        self._decisions: dict[str, _Entry] = {}
        self._unfitted: dict[str, _Entry] = {}
        self._new_labels: dict[str, str] = {}
        """Each new class, by its `normalize_label`."""
        self._fitter = ResidualFitter(model)
        self._needs_refit, self._refit_deadline = False, Deadline(0)
        self.has_changed = True
        """Whether `build_update` may return a new value."""
        self.review_rate = 0.0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def new_labels(self) -> list[str]:
        return self._fitter.classes.new_labels

    def add_stories(self, stories: Sequence[Story], is_trained_on: bool = False) -> None:
        """If the model `is_trained_on` them, their decisions only apply to near-copies."""
        for batch in batched(stories, 2000, strict=False):
            texts = self._database.read_texts([story.sequence for story in batch])
            articles: list[Article] = [texts[story.sequence] for story in batch]
            for story, article in zip(batch, encode_articles(self._model, articles), strict=True):
                self.remove_story(story.id)
                entry = _Entry(story, story.facets[self._facet], article)
                if not is_trained_on:
                    self._entries[story.id] = self._unfitted[story.id] = entry
                if entry.feedback.decision is not None:
                    self._decisions[story.id], self.has_changed = entry, True
        for story_id in [*islice(self._decisions, max(len(self._decisions) - MAX_SIGNATURES, 0))]:
            del self._decisions[story_id]
        if len(self._entries) > self.max_size:
            for story_id in [*islice(self._entries, len(self._entries) - self.max_size * 4 // 5)]:
                self._remove_entry(story_id)

    def remove_story(self, story_id: str) -> None:
        self._remove_entry(story_id)
        if self._decisions.pop(story_id, None):
            self.has_changed = True

    def fit_changes(self, is_throttled: bool) -> None:
        """With `is_throttled`, refits that only unlearn take at most a third of the time."""
        entries = list(self._unfitted.values())
        has_new_class = any(map(self._find_unknown_labels, entries)) and (
            self._select_new_labels().keys() - self._new_labels.keys()
        )
        is_due = self._refit_deadline.is_expired or not is_throttled
        if has_new_class or (self._needs_refit and is_due):
            self.refit()
        elif entries:
            context_size = len(entries) + 4 * REVIEW_RATE_RADIUS
            context = [*islice(reversed(self._entries.values()), context_size)]
            examples = self._build_examples(entries, context)
            examples = [example for example in examples.values() if example.review_rate != 0]
            self._fitter.fit_examples(examples)
            self.has_changed |= bool(examples)
            self._unfitted.clear()

    def refit(self) -> dict[str, Labels]:
        """Return, by story id, the labels that were predicted just before learning from it."""
        stopwatch, entries = Stopwatch(), list(self._entries.values())
        self._new_labels = self._select_new_labels()
        self._fitter = ResidualFitter(self._model, sorted(self._new_labels.values()))
        examples = self._build_examples(entries, entries)
        predictions = self._fitter.fit_examples(list(examples.values()))
        self._unfitted.clear()
        self._needs_refit, self.has_changed = False, True
        self._refit_deadline = Deadline(_REFIT_PAUSE_FACTOR * stopwatch.elapsed_seconds)
        return dict(zip(examples, predictions, strict=True))

    def build_update(self) -> Update | None:
        """Return None if nothing has been learned."""
        update = self._fitter.build_update(
            [
                Example(entry.article, self._resolve_labels(entry.feedback.decision or ()))
                for entry in self._decisions.values()
            ]
        )
        self.has_changed = False
        return update if len(update.row_indices) or len(update.signatures) else None

    def _remove_entry(self, story_id: str) -> None:
        if self._entries.pop(story_id, None):
            self._needs_refit = True
            self._unfitted.pop(story_id, None)

    def _resolve_labels(self, labels: Labels) -> Labels:
        classes = self._model.hierarchy.class_indices
        return tuple(
            label if label in classes else self._new_labels.get(normalize_label(label), label)
            for label in resolve_labels(self._model.scheme, labels)
        )

    def _find_unknown_labels(self, entry: _Entry) -> list[str]:
        """Return the correct labels of `entry` that are not classes of the frozen model."""
        if not (labels := entry.feedback.labels):
            return []
        classes = self._model.hierarchy.class_indices
        return [x for x in resolve_labels(self._model.scheme, labels) if x not in classes]

    def _select_new_labels(self) -> dict[str, str]:
        """Return the most frequent new classes, each in the spelling that was seen first."""
        counts, spellings = Counter[str](), {}
        for entry in (self._decisions | self._entries).values():
            for label in self._find_unknown_labels(entry):
                key = normalize_label(label)
                spellings.setdefault(key, label)
                counts[key] += 1 if entry.feedback.decision is None else _MIN_NEW_CLASS_SIZE
        frequent = counts.most_common(MAX_NEW_CLASSES)
        return {key: spellings[key] for key, count in frequent if count >= _MIN_NEW_CLASS_SIZE}

    def _build_examples(
        self, entries: Sequence[_Entry], context: Sequence[_Entry]
    ) -> dict[str, Example]:
        """Estimate the review rates from `context`, which includes `entries`."""
        closed = sorted(
            (
                e
                for e in context
                if e.story.is_closed and e.feedback.served and not e.feedback.is_fair
            ),
            key=lambda entry: entry.story.sequence,
        )
        rates = estimate_review_rates([entry.feedback for entry in closed]).tolist()
        rates_by_id = {entry.story.id: rate for entry, rate in zip(closed, rates, strict=True)}
        self.review_rate = rates[-1] if rates else self.review_rate
        classes, examples = self._fitter.classes.hierarchy.class_indices.keys(), {}
        for story, feedback, article in entries:
            is_known = (labels := feedback.labels) is not None
            labels = self._resolve_labels(labels if labels is not None else feedback.served)
            rate = None if is_known else rates_by_id.get(story.id, 0.0)
            if classes.isdisjoint(labels) and feedback.decision != ():
                rate = 0.0
            examples[story.id] = Example(article, labels, rate, feedback.is_fair)
        return examples
