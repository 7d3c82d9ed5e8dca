"""Format an evaluation as plain-text sentences and tables, for the terminal and the report."""

from collections.abc import Mapping
from dataclasses import dataclass

from .comparison import Comparison
from .summary import Evaluation


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    text_columns: int = 1
    """The number of leading columns that hold text. The other columns are numeric."""


class Scorecard:
    def __init__(self, evaluation: Evaluation, names: Mapping[str, str]) -> None:
        self._evaluation = evaluation
        self._names = names

    def format_true_label(self, label: str | None) -> str:
        """`label` is None if a multi-label model predicted a label in addition to the true ones."""
        return "(extra)" if label is None else self.format_label(label)

    def format_label(self, label: str | None) -> str:
        if label is None:
            return "(missed)" if self._evaluation.multi_label else "(no label)"
        return f"{label} {self._names[label]}" if label in self._names else label

    def format_headline(self) -> str:
        evaluation = self._evaluation
        microseconds = evaluation.seconds / (evaluation.articles + evaluation.skipped) * 1e6
        return (
            f"Model {evaluation.model} ({evaluation.method}): "
            f"{evaluation.correct:,} of {evaluation.articles:,} articles correct, "
            f"labelled in {evaluation.seconds:.2f} s ({microseconds:,.0f} µs each)."
        )

    def format_notes(self) -> list[str]:
        """Return the caveats needed to interpret the metrics."""
        evaluation = self._evaluation
        unknown = ", ".join(list(evaluation.unknown_labels)[:5]) + ", …" * (
            len(evaluation.unknown_labels) > 5
        )
        counted_notes = [
            (
                evaluation.trained_on,
                "Seen in training (or near-duplicates), which inflates the metrics",
            ),
            (
                evaluation.unknown_label,
                f"Misses because the model lacks the true label ({unknown})",
            ),
            (evaluation.unlabelled, "Misses because the model gave no label"),
            (evaluation.ancestors, "Correct, but only an ancestor of the true label"),
            (evaluation.skipped, "Skipped because there is no true label"),
        ]
        notes = [f"{note}: {count:,}." for count, note in counted_notes if count]
        if evaluation.estimated_accuracy is None:
            notes.append("The model is uncalibrated: its confidence is a guess.")
        if evaluation.multi_label:
            notes.append("An article is correct when its set of labels is exactly the true one.")
        return notes

    def build_summary_table(self) -> Table:
        evaluation = self._evaluation
        metrics = [
            ("Accuracy", "accuracy"),
            ("Micro precision", "micro_precision"),
            ("Micro recall", "micro_recall"),
            ("Micro F1", "micro_f1"),
            ("Macro precision", "macro_precision"),
            ("Macro recall", "macro_recall"),
            ("Macro F1", "macro_f1"),
            ("F1 of macro precision and recall", "thesis_f1"),
            ("Mean confidence", "mean_confidence"),
            ("Calibration error", "calibration_error"),
        ]
        if evaluation.estimated_accuracy is not None:
            metrics.append(("Accuracy as estimated without labels", "estimated_accuracy"))
        if len(evaluation.levels) > 1:
            metrics += [
                ("Hierarchical precision", "hierarchical_precision"),
                ("Hierarchical recall", "hierarchical_recall"),
                ("Hierarchical F1", "hierarchical_f1"),
                ("Mean tree distance", "tree_distance"),
            ]
        intervals = {
            key: f"{low:.3f} to {high:.3f}" for key, (low, high) in evaluation.intervals.items()
        }
        rows = [
            (name, f"{getattr(evaluation, key):.4f}", intervals.get(key, ""))
            for name, key in metrics
        ]
        return Table("Summary", ("Metric", "Value", "95% interval"), rows)

    def build_level_table(self) -> Table:
        levels = self._evaluation.levels
        rows = [
            (str(score.level), f"{score.articles:,}", f"{score.accuracy:.4f}") for score in levels
        ]
        return Table("By level", ("Level", "Articles", "Accuracy"), rows if len(rows) > 1 else [])

    def build_length_table(self) -> Table:
        rows = [
            (
                f"{score.least_words} to {score.most_words}"
                if score.most_words
                else f"{score.least_words} or more",
                f"{score.articles:,}",
                *_format_metrics(score.accuracy, score.mean_confidence, score.calibration_error),
            )
            for score in self._evaluation.lengths
        ]
        header = ("Words", "Articles", "Accuracy", "Mean confidence", "Calibration error")
        return Table("By length", header, rows)

    def build_class_table(self) -> Table:
        rows = [
            (
                self.format_label(score.label),
                f"{score.articles:,}",
                *_format_metrics(score.precision, score.recall, score.f1),
            )
            for score in self._evaluation.classes
        ]
        return Table("By class", ("Label", "Articles", "Precision", "Recall", "F1"), rows)

    def build_coverage_table(self) -> Table:
        rows = [
            (f"{point.min_confidence:.2f}", f"{point.coverage:.1%}", f"{point.precision:.1%}")
            for point in self._evaluation.coverage
        ]
        header = ("Confidence at least", "Coverage", "Precision")
        return Table("Precision against coverage", header, rows)

    def build_reliability_table(self) -> Table:
        rows = [
            (
                *_format_metrics(confidence_bin.confidence, confidence_bin.accuracy),
                f"{confidence_bin.articles:,}",
            )
            for confidence_bin in self._evaluation.reliability
        ]
        return Table("Reliability", ("Mean confidence", "Accuracy", "Articles"), rows)

    def build_confusion_table(self) -> Table:
        rows = [
            (
                self.format_true_label(pair.truth),
                self.format_label(pair.given),
                f"{pair.articles:,}",
            )
            for pair in self._evaluation.confusions[:10]
        ]
        return Table(
            "Commonest confusions", ("True", "Predicted", "Articles"), rows, text_columns=2
        )

    def build_regression_table(self, comparison: Comparison) -> Table:
        rows = [
            (
                self.format_label(regression.label),
                f"{regression.articles:,}",
                *_format_metrics(regression.old_f1, regression.new_f1),
                f"{regression.lost:,}",
                f"{regression.gained:,}",
                f"{regression.p_value:.4f}",
            )
            for regression in comparison.worse_classes
        ]
        header = ("Label", "Articles", "Old F1", "New F1", "Lost", "Gained", "p")
        return Table("Where it is worse", header, rows)

    def format_comparison(self, comparison: Comparison) -> list[str]:
        p_value = "< 0.0001" if comparison.p_value < 0.0001 else f"= {comparison.p_value:.4f}"
        low, high = comparison.difference_interval
        return [
            f"Against {comparison.old_model}: {comparison.verdict} (p {p_value}).",
            f"Accuracy {comparison.old_accuracy:.4f} → {comparison.new_accuracy:.4f} "
            f"(95% interval of the change {low:+.4f} to {high:+.4f}); "
            f"macro F1 {comparison.old_macro_f1:.4f} → {comparison.new_macro_f1:.4f}.",
            f"Of {comparison.articles:,} articles that neither was trained on "
            f"({comparison.left_out:,} left out), only the new model gets "
            f"{comparison.gained:,} right, and only the old one {comparison.lost:,}.",
        ]


def _format_metrics(*values: float) -> list[str]:
    return [f"{value:.3f}" for value in values]
