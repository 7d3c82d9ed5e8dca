"""Test whether a new model is significantly better than an old one, and find class regressions."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...articles.errors import NewsdeskError
from ...articles.records import normalize_label
from ..labels.label_map import LabelMap
from ..labels.significance import (
    Requirement,
    compare_paired_counts,
    compute_max_plausible_loss,
    compute_mcnemar_p_value,
)
from ..labels.verdict import LabelScheme, Verdict
from .metrics import ContingencyTable, find_ancestors
from .predictions import PredictionCollector

_MAX_ACCEPTED_LOSS = 0.05

VerdictPair = tuple[Verdict, Verdict]
"""The verdicts of the new and the old model on one article."""


@dataclass(frozen=True)
class ClassRegression:
    """A class whose F1 decreased. The field names are keys of `evaluate --json`."""

    label: str
    articles: int
    old_f1: float
    new_f1: float
    lost: int
    """Articles for which only the old model correctly predicted or omitted this class."""
    gained: int
    p_value: float


@dataclass(frozen=True)
class Comparison:
    old_model: str
    articles: int
    left_out: int
    """Articles that either model was trained on."""
    verdict: str
    """`better`, `worse` or `no clear difference`, in accuracy."""
    p_value: float
    gained: int
    lost: int
    old_accuracy: float
    new_accuracy: float
    difference_interval: tuple[float, float]
    old_macro_f1: float
    new_macro_f1: float
    worse_classes: list[ClassRegression]
    max_plausible_loss: float
    """The one-sided 95% upper bound of the loss in accuracy. It is negative after a clear gain."""
    missing_classes: list[str]
    """The old model's classes that the new model neither has nor maps."""
    revived_classes: list[str]
    """The new model's classes that the old model's label map had renamed or dropped."""

    def list_objections(self, requirement: Requirement) -> list[str]:
        """Return the reasons not to replace the old model. There are none if it passes."""
        objections = []
        if self.verdict == "worse" or (requirement == "better" and self.verdict != "better"):
            objections.append(f"the verdict is: {self.verdict}")
        elif self.verdict != "better" and self.max_plausible_loss > _MAX_ACCEPTED_LOSS:
            objections.append(
                f"{self.articles:,} articles are too little evidence: the new model may be "
                f"{100 * self.max_plausible_loss:.0f} points less accurate (the limit is "
                f"{100 * _MAX_ACCEPTED_LOSS:.0f})"
            )
        if self.missing_classes:
            objections.append(
                f"the new model lacks {_format_labels(self.missing_classes)}; if that is intended, "
                "train it with a --label-map that renames or drops them"
            )
        if self.revived_classes:
            objections.append(
                f"the new model has {_format_labels(self.revived_classes)}, which the old model's "
                "label map abolished; train it with the same --label-map"
            )
        return objections


def _format_labels(labels: list[str]) -> str:
    remainder = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    return ", ".join(repr(label[:80]) for label in labels[:5]) + remainder


def compare_models(new_run: PredictionCollector, old_run: PredictionCollector) -> Comparison:
    pairs = [
        (n, o) for n, o in zip(new_run.predictions, old_run.predictions, strict=True) if n and o
    ]
    unseen = [(n.verdict, o.verdict) for n, o in pairs if not (n.trained_on or o.trained_on)]
    schemes = new_run.model.scheme, old_run.model.scheme
    if not (unseen := _rescore_with_common_labels(unseen, *schemes)):
        raise NewsdeskError(
            f"cannot compare the models: one or the other was trained on each of these "
            f"{len(pairs):,} labelled articles; use articles that neither has seen"
        )
    changes = np.array([new.correct - old.correct for new, old in unseen])
    gained, lost = int((changes > 0).sum()), int((changes < 0).sum())
    verdict, p_value = compare_paired_counts(gained, lost)
    _reject_suspected_renames(unseen, verdict, *schemes)
    difference, margin = float(changes.mean()), 1.96 * float(changes.std()) / len(unseen) ** 0.5
    new_scheme, old_scheme = schemes
    new = ContingencyTable((pair[0] for pair in unseen), find_ancestors(new_scheme.hierarchy))
    old = ContingencyTable((pair[1] for pair in unseen), find_ancestors(old_scheme.hierarchy))
    return Comparison(
        old_model=old_run.model.id,
        articles=len(unseen),
        left_out=len(pairs) - len(unseen),
        verdict=verdict,
        p_value=p_value,
        gained=gained,
        lost=lost,
        old_accuracy=old.compute_averages()["accuracy"],
        new_accuracy=new.compute_averages()["accuracy"],
        difference_interval=(max(-1.0, difference - margin), min(1.0, difference + margin)),
        old_macro_f1=old.compute_averages()["macro_f1"],
        new_macro_f1=new.compute_averages()["macro_f1"],
        worse_classes=_find_regressions(unseen, new, old),
        max_plausible_loss=compute_max_plausible_loss(gained, lost, len(unseen)),
        missing_classes=[
            label
            for label in old_scheme.hierarchy.labels
            if not (_has_label(new_scheme, label) or _is_mapped(new_scheme, label))
        ],
        revived_classes=[
            label
            for label in new_scheme.hierarchy.labels
            if _is_mapped(old_scheme, label) and not _has_label(old_scheme, label)
        ],
    )


