"""Formats numbers and Markdown tables."""

from collections.abc import Iterable, Sequence
from statistics import median


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table, padding the columns so that they align in a terminal."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in cells)


def format_number(number: float) -> str:
    """Format with three significant digits, or as an integer if the magnitude is 100 or more."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def format_range(numbers: Sequence[float], unit: str = "") -> str:
    """Format as "median (min–max)", or as the value alone if there is only one."""
    middle = format_number(median(numbers)) + unit
    return (
        f"{middle} ({format_number(min(numbers))}–{format_number(max(numbers))})"
        if numbers[1:]
        else middle
    )
