"""Terminal output: escaping of control characters, error reports and progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from ..articles.output.terminal import escape_controls as escape_controls


class ErrorReporter:
    """An `on_error` callback that prints each error on stderr, so that processing continues."""

    error_count = 0

    def __call__(self, error: Exception) -> None:
        self.error_count += 1
        click.echo(escape_controls(str(error)), err=True)

    def raise_if_errors(self) -> None:
        if self.error_count:
            raise click.ClickException(
                f"{self.error_count:,} of the records or files could not be read"
            )


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a progress bar if stderr is a terminal. Yield a wrapper of rich's `Progress.update`."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}"),
        TimeElapsedColumn(),
    )
    is_disabled = not console.is_terminal
    with Progress(
        *columns, console=console, transient=True, disable=is_disabled, redirect_stdout=False
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda **changes: bar.update(task, **changes)