def _rescore_with_common_labels(
    pairs: list[VerdictPair], new: LabelScheme, old: LabelScheme
) -> list[VerdictPair]:
    """Score both models by one rule, applying a model's label map to the labels that it lacks."""

    @functools.cache
    def to_common_labels(labels: tuple[str, ...]) -> tuple[str, ...]:
        for scheme in old, new:
            mapped = (
                label if _has_label(scheme, label) else scheme.label_map.apply(label)
                for label in labels
            )
            labels = tuple(dict.fromkeys(map(new.hierarchy.resolve_label, filter(None, mapped))))
        return labels

    common_scheme = LabelScheme(new.hierarchy, LabelMap(), new.multi_label or old.multi_label)
    score_prediction = common_scheme.score_prediction
    rescored = (
        [
            score_prediction(to_common_labels(pair[0].truth), to_common_labels(v.predicted))
            for v in pair
        ]
        for pair in pairs
    )
    return [
        (new_verdict, old_verdict)
        for new_verdict, old_verdict in rescored
        if new_verdict and old_verdict
    ]


def _reject_suspected_renames(
    pairs: list[VerdictPair], verdict: str, new: LabelScheme, old: LabelScheme
) -> None:
    """Raise if `verdict` depends on a label that neither the other model nor any article has.

    Such a label may be the former name of a renamed section.
    """
    true_keys = {normalize_label(label) for pair in pairs for label in pair[0].truth}
    unmatched_counts: Counter[str] = Counter()

    def is_possibly_correct(model_verdict: Verdict, other_scheme: LabelScheme) -> bool:
        unmatched = [
            label
            for label in model_verdict.predicted
            if normalize_label(label) not in true_keys and not _has_label(other_scheme, label)
        ]
        unmatched_counts.update(unmatched)
        return model_verdict.correct or bool(unmatched)

    changes = Counter(is_possibly_correct(n, old) - is_possibly_correct(o, new) for n, o in pairs)
    if compare_paired_counts(changes[1], changes[-1])[0] != verdict:
        names = ", ".join(
            f"{label!r} ({count:,} times)" for label, count in unmatched_counts.most_common(3)
        )
        raise NewsdeskError(
            f"cannot compare the models: one predicts {names}, which neither the other model nor "
            "any article has, and the verdict depends on it. If a section was renamed, merged or "
            "dropped, train the new model with a --label-map that records the change"
        )


def _has_label(scheme: LabelScheme, label: str) -> bool:
    return scheme.hierarchy.resolve_label(label) in scheme.hierarchy.classes_under


def _is_mapped(scheme: LabelScheme, label: str) -> bool:
    return normalize_label(scheme.label_map.apply(label)) != normalize_label(label)


def _find_regressions(
    pairs: list[VerdictPair], new: ContingencyTable, old: ContingencyTable
) -> list[ClassRegression]:
    """Return the most significant first. Classes match by key, since spellings may differ."""
    gained: Counter[str] = Counter()
    lost: Counter[str] = Counter()
    for new_verdict, old_verdict in pairs:
        new_errors, old_errors = _get_label_errors(new_verdict), _get_label_errors(old_verdict)
        gained.update(old_errors - new_errors)
        lost.update(new_errors - old_errors)
    old_f1 = {normalize_label(score.label): score.f1 for score in old.compute_class_scores()}
    regressions = []
    for score in new.compute_class_scores():
        key = normalize_label(score.label)
        if score.f1 < old_f1.get(key, 0):
            discordant_counts = lost[key], gained[key]
            regressions.append(
                ClassRegression(
                    score.label,
                    score.articles,
                    old_f1[key],
                    score.f1,
                    *discordant_counts,
                    compute_mcnemar_p_value(*discordant_counts),
                )
            )
    return sorted(regressions, key=lambda s: (s.lost <= s.gained, s.p_value, -s.articles))


def _get_label_errors(verdict: Verdict) -> set[str]:
    return {*map(normalize_label, verdict.truth)} ^ {*map(normalize_label, verdict.predicted)}
