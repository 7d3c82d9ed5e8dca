"""Sequeira's top-down hierarchy: an SVM at each node, searched with a beam.

Each node converts its children's margins to log probabilities, which are summed along a path, so
the scores of different nodes and depths are comparable.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..features.weighting import Vectors
from ..native.hash_table import Vocabulary
from ..native.jit import Array
from ..native.simd import LANES
from ..settings import TrainingSettings
from ..storage.parts import stored_as
from .base import Classifier
from .beam_search import LAST_CLASS, compute_path_contributions, search_tree
from .examples import Examples
from .linear import Linear
from .rbf import Rbf

INVERSE_TEMPERATURE = 5.0
MIN_LEAD = 0.01


@dataclass(eq=False)
class Hierarchical(Classifier, tag="Tree"):
    nodes: Array
    """In breadth-first order. A leaf is one class, and an inner node has two or more children."""
    term_count: int = field(metadata=stored_as("terms"))
    keys: Array
    rows: Linear
    """One row per key, and a last row of zeros. With `rbf`, support vectors replace terms."""
    intercepts: Array
    beam: int
    is_exclusive: bool = field(metadata=stored_as("exclusive"))
    """Whether an article belongs to exactly one child of a node."""
    rbf: Rbf | None
    inverse_temperature: float = field(metadata=stored_as("sharpness"))
    """Converts margins to log odds, before calibration. At 5, a margin of 1 is about 99%."""
    min_lead: float = field(metadata=stored_as("least_lead"))
    """The minimum lead of the predicted class over every class that the search pruned."""

    @classmethod
    def fit(cls, examples: Examples, settings: TrainingSettings) -> Self:
        from .fitting.top_down import fit_tree

        nodes, keys, rows, intercepts, rbf = fit_tree(examples, settings)
        weights = examples.vectors.shape[1], keys, Linear.from_weights(rows), intercepts
        is_exclusive = not examples.multi_label
        return cls(
            nodes, *weights, settings.beam or 2, is_exclusive, rbf, INVERSE_TEMPERATURE, MIN_LEAD
        )

    def __post_init__(self) -> None:
        self._validate_nodes()
        self.validate_array("intercepts", np.float32, len(self.nodes))
        row_count, width = self.rows.shape
        self.validate_array("keys", np.uint64, row_count - 1)
        self.validate_field("rows", 0 < width <= LANES, f"have 1 to {LANES} columns", width)
        self.validate_field("beam", self.beam > 0, "be positive")
        if self.rbf:
            actual = self.rbf.supports.postings.term_count
            constraint = f"have {self.term_count} terms"
            self.validate_field("rbf", actual == self.term_count, constraint, actual)
        self.validate_field(
            "inverse_temperature", 0 < self.inverse_temperature < 100, "be in (0, 100)"
        )
        self.validate_field("min_lead", 0 <= self.min_lead < 1, "be in [0, 1)")
        self._panels = Vocabulary(self.keys).slots, self.rows.lanes, self.rows.unit

    def _validate_nodes(self) -> None:
        self.validate_array("nodes", np.int64, None, 4)
        self.validate_field("nodes", len(self.nodes), "not be empty")
        size, (first_child, last_child, first_class, last_class) = len(self.nodes), self.nodes.T
        is_ordered = np.all((first_child > np.arange(size)) & (first_child <= last_child))
        self.validate_field("nodes", is_ordered, "list children after their parent")
        is_contiguous = np.array_equal(np.r_[1, last_child], np.r_[first_child, size])
        self.validate_field("nodes", is_contiguous, "have contiguous child ranges")
        has_classes = np.all((first_class >= 0) & (first_class < last_class))
        self.validate_field("nodes", has_classes, "have non-empty class ranges")
        is_nested = last_class.max() == last_class[0]
        self.validate_field("nodes", is_nested, "have class ranges within the root's")

    @property
    def shape(self) -> tuple[int, int]:
        return self.term_count, int(self.nodes[0, LAST_CLASS])

    def compute_scores(self, vectors: Vectors, buckets: Array) -> Array:
        inputs = self.rbf.compute_similarities(vectors) if self.rbf else vectors
        parameters = (
            min(self.beam, len(self.nodes)),
            self.is_exclusive,
            self.inverse_temperature,
            self.min_lead,
        )
        return search_tree(*inputs, self.nodes, self._panels, self.intercepts, *parameters)

    def compute_contributions(self, vectors: Vectors, buckets: Array, classes: Array) -> Array:
        inputs = self.rbf.compute_similarities(vectors) if self.rbf else vectors
        contributions = compute_path_contributions(*inputs, self.nodes, self._panels, classes)
        return (
            self.rbf.distribute_contributions(vectors, contributions) if self.rbf else contributions
        )
