"""Detects out-of-domain text, from its word statistics and from the margin of its top class."""

from dataclasses import astuple, dataclass, field
from typing import Any, Self

import numpy as np
from msgspec import UNSET

from ..articles.output.columns import Columns
from .confidence import assign_length_buckets
from .features.weighting import ALL_WORDS, KNOWN_WORDS, SURPRISAL
from .native.jit import Array, jit
from .storage.parts import OMIT_IF_EMPTY, Part, stored_as

WORD_VARIANCE = 6.0
DECAY_WIDTH = 3.0
MIN_KNOWN_WORDS = 3.0
MIN_CONFIDENCE_WEIGHT = 0.05
QUANTILE_COUNT = 50
MAX_GROUPS, MIN_GROUP_SIZE = 8, 150
SCALE_SMOOTHING = 5.0
"""The number of texts of average margin that are added to each class."""


@dataclass(eq=False)
class OutOfDomainScorer(Part, tag="Familiarity"):
    """Computes a weight from 0 to 1 that lowers the confidence for out-of-domain text.

    After L2 normalisation, one known word scores like a whole article, and a foreign text like an
    unusual one. The words' surprisal, log(N/df), reveals both: its sum is too low in the first
    case, and its mean too high in the second.
    """

    unknown_surprisal: float = field(metadata=stored_as("unknown"))
    """The surprisal of an unknown word, log N: also the information that identifies one article."""
    typical_surprisal: float = field(metadata=stored_as("usual"))
    """The median, over the training articles, of the mean surprisal per word."""
    variance: float
    word_variance: float
    """The variance of one word's surprisal, which lets the mean of a short text deviate more."""
    max_z_score: float = field(metadata=stored_as("limit"))
    """The weight decreases once the mean surprisal is this many standard deviations too high."""
    decay_width: float = field(metadata=stored_as("fall"))
    """The number of further standard deviations over which the weight decreases to its minimum."""
    min_known_fraction: float = field(metadata=stored_as("least_known"))
    """Below this, and below each of the next three fields, the weight decreases in proportion."""
    min_known_words: float = field(metadata=stored_as("few_words"))
    min_surprisal_ratio: float = field(metadata=stored_as("least_surprise"))
    """Applies to the total surprisal of the known words, divided by `unknown_surprisal`."""
    min_diversity: float = field(metadata=stored_as("least_variety"))
    """Applies to distinct terms / sqrt(known words), which is low for repetitive text."""
    min_confidence_weight: float = field(metadata=stored_as("least_trust"))

    @classmethod
    def fit(cls, word_statistics: Array, term_counts: Array, excerpt_statistics: Array) -> Self:
        """Fit to the `word_statistics` and distinct `term_counts` of the training articles.

        `excerpt_statistics` describes their shortest excerpts. Calibration already covers texts
        like those, so they set the minimum lengths.
        """
        low_quantiles = np.quantile(excerpt_statistics, 0.05, axis=0)
        unknown_surprisal = float(np.log(len(word_statistics)))
        has_words = word_statistics[:, ALL_WORDS] > 0
        words = word_statistics[has_words, ALL_WORDS]
        known = word_statistics[has_words, KNOWN_WORDS]
        means = (
            word_statistics[has_words, SURPRISAL] + unknown_surprisal * (words - known)
        ) / words
        typical_surprisal = float(np.median(means))
        variance = max(
            float(np.mean((means - typical_surprisal) ** 2 - WORD_VARIANCE / words)), 0.02
        )
        z_scores = (means - typical_surprisal) / np.sqrt(variance + WORD_VARIANCE / words)
        diversity = term_counts[has_words] / np.sqrt(np.maximum(known, 1))
        return cls(
            unknown_surprisal=unknown_surprisal,
            typical_surprisal=typical_surprisal,
            variance=variance,
            word_variance=WORD_VARIANCE,
            max_z_score=float(np.clip(np.quantile(z_scores, 0.99), 2.5, 5)),
            decay_width=DECAY_WIDTH,
            min_known_fraction=float(0.4 * np.mean(known / words)),
            min_known_words=float(np.clip(low_quantiles[KNOWN_WORDS], 1, MIN_KNOWN_WORDS)),
            min_surprisal_ratio=float(
                np.clip(low_quantiles[SURPRISAL] / unknown_surprisal, 0.3, 1)
            ),
            min_diversity=min(float(np.quantile(diversity, 0.01)) / 2, 1.0),
            min_confidence_weight=MIN_CONFIDENCE_WEIGHT,
        )

    def __post_init__(self) -> None:
        is_valid = 0 <= self.min_confidence_weight <= 1
        self.validate_field("min_confidence_weight", is_valid, "be in [0, 1]")
        self._parameters = np.array(astuple(self), float)

    def compute_confidence_weights(self, word_statistics: Array, rows: Array) -> Array:
        """Return each article's weight: from 0, if none of its words is known, to 1."""
        return _compute_confidence_weights(word_statistics, rows, self._parameters)


