"""The model for many tags and for names, which scores only each article's candidate tags."""

import dataclasses
import functools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...articles.output.columns import Columns, RecordColumns, define_struct
from ..confidence import assign_label_sets
from ..explain import MAX_WORD_CHARACTERS, find_evidence_words
from ..features.featuriser import Features, count_words
from ..features.texts import Texts
from ..features.weighting import ALL_WORDS, KNOWN_WORDS
from ..label_records import RecordBuilder
from ..labels.hierarchy import Hierarchy, rename_classes
from ..labels.label_map import LabelMap
from ..model import Model, TrainingMetadata
from ..native.jit import Array, jit
from ..prediction import PredictionBatch, PredictionSettings
from ..storage.parts import Part
from . import mentions
from .candidates import FEATURE_COUNT, CandidateGenerator, compute_priors, compute_probabilities
from .mentions import MentionFinder, Mentions
from .reranker import Reranker
from .sparse_rows import compute_max_length
from .tag_list import TagList, read_tag_list
from .tag_table import TagTable

_EvidenceWord = define_struct("word", "weight")


@dataclass(eq=False)
class DecisionRule(Part, tag="TagDecisionRule"):
    threshold: float
    min_top_probability: float
    """The most probable tag is assigned even below `threshold`, if it exceeds this."""
    slope: float = 1.0
    shift: float = 0.0
    """Platt scaling of the probability that the whole set is correct."""

    def __post_init__(self) -> None:
        self.validate_field("threshold", 0 < self.threshold < 1, "be in (0, 1)")
        self.validate_field("min_top_probability", self.min_top_probability >= 0, "be at least 0")

    def assign_labels(self, probabilities: Array, min_confidence: float) -> tuple[Array, Array]:
        thresholds = np.full(probabilities.shape[1], self.threshold, np.float32)
        return assign_label_sets(probabilities, thresholds, min_confidence, self.slope, self.shift)


class TagScores(NamedTuple):
    features: Features | None
    mentions: Mentions
    tags: Array
    """Shape (articles, candidates). """
    probabilities: Array
    """Those of `tags`, and 0 past an article's last candidate."""


