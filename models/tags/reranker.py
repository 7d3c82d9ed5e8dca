"""A small neural network that converts a candidate tag's features to its probability."""

from dataclasses import dataclass

import numpy as np

from ..native.jit import Array, jit
from ..native.simd import LANES, allocate_aligned_rows, load_row, multiply_add, store_row
from ..storage.parts import Part


@dataclass(eq=False)
class Reranker(Part, tag="Reranker"):
    """Two hidden layers of `LANES` rectified units. The last row of each array is the intercept."""

    bounds: Array
    """Each feature's (minimum, maximum) in training. It is clipped to avoid extrapolation."""
    first_layer: Array
    second_layer: Array
    output_layer: Array

    def __post_init__(self) -> None:
        self.validate_array("first_layer", np.float32, None, LANES)
        self.validate_array("second_layer", np.float32, LANES + 1, LANES)
        self.validate_array("output_layer", np.float32, LANES + 1)
        self.feature_count = len(self.first_layer) - 1
        self.validate_array("bounds", np.float32, self.feature_count, 2)

    def compute_probabilities(self, features: Array) -> Array:
        return _run_network(
            features, self.bounds, self.first_layer, self.second_layer, self.output_layer
        )


@jit
def _run_network(
    features: Array, bounds: Array, first_layer: Array, second_layer: Array, output_layer: Array
) -> Array:
    """Each row is computed alone, so that a probability does not depend on the batch."""
    probabilities, hidden = (
        np.empty(len(features), np.float32),
        allocate_aligned_rows(1, np.float32),
    )
    zero = np.float32(0)
    for row in range(len(features)):
        total = load_row(first_layer, len(first_layer) - 1)
        for column in range(features.shape[1]):
            value = min(max(features[row, column], bounds[column, 0]), bounds[column, 1])
            total = multiply_add(total, load_row(first_layer, column), value)
        store_row(hidden, 0, total)
        total = load_row(second_layer, LANES)
        for unit in range(LANES):
            total = multiply_add(total, load_row(second_layer, unit), max(hidden[0, unit], zero))
        store_row(hidden, 0, total)
        log_odds = output_layer[LANES]
        for unit in range(LANES):
            log_odds += output_layer[unit] * max(hidden[0, unit], zero)
        probabilities[row] = 1 / (1 + np.exp(-log_odds))
    return probabilities
