"""Render an evaluation as a self-contained HTML page."""

from collections import Counter
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

import jinja2

from .scorecard import Scorecard
from .summary import Evaluation

if TYPE_CHECKING:
    from ..model import Model

_MAX_AXIS_LABELS = 36
_OTHER = "(other)"
_TRUE_ANCESTOR = "(true ancestor)"
_WRONG_ANCESTOR = "(wrong ancestor)"


class HeatMap(NamedTuple):
    level: int | None
    """The hierarchy level that classes were merged into, if any."""
    rows: list[str | None]
    columns: list[str | None]
    cells: Counter[tuple[str | None, str | None]]
    row_totals: Counter[str | None]

    def is_correct(self, row: str | None, column: str | None) -> bool:
        return column in (row, _TRUE_ANCESTOR)


def render_report(evaluation: Evaluation, model: Model) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(
        (files("newsdesk.models.evaluation") / "report.html").read_text("utf-8")
    )
    scorecard = Scorecard(evaluation, model.names)
    heat_map = build_heat_map(evaluation, model)
    return template.render(evaluation=evaluation, scorecard=scorecard, heat_map=heat_map)


def build_heat_map(evaluation: Evaluation, model: Model) -> HeatMap:
    """If there are too many classes, merge them into their ancestors, or the rarest into one."""
    paths = {score.label: model.get_lineage(score.label) for score in evaluation.classes}
    level = _choose_merge_level(list(paths.values()))
    group_by_label = {label: path[:level][-1] for label, path in paths.items()}
    sizes: Counter[str] = Counter()
    for score in evaluation.classes:
        sizes[group_by_label[score.label]] += score.articles
    shown = sorted(name for name, _ in sizes.most_common(_MAX_AXIS_LABELS))
    axis_by_label: dict[str | None, str | None] = {None: None}
    axis_by_label |= {
        label: name if name in shown else _OTHER for label, name in group_by_label.items()
    }

    cells: Counter[tuple[str | None, str | None]] = Counter()
    for score in evaluation.classes:
        cells[axis_by_label[score.label], axis_by_label[score.label]] += round(
            score.recall * score.articles
        )
    for pair in evaluation.confusions:
        column = axis_by_label.get(pair.given, _WRONG_ANCESTOR)
        cells[axis_by_label[pair.truth], column] += pair.articles
    for pair in evaluation.ancestor_predictions:
        cells[axis_by_label[pair.truth], _TRUE_ANCESTOR] += pair.articles
    totals: Counter[str | None] = Counter()
    for (truth, _), count in cells.items():
        totals[truth] += count
    predicted_labels = {predicted for _, predicted in cells}
    axis_labels = [*shown, _OTHER] if len(sizes) > _MAX_AXIS_LABELS else shown
    rows: list[str | None] = [*axis_labels, None] if totals[None] else [*axis_labels]
    extra_columns = (_TRUE_ANCESTOR, _WRONG_ANCESTOR, None)
    columns = [*axis_labels, *(label for label in extra_columns if label in predicted_labels)]
    return HeatMap(level, rows, columns, cells, totals)


def _choose_merge_level(paths: list[tuple[str, ...]]) -> int | None:
    if len(paths) <= _MAX_AXIS_LABELS:
        return None
    for level in range(max(map(len, paths)) - 1, 0, -1):
        if 1 < len({path[:level] for path in paths}) <= _MAX_AXIS_LABELS:
            return level
    return None
