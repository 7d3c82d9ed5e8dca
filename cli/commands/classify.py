"""`newsdesk classify`: label the articles in files or on stdin."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, get_args

import click

from ...articles.errors import ArticleError, IncompleteFileError
from ...articles.output.atomic import write_atomically
from ...articles.output.settings import JsonFormat
from ...articles.settings import ParserSettings
from ...serving.settings import FacetSettings
from ..options import add_option, add_settings_options, open_model_source, validate_output_path
from ..terminal import ErrorReporter

_TABLE_FORMATS = ("csv", "parquet")
_UNSUPPORTED_SUFFIXES = ("xlsx", "xls", "ods", "tsv", "gz", "zst", "bz2", "xz", "zip", "avro")


@click.command("classify")
@click.argument("model")
@click.argument("paths", metavar="[FILE]...", nargs=-1, type=click.Path(True, allow_dash=True))
# Not read from NEWSDESK_OUT, which may be the path of the model that `train` wrote.
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    metavar="FILE",
    help="Write to this file instead of stdout. The suffix .csv or .parquet selects that format.",
)
@add_option(
    "--output-format",
    type=click.Choice([*get_args(JsonFormat), *_TABLE_FORMATS]),
    help="json: label records. ninjs: items with the predicted subjects. enriched: the input JSON "
    "plus the record. csv: the input columns plus label columns. parquet: the records as a table."
    "  [default: json]",
)
@add_option(
    "--jobs",
    "-j",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Label large input in N processes.  [default: one for each core]",
)
@add_settings_options("facet_settings", FacetSettings)
@add_settings_options("parser_settings", ParserSettings)
def command(
    model: str,
    paths: tuple[str, ...],
    out: Path,
    output_format: Any,
    jobs: int | None,
    facet_settings: FacetSettings,
    parser_settings: ParserSettings,
) -> None:
    """Label the articles in files, directories or stdin, and print a record for each, in order.

    MODEL is a model file, a project file, or a model for each language: pt=FILE,en=FILE. An
    invalid record is reported on stderr and skipped, and the exit status is 1.
    """
    from ...articles.output.writers import create_writer
    from ...serving.loader import PipelineLoader
    from ..backfill.file_classifier import FileClassifier

    models = [model] if Path(model).exists() else model.split(",")
    source = open_model_source(models, facet_settings)
    output_format = output_format or _infer_output_format(out)
    if str(out) != "-":
        validate_output_path(
            "--out", out, [*source.paths, facet_settings.rules, facet_settings.names, *paths]
        )
    elif output_format == "parquet" and sys.stdout.isatty():
        raise click.UsageError("cannot write Parquet to a terminal: pass -o FILE")
    pipeline, error_reporter = PipelineLoader(source).pipeline, ErrorReporter()

    def report_error(error: ArticleError) -> None:
        if isinstance(error, IncompleteFileError) and str(out) != "-" and out.is_file():
            raise IncompleteFileError(f"{error}; {out} was not replaced with a partial result")
        error_reporter(error)

    with _open_output(out) as file:
        writer = create_writer(output_format, file, pipeline.names, parser_settings)
        FileClassifier(pipeline, parser_settings, writer, report_error, jobs).run(paths or ["-"])
    error_reporter.raise_if_errors()


def _infer_output_format(out: Path) -> str:
    suffix = out.suffix.lower().removeprefix(".")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise click.UsageError(f"unsupported --out suffix .{suffix}: use .jsonl, .csv or .parquet")
    return suffix if suffix in _TABLE_FORMATS else "json"


@contextmanager
def _open_output(out: Path) -> Iterator[BinaryIO]:
    if str(out) != "-":
        with write_atomically(out) as file:
            yield file
        return
    try:
        yield sys.stdout.buffer
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit fails.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