@dataclass(eq=False)
class Typicality(Part, tag="Typicality"):
    """The quantile of an article's margin among held-out texts of similar length.

    The margin is the top score minus the mean score, divided by the top class's scale. The scales
    keep a stream with more stories of an easy class from hiding an unknown section.

    One low value means little. A low mean over many articles indicates an unknown section.
    """

    limits: Array
    """The maximum term count of each length group except the last."""
    quantiles: Array
    """Shape (groups, quantiles): the margins at the midpoints of equal-frequency bins."""
    has_titles: bool = field(metadata=stored_as("titled"))
    """Whether the held-out texts had titles. If so, an article without one is not ranked."""
    class_scales: list[float] | None = field(default=None, metadata=OMIT_IF_EMPTY)
    """The relative mean margin of the texts predicted as each class. None in older files, whose
    margin is the top score minus the second."""

    @classmethod
    def fit(
        cls, scores: Array, weights: Array, term_counts: Array, buckets: Array, has_titles: bool
    ) -> Self:
        """No group spans two length buckets, since each bucket's scores have their own scale."""
        limits, levels = [], (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
        for bucket_counts in (term_counts[buckets == bucket] for bucket in np.unique(buckets)):
            group_count = int(np.clip(len(bucket_counts) // MIN_GROUP_SIZE, 1, MAX_GROUPS))
            limits += np.quantile(
                bucket_counts, np.arange(1, group_count + 1) / group_count, method="lower"
            ).tolist()
        limits = np.unique(limits)[:-1].astype(float)
        groups, class_count = np.searchsorted(limits, term_counts), scores.shape[1]
        margins, classes = _compute_margins(scores, np.ones(class_count)), scores.argmax(axis=1)
        group_means = np.bincount(groups, weights * margins) / np.bincount(groups, weights)
        ratios = margins / np.maximum(group_means, 1e-9)[groups]
        scales = (np.bincount(classes, weights * ratios, class_count) + SCALE_SMOOTHING) / (
            np.bincount(classes, weights, class_count) + SCALE_SMOOTHING
        )
        margins = _compute_margins(scores, scales)
        quantiles = [
            np.quantile(margins[rows], levels, weights=weights[rows], method="inverted_cdf")
            for rows in (groups == group_index for group_index in range(len(limits) + 1))
        ]
        return cls(limits, np.array(quantiles, np.float32), has_titles, scales.tolist())

    def __post_init__(self) -> None:
        self.validate_array("limits", np.float64, None)
        self.validate_array("quantiles", np.float32, len(self.limits) + 1, None)
        self.validate_field("quantiles", self.quantiles.size, "not be empty")
        self._class_scales = np.array(self.class_scales or [], float)
        self.validate_field("class_scales", (self._class_scales > 0).all(), "be positive")

    def build_column(self, columns: Columns, scores: Array, rows: Array) -> list[Any]:
        """Return each record's typicality from 0 to 1, or `UNSET` if it cannot be ranked."""
        ranks = _compute_ranks(scores, self._class_scales, rows, self.limits, self.quantiles)
        is_title_optional = not self.has_titles
        if all(columns["label"]) and (is_title_optional or all(columns["title"])):
            return ranks.tolist()
        fields = ranks.tolist(), columns["title"], columns["label"], columns["alternatives"]
        return [
            rank if (title or is_title_optional) and (label or alternatives) else UNSET
            for rank, title, label, alternatives in zip(*fields, strict=True)
        ]


@jit
def _compute_confidence_weights(word_statistics: Array, rows: Array, parameters: Array) -> Array:
    unknown_surprisal, typical_surprisal, variance, word_variance = parameters[:4]
    max_z_score, decay_width, min_known_fraction, min_known_words = parameters[4:8]
    min_surprisal_ratio, min_diversity, min_confidence_weight = parameters[8:]
    weights = np.zeros(len(word_statistics))
    for article in range(len(word_statistics)):
        words, known, surprisal = word_statistics[article]
        if known:
            mean = (surprisal + unknown_surprisal * (words - known)) / words
            z_score = (mean - typical_surprisal) / np.sqrt(variance + word_variance / words)
            diversity = (rows[article + 1] - rows[article]) / np.sqrt(known)
            weight = min(
                known / min_known_words, surprisal / unknown_surprisal / min_surprisal_ratio
            )
            weight = min(weight, known / words / min_known_fraction, diversity / min_diversity)
            weights[article] = max(
                min(1.0, weight, 1 - (z_score - max_z_score) / decay_width), min_confidence_weight
            )
    return weights


@jit
def _compute_margins(scores: Array, class_scales: Array) -> Array:
    """Return each row's top score minus its mean, divided by the top class's scale.

    Unless there is one of `class_scales` per class, return the top score minus the second.
    """
    margins, class_count = np.empty(len(scores), np.float32), scores.shape[1]
    for article, row in enumerate(scores):
        best = second = np.float32(-np.inf)
        total, top_class = np.float32(0), 0
        for label, score in enumerate(row):
            top_class = label if score > best else top_class
            best, second, total = max(best, score), max(second, min(best, score)), total + score
        if len(class_scales) == class_count:
            margins[article] = (best - total / class_count) / class_scales[top_class]
        else:
            margins[article] = best - second
    return margins


@jit
def _compute_ranks(
    scores: Array, class_scales: Array, rows: Array, limits: Array, quantiles: Array
) -> Array:
    """Return the fraction of quantiles below each article's margin. A tie counts as half."""
    ranks, groups = np.empty(len(scores)), assign_length_buckets(rows, limits)
    for article, margin in enumerate(_compute_margins(scores, class_scales)):
        group_quantiles, half_ranks = quantiles[groups[article]], 0
        for index in range(len(group_quantiles)):
            half_ranks += (group_quantiles[index] < margin) + (group_quantiles[index] <= margin)
        ranks[article] = np.rint(50 * half_ranks / len(group_quantiles)) / 100
    return ranks
