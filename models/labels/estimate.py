"""Estimate accuracy without true labels. `evaluate`, the worker and the monitor share this formula.

Mean confidence estimates accuracy only if every story belongs to a class that the model knows.
Mean typicality is 0.5 for such stories, and stories of unknown classes lower it.
deploy/prometheus/recording.yml repeats the formula.
"""

EXPECTED_TYPICALITY = 0.5
"""The mean for stories of known classes, and the default for a record without `typicality`."""
SLOPE = 3.0
"""Stories of unknown classes average about 1/6, so the mean can fall by 1/3 at most."""


def estimate_known_fraction(mean_typicality: float) -> float:
    """Return the estimated fraction of stories that belong to a class that the model knows."""
    return min(max(1 - SLOPE * (EXPECTED_TYPICALITY - mean_typicality), 0.0), 1.0)


def estimate_accuracy(mean_confidence: float, mean_typicality: float) -> float:
    return mean_confidence * estimate_known_fraction(mean_typicality)
