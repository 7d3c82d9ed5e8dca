"""Progressive validation: the accuracy series, and the guard against harmful updates."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import msgspec

from .estimates import compare_predictions, estimate_mistake_count, score_labels
from .stories import Feedback

_POINT_SIZE = 200
_MIN_POINT_SIZE = 20
"""A point of this size is added once its first story has waited for `_POINT_TIMEOUT_SECONDS`."""
_POINT_TIMEOUT_SECONDS = 30
_POINT_DELAY_SECONDS = 3
"""Corrections that arrive this much later than the review window still count in a point."""
_MAX_POINTS_PER_KIND = 100
_GUARD_SAMPLE_SIZE = 200
_RESUME_SAMPLE_SIZE = 50
_HARM_Z_SCORE = 3
_MIN_REVERSALS = 10
"""Without fair stories, a loss needs this many reversals: confidence alone is no evidence."""


class Point(msgspec.Struct):
    time: float
    story_count: int
    accuracy: float
    frozen_accuracy: float
    is_estimate: bool


class AccuracySeries:
    """Fair stories give measured points, and the others give estimated points."""

    def __init__(self, points: list[Point]) -> None:
        self.points = points
        self._queues: dict[bool, list[tuple[float, Feedback]]] = {False: [], True: []}

    def add_feedback(self, feedback: Feedback, now: float) -> None:
        if feedback.is_fair or feedback.served:
            self._queues[not feedback.is_fair].append((now, feedback))

    def add_due_points(self, now: float, is_multi_label: bool) -> None:
        for is_estimate, queue in self._queues.items():
            while len(entries := queue[:_POINT_SIZE]) >= _MIN_POINT_SIZE:
                is_full = len(entries) == _POINT_SIZE
                start_time, end_time = entries[0][0], entries[-1][0]
                if now < (
                    end_time + _POINT_DELAY_SECONDS
                    if is_full
                    else start_time + _POINT_TIMEOUT_SECONDS
                ):
                    break
                del queue[:_POINT_SIZE]
                if feedbacks := [f for _, f in entries if f.is_fair != is_estimate]:
                    accuracies = _compute_accuracies(feedbacks, is_multi_label)
                    self._add_point(Point(end_time, len(feedbacks), *accuracies, is_estimate))

    def _add_point(self, point: Point) -> None:
        """Past the limit, merge the two neighbours of its kind that have the fewest stories."""
        self.points.append(point)
        indices = [i for i, p in enumerate(self.points) if p.is_estimate == point.is_estimate]
        if len(indices) > _MAX_POINTS_PER_KIND:
            first, second = min(
                pairwise(indices[:-1]),
                key=lambda pair: sum(self.points[index].story_count for index in pair),
            )
            pair = self.points[first], self.points[second]
            counts = [p.story_count for p in pair]
            self.points[second] = Point(
                pair[1].time,
                sum(counts),
                round(fmean([p.accuracy for p in pair], counts), 4),
                round(fmean([p.frozen_accuracy for p in pair], counts), 4),
                point.is_estimate,
            )
            del self.points[first]
        self.points.sort(key=lambda p: p.time)


def _compute_accuracies(feedbacks: Sequence[Feedback], is_multi_label: bool) -> tuple[float, float]:
    """Return the accuracy of the served labels, and that of the baseline model."""
    served = [feedback.served or feedback.predictions.updated for feedback in feedbacks]
    if feedbacks[0].is_fair:
        pairs = zip(served, feedbacks, strict=True)
        accuracy = fmean(score_labels(s, f.labels or (), is_multi_label) for s, f in pairs)
    else:
        accuracy = 1 - estimate_mistake_count(feedbacks) / len(feedbacks)
    baseline = [feedback.predictions.baseline for feedback in feedbacks]
    gain = compare_predictions(feedbacks, baseline, served, is_multi_label).value
    return round(accuracy, 4), round(min(max(accuracy + gain / len(feedbacks), 0), 1), 4)


class HarmGuard:
    """Compares the updated model with the frozen one on the latest stories where they differ.

    Fair stories are tested apart from the others, so that wrong corrections cannot outvote them.
    """

    def __init__(self, harmed_samples: set[str]) -> None:
        self.harmed_samples = harmed_samples
        self._samples = {
            name: deque[Feedback](maxlen=_GUARD_SAMPLE_SIZE) for name in ("fair", "other")
        }

    def add_feedback(self, feedback: Feedback) -> None:
        """An uncorrected label that was served just before an update is no evidence against it."""
        updated = {*feedback.predictions.updated}
        if updated == {*feedback.predictions.frozen}:
            return
        if feedback.is_fair:
            self._samples["fair"].append(feedback)
        elif self.harmed_samples or updated == {*feedback.served}:
            self._samples["other"].append(feedback)

    def evaluate_samples(self, is_multi_label: bool) -> None:
        """A sample is harmed from a significant loss until its latest stories show none."""
        for name, sample in self._samples.items():
            is_harmed = name in self.harmed_samples
            while is_harmed and len(sample) > _RESUME_SAMPLE_SIZE:
                sample.popleft()
            updated = [feedback.predictions.updated for feedback in sample]
            frozen = [feedback.predictions.frozen for feedback in sample]
            gain = compare_predictions(sample, updated, frozen, is_multi_label)
            has_loss = gain.value < 0 and (
                name == "fair" or sum(map(_is_reversal, sample)) >= _MIN_REVERSALS
            )
            if has_loss and gain.value < -_HARM_Z_SCORE * gain.variance**0.5:
                self.harmed_samples.add(name)
            elif is_harmed and not has_loss and len(sample) == _RESUME_SAMPLE_SIZE:
                self.harmed_samples.discard(name)
                sample.clear()


def _is_reversal(feedback: Feedback) -> bool:
    """Return whether an editor corrected the served labels to those of the frozen model."""
    return feedback.is_mistake and {*(feedback.labels or ())} == {*feedback.predictions.frozen}
