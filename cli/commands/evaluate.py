"""`newsdesk evaluate`: measure a model on labelled articles."""

from pathlib import Path
from typing import get_args

import click

from ...articles.settings import ParserSettings
from ...models.labels.significance import Requirement
from ...models.prediction import PredictionSettings
from ..options import add_option, add_settings_options, validate_output_path
from ..terminal import ErrorReporter, escape_controls, show_progress

_MODEL_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_REJECTED_EXIT_STATUS = 3


@click.command("evaluate")
@click.argument("model_file", metavar="MODEL", type=_MODEL_FILE)
@click.argument("corpus", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True))
@add_option("--facet", metavar="NAME", help="The facet of a project file.  [default: the first]")
@add_option("--json", "as_json", is_flag=True, help="Print all metrics as JSON instead of tables.")
@add_option(
    "--report",
    metavar="FILE.html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write a page with plots and the most confident mistakes.",
)
@add_option(
    "--against",
    metavar="OLD_MODEL",
    type=_MODEL_FILE,
    help="Test whether MODEL is significantly better than this one, and list its regressions.",
)
@add_option(
    "--require",
    type=click.Choice(get_args(Requirement)),
    help=f"With --against: exit with status {_REJECTED_EXIT_STATUS} unless MODEL is shown to be "
    "this, and keeps every class that its label map does not change.",
)
@add_settings_options("prediction_settings", PredictionSettings)
@add_settings_options("parser_settings", ParserSettings)
def command(
    model_file: Path,
    corpus: tuple[str, ...],
    facet: str | None,
    as_json: bool,
    report: Path | None,
    against: Path | None,
    require: Requirement | None,
    prediction_settings: PredictionSettings,
    parser_settings: ParserSettings,
) -> None:
    """Measure a model on labelled articles that it was not trained on.

    MODEL is a model file or a project file. An invalid record is reported on stderr and skipped,
    and the exit status is 1.
    """
    if require and not against:
        raise click.UsageError("--require needs --against")
    if report:
        validate_output_path("--report", report, [model_file, against or model_file, *corpus])

    import orjson

    from ...articles.archives.reader import read_archive
    from ...models.evaluation.summary import evaluate
    from ...serving.sources import load_model

    model, old_model = (
        load_model(model_file, facet),
        load_model(against, facet) if against else None,
    )
    error_reporter, notes = ErrorReporter(), []
    with show_progress("Evaluating") as update:
        articles = read_archive(corpus, parser_settings, error_reporter, notes, model.multi_label)
        evaluation = evaluate(
            model, articles, prediction_settings, old_model, lambda count: update(advance=count)
        )
    for note in notes:
        click.echo(escape_controls(note), err=True)
    if report:
        from ...models.evaluation.report import render_report

        report.write_text(render_report(evaluation, model), encoding="utf-8")
    if as_json:
        click.echo(orjson.dumps(evaluation, option=orjson.OPT_INDENT_2))
    else:
        from ..scorecard import print_scorecard

        print_scorecard(evaluation, model.names)
    error_reporter.raise_if_errors()
    if require and evaluation.comparison:
        objections = evaluation.comparison.list_objections(require)
        for objection in objections:
            click.echo(f"--require {require} failed: {escape_controls(objection)}.", err=True)
        if objections:
            raise SystemExit(_REJECTED_EXIT_STATUS)
