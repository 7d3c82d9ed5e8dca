"""Upgrades the description in an older model file to the current format, one version at a time.

Tags and fields appear under their stored names. The constants are those that released files were
trained and calibrated with, and must never change.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

_RENAMED_IN_2 = {"Featuriser": {"rarities": "idf"}, "History": {"views": "shares"}}
_ADDED_IN_2: dict[str, Fields] = {
    "Featuriser": {
        "boosts": [1, 0.4, 0.35, 0.5, 0.6, 0.6, 0.7, 0.2, 0.15],
        "lead_words": 30,
        "opening_words": 4,
        "prefix_letters": 5,
    },
    "Normaliser": {"longest_form": 64},
    "Tree": {"sharpness": 5, "least_lead": 0.01},
    "OneLabel": {"largest_gap": 20, "least_top": 0.002, "most_rival": 0.999},
    "Familiarity": {
        "word_variance": 6,
        "fall": 3,
        "few_words": 3,
        "least_surprise": 1,
        "least_variety": 0,
        "least_trust": 0.05,
    },
}
_PER_BUCKET_IN_2 = {
    "OneLabel": ["sharpness", "slope", "lead", "shift"],
    "ManyLabels": ["sharpness", "trailing"],
}


def _migrate_to_version_2(part: Fields) -> Fields:
    """Version 1 did not store the constants that affect a label, and had one length bucket."""
    renamed = _RENAMED_IN_2.get(part["kind"], {})
    fields = {renamed.get(name, name): value for name, value in part.items()}
    per_bucket = {name: [fields[name]] for name in _PER_BUCKET_IN_2.get(part["kind"], [])}
    return fields | per_bucket | _ADDED_IN_2.get(part["kind"], {})


_STEPS: list[Callable[[Fields], Fields]] = [_migrate_to_version_2]
VERSION = len(_STEPS) + 1


def migrate(part: Fields, version: int) -> Fields:
    """Return the fields of `part`, upgraded from `version`. The key `kind` holds its tag."""
    for step in _STEPS[version - 1 :]:
        part = step(part)
    return part
