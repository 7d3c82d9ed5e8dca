"""Measures implementations in interleaved rounds, and builds the table rows that compare them.

Ratios are computed within each round, so a temporary slowdown of the machine affects both sides.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from ..tables import format_number, format_range


class Metric(NamedTuple):
    name: str
    unit: str
    higher_is_better: bool = False


CPU = Metric("CPU an article", " µs")
RATE = Metric("articles a second", "/s", higher_is_better=True)
P50 = Metric("p50 latency", " ms")
P99 = Metric("p99 latency", " ms")
MEMORY = Metric("resident memory", " MB")
SECONDS = Metric("time", " s")
ACCURACY = Metric("accuracy", "", higher_is_better=True)

Measurement = dict[Metric, float]


class Row(NamedTuple):
    scenario: str
    newsdesk: str
    against: str = ""
    theirs: str = ""
    ratio: str = ""
    target: str = ""
    accuracy: str = ""


HEADER = ("Work", "newsdesk", "Against", "Theirs", "Times better", "Target", "Accuracy")


@dataclass(frozen=True)
class Results:
    rounds: Mapping[str, list[Measurement]]
    """The measurements of each implementation, one per round."""

    def add_round(self, measurements: Iterable[Measurement]) -> None:
        """Append one round. `measurements` must be in the order of the keys of `rounds`."""
        for rounds, measurement in zip(self.rounds.values(), measurements, strict=True):
            rounds.append(measurement)

    def get_values(self, name: str, metric: Metric) -> list[float]:
        return [measurement[metric] for measurement in self.rounds[name]]

    def find_lowest(self, metric: Metric, names: Iterable[str]) -> str:
        return min(names, key=lambda name: median(self.get_values(name, metric)))

    def compare(
        self, scenario: str, metric: Metric, ours: str, theirs: str, target: float | None = None
    ) -> Row:
        """Compare `ours` with `theirs`. `target` is the minimum acceptable median ratio."""
        our_values, their_values = self.get_values(ours, metric), self.get_values(theirs, metric)
        numerators, denominators = (
            (our_values, their_values) if metric.higher_is_better else (their_values, our_values)
        )
        ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
        return Row(
            f"{scenario}: {metric.name}",
            format_number(median(our_values)) + metric.unit,
            theirs,
            format_number(median(their_values)) + metric.unit,
            format_range(ratios, "×"),
            _format_target(f"{format_number(target)}×", median(ratios) >= target) if target else "",
            self._format_accuracy(ours, theirs),
        )

    def summarise(
        self, scenario: str, metric: Metric, ours: str, target: float | None = None
    ) -> Row:
        """Report `ours` without a comparison. `target` is the worst acceptable median."""
        our_values = self.get_values(ours, metric)
        row = Row(
            f"{scenario}: {metric.name}",
            format_range(our_values, metric.unit),
            accuracy=self._format_accuracy(ours),
        )
        if target is None:
            return row
        is_met = (
            median(our_values) >= target
            if metric.higher_is_better
            else median(our_values) <= target
        )
        return row._replace(target=_format_target(format_number(target) + metric.unit, is_met))

    def _format_accuracy(self, *names: str) -> str:
        scored = [name for name in names if ACCURACY in self.rounds[name][0]]
        return " / ".join(f"{median(self.get_values(name, ACCURACY)):.3f}" for name in scored)


def run_interleaved(trials: Mapping[str, Callable[[], Measurement]], rounds: int) -> Results:
    """Run each of `trials` once per round, reversing the order in alternate rounds."""
    measured: dict[str, list[Measurement]] = {name: [] for name in trials}
    for round_index in range(rounds):
        for name in reversed(measured) if round_index % 2 else measured:
            # Exclude the corpora and the other models from garbage collection during the trial.
            gc.collect()
            gc.freeze()
            measured[name].append(measurement := trials[name]())
            descriptions = (
                f"{metric.name} {format_number(value)}{metric.unit}"
                for metric, value in measurement.items()
            )
            print(
                f"  {round_index + 1}/{rounds} {name}: {', '.join(descriptions)}", file=sys.stderr
            )
    return Results(measured)


def _format_target(target: str, is_met: bool) -> str:
    return f"{target}, {'met' if is_met else '**missed**'}"
