"""Print an evaluation as tables on the terminal."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from ..models.evaluation.scorecard import Scorecard, Table
from ..models.evaluation.summary import Evaluation
from .terminal import escape_controls

_MAX_ROWS = 40


def print_scorecard(evaluation: Evaluation, names: Mapping[str, str] | None = None) -> None:
    """Print the details first, so that the summary and the verdict stay on the screen."""
    scorecard = Scorecard(evaluation, names or {})
    console = Console(markup=False, emoji=False, highlight=False)
    details = (
        scorecard.build_class_table(),
        scorecard.build_confusion_table(),
        scorecard.build_reliability_table(),
        scorecard.build_coverage_table(),
        scorecard.build_level_table(),
    )
    for table in (*details, scorecard.build_length_table(), scorecard.build_summary_table()):
        _print_table(console, table)
    _print_lines(console, [scorecard.format_headline(), *scorecard.format_notes()])
    if comparison := evaluation.comparison:
        console.print()
        _print_table(console, scorecard.build_regression_table(comparison))
        _print_lines(console, scorecard.format_comparison(comparison))


def _print_lines(console: Console, lines: list[str]) -> None:
    for index, line in enumerate(lines):
        console.print(escape_controls(line), style=None if index else "bold", soft_wrap=True)


def _print_table(console: Console, table: Table) -> None:
    if not table.rows:
        return
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(table.header):
        is_text = index < table.text_columns
        justify = "left" if is_text else "right"
        rich_table.add_column(heading, justify=justify, overflow="fold", no_wrap=not is_text)
    for row in table.rows[:_MAX_ROWS]:
        rich_table.add_row(*map(escape_controls, row))
    console.print(table.title, style="bold")
    console.print(rich_table)
    if len(table.rows) > _MAX_ROWS:
        console.print(f"{len(table.rows) - _MAX_ROWS:,} more in `evaluate --json` and `--report`.")
    console.print()