@dataclass(eq=False)
class TagModel(Model, tag="TagModel"):
    """Without a corpus it has only `tag_list`, and the mentions alone decide."""

    tag_list: TagList
    prior_weights: Array
    """Logistic regression weights for `mentions.FEATURES`."""
    decision_rule: DecisionRule
    label_map: LabelMap
    history: TrainingMetadata
    trained_tags: Hierarchy | None = None
    generator: CandidateGenerator | None = None
    reranker: Reranker | None = None
    removed_tags: list[str] = field(default_factory=list)
    """Trained tags that have been deleted from the tag list."""
    max_characters: int | None = None
    """Bodies are truncated to this length if the corpus had only short texts."""

    def __post_init__(self) -> None:
        self.validate_array("prior_weights", np.float32, len(mentions.FEATURES))
        tag_count = len(self.trained_tags.class_indices) if self.trained_tags else 0
        sizes = (
            len(self.history.class_sizes),
            len(self.generator.tag_features) if self.generator else 0,
        )
        is_valid = sizes == (tag_count, tag_count)
        self.validate_field("trained_tags", is_valid, f"match the counts {sizes}", tag_count)
        count = self.reranker.feature_count if self.reranker else FEATURE_COUNT
        self.validate_field(
            "reranker", count == FEATURE_COUNT, f"take {FEATURE_COUNT} features", count
        )
        self._table = TagTable(self.trained_tags, self.tag_list, set(self.removed_tags))
        self.hierarchy = self._table.hierarchy
        self._derive_attributes(multi_label=True)

    @functools.cached_property
    def _finder(self) -> MentionFinder:
        return MentionFinder(self._table)

    @functools.cached_property
    def _record_builder(self) -> RecordBuilder:
        rule, reason = self.decision_rule, "the article is about no tag that the model knows"
        return RecordBuilder(self.id, self.hierarchy, rule, rule.min_top_probability, reason)

    def with_names(self, path: str | os.PathLike[str]) -> Model:
        tag_list = read_tag_list(Path(path), self.tag_list)
        if vars(tag_list) == vars(self.tag_list):
            return self
        trained = self.trained_tags and rename_classes(
            self.trained_tags, self._find_renames(tag_list)
        )
        removed = _find_removed_tags(trained, tag_list, self.ever_listed_tags)
        model = dataclasses.replace(
            self, tag_list=tag_list, trained_tags=trained, removed_tags=removed
        )
        model.base_id = self.base_id
        return model

    @property
    def ever_listed_tags(self) -> set[str]:
        return {*self.removed_tags, *self.tag_list.labels}

    def exclude_deleted_tags(self, ever_listed_tags: set[str]) -> Model:
        """Return the model without those of an earlier model's listed tags that its list lacks."""
        removed = _find_removed_tags(self.trained_tags, self.tag_list, ever_listed_tags)
        return dataclasses.replace(self, removed_tags=removed) if removed else self

    def build_entity(self, label: str) -> Any:
        """Return the `Entity` struct of `label`, or None if the tag list lacks it."""
        return self._table.build_entity(label, "")

    @functools.cached_property
    def entity_fields(self) -> dict[str, tuple[str, str, str]]:
        """The value of `ModelCard.entities`."""
        tags = self.tag_list
        rows = zip(tags.ids, tags.types, tags.wikidata, strict=True)
        return {label: row for label, row in zip(tags.labels, rows, strict=True) if any(row)}

    def _find_renames(self, tag_list: TagList) -> dict[str, str]:
        """Map each trained tag that `tag_list` has under another label to that label."""
        trained, listed = self.labels[: len(self.history.class_sizes)], {*tag_list.labels}
        ids = dict(zip(self.tag_list.labels, self.tag_list.ids, strict=True))
        spellings = {label: ids.get(label) or label for label in trained if label not in listed}
        labels, renames, taken = tag_list.find_labels(spellings.values()), {}, {*trained}
        for label, spelling in spellings.items():
            if (new_label := labels.get(spelling)) and new_label not in taken:
                renames[label] = new_label
                taken.add(new_label)
        return renames

    def _score(self, texts: Texts) -> TagScores:
        if self.generator:
            features, tag_mentions, candidates = self.generator.generate(
                texts, self._finder, self.prior_weights
            )
            probabilities = compute_probabilities(candidates.values, self.reranker)
        else:
            features, tag_mentions = None, self._finder.find(texts.words, None)
            candidates = tag_mentions.suggestions
            probabilities = compute_priors(candidates.values, self.prior_weights)
        padded = pad_candidates(*candidates[:2], probabilities, self._table.is_active)
        return TagScores(features, tag_mentions, *padded)

    def predict_texts(self, texts: Texts, settings: PredictionSettings) -> PredictionBatch:
        scores = self._score(texts := texts.truncate(self.max_characters))
        columns = self._record_builder.build_columns(
            texts.articles, scores.probabilities, settings.min_confidence, settings.top, scores.tags
        )
        if self.tag_list.labels:
            columns["entities"] = self._build_entities(columns, scores.mentions, texts)
        if settings.explain:
            columns["evidence"] = self._build_evidence(columns, scores, texts)
        if features := scores.features:
            return PredictionBatch(
                RecordColumns(columns), features.word_count, features.unknown_count
            )
        return PredictionBatch(
            RecordColumns(columns), int(count_words(texts.words.word_offsets).sum()), 0
        )

    def _find_mention_texts(
        self, label_sets: list[list[str]], tag_mentions: Mentions, texts: Texts
    ) -> list[list[str]]:
        """Return the text that first mentions each label of each article, or ""."""
        offsets, tags = (array.tolist() for array in tag_mentions.suggestions[:2])
        text, spans, results = texts.words.text, tag_mentions.spans.tolist(), []
        for labels, start, end in zip(label_sets, offsets, offsets[1:], strict=False):
            by_label = {self.labels[tags[index]]: spans[index] for index in range(start, end)}
            results.append([text[slice(*by_label.get(label, (0, 0)))] for label in labels])
        return results

    def _build_entities(
        self, columns: Columns, tag_mentions: Mentions, texts: Texts
    ) -> list[list[Any]]:
        label_sets = columns["labels"]
        pairs = zip(
            label_sets, self._find_mention_texts(label_sets, tag_mentions, texts), strict=True
        )
        return [
            [*filter(None, map(self._table.build_entity, *pair, strict=True))] for pair in pairs
        ]

    def _build_evidence(self, columns: Columns, scores: TagScores, texts: Texts) -> list[list[Any]]:
        """The words that raise the top tag's margin or, if there are none, its mention."""
        best = scores.probabilities.argmax(axis=1)
        tags = scores.tags[np.arange(len(best)), best]
        evidence: list[list[Any]] = [[] for _ in best]
        if self.generator and scores.features:
            contributions = self.generator.tree.compute_contributions(scores.features.vectors, tags)
            evidence = find_evidence_words(scores.features, contributions)
        top_labels = [[self.labels[tag]] for tag in tags.tolist()]
        for row, [text] in enumerate(self._find_mention_texts(top_labels, scores.mentions, texts)):
            if not columns["label"][row]:
                evidence[row] = []
            elif text and not evidence[row]:
                evidence[row] = [
                    _EvidenceWord(text[:MAX_WORD_CHARACTERS], columns["confidence"][row])
                ]
        return evidence

    def _compute_probabilities(self, texts: Texts) -> Array:
        _, _, tags, probabilities = self._score(texts.truncate(self.max_characters))
        dense = np.zeros((len(tags), len(self.labels)), np.float32)
        np.add.at(dense, (np.arange(len(tags))[:, None], tags), probabilities)
        return dense

    def compute_coverage(self, texts: Texts) -> Array:
        if self.generator:
            statistics = self.generator.featuriser.transform(texts).word_statistics
            return statistics[:, KNOWN_WORDS] / np.maximum(statistics[:, ALL_WORDS], 1)
        counts = np.diff(self._finder.find(texts.words, None).suggestions.offsets)
        return counts / np.maximum(count_words(texts.words.word_offsets), 1)


def _find_removed_tags(
    trained_tags: Hierarchy | None, tag_list: TagList, ever_listed_tags: set[str]
) -> list[str]:
    unlisted = ever_listed_tags - {*tag_list.labels}
    return [label for label in trained_tags.labels if label in unlisted] if trained_tags else []


@jit
def pad_candidates(
    offsets: Array, tags: Array, probabilities: Array, is_active: Array
) -> tuple[Array, Array]:
    """Return `tags` and `probabilities` with one row per article, and at least one column."""
    width = max(compute_max_length(offsets), 1)
    padded_tags = np.zeros((len(offsets) - 1, width), np.int32)
    padded = np.zeros(padded_tags.shape, np.float32)
    for article in range(len(padded)):
        for column, index in enumerate(range(offsets[article], offsets[article + 1])):
            padded_tags[article, column] = tags[index]
            padded[article, column] = probabilities[index] if is_active[tags[index]] else 0
    return padded_tags, padded
