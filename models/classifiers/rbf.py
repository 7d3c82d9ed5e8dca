"""The RBF kernel. For unit vectors, `exp(-gamma·|x - y|²)` is `exp(-2·gamma·(1 - cos))`.

The value at a cosine of 0 is subtracted, since the intercept already represents that constant.
"""

from dataclasses import dataclass

import numpy as np

from ..features.weighting import Vectors
from ..native.jit import Array, jit
from ..storage.parts import Part
from .inverted_index import InvertedIndex, PostingArrays, compute_cosines


@dataclass(eq=False)
class Rbf(Part, tag="Rbf"):
    supports: InvertedIndex
    gamma: float

    def compute_similarities(self, vectors: Vectors) -> Vectors:
        """Return each article as a vector of its kernel values with the support vectors."""
        values = self._compute_cosines(vectors)
        convert_to_similarities(values.reshape(-1), self.gamma)
        count, width = values.shape
        columns = np.tile(np.arange(width, dtype=np.uint32), count)
        return Vectors(np.arange(count + 1) * width, columns, values.ravel())

    def distribute_contributions(self, vectors: Vectors, contributions: Array) -> Array:
        """Distribute each support vector's contribution among the terms of its cosine."""
        rates = contributions.reshape(-1, self.supports.count) / np.maximum(
            self._compute_cosines(vectors), 1e-6
        )
        return _distribute_contributions(*vectors, self.supports.postings.arrays, rates)

    def _compute_cosines(self, vectors: Vectors) -> Array:
        return compute_cosines(*vectors, *self.supports.cosine_arguments)[
            :, : self.supports.count
        ].copy()


@jit
def convert_to_similarities(values: Array, gamma: float) -> None:
    """Replace the cosines in `values` with kernel values."""
    scale = np.float32(2 * gamma)
    baseline = np.exp(-scale)
    for index, cosine in enumerate(values):
        values[index] = np.exp(scale * (min(cosine, np.float32(1)) - np.float32(1))) - baseline


@jit
def _distribute_contributions(
    rows: Array, terms: Array, values: Array, postings: PostingArrays, rates: Array
) -> Array:
    starts, columns, weights = postings
    term_contributions = np.zeros_like(values)
    for article in range(len(rates)):
        for index in range(rows[article], rows[article + 1]):
            for entry in range(starts[terms[index]], starts[terms[index] + 1]):
                term_contributions[index] += (
                    rates[article, columns[entry]] * values[index] * weights[entry]
                )
    return term_contributions
