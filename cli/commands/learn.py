"""`newsdesk learn`: learn from the final topic, or replay an archive with `--backtest`."""

import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ...learner.settings import BacktestSettings, LearningSettings, ServiceSettings
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options, get_explicit_keys, get_project, require_project
from ..signals import stop_on_signals
from ..terminal import ErrorReporter, show_progress

if TYPE_CHECKING:
    from ...learner.backtest import Outcome


@click.command("learn")
@add_settings_options("settings", LearningSettings)
@add_settings_options("service_settings", ServiceSettings)
@add_settings_options("backtest_settings", BacktestSettings)
@add_settings_options("connection", Connection)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("log_settings", LogSettings)
def command(
    settings: LearningSettings,
    service_settings: ServiceSettings,
    backtest_settings: BacktestSettings,
    connection: Connection,
    parser_settings: ParserSettings,
    log_settings: LogSettings,
) -> None:
    """Learn from editors' decisions: publish online updates, and retrain.

    It reads the monitor's final topic and the worker's input topic, so give it the worker's
    --field options. With --backtest it replays an archive instead, and needs no Kafka.
    """
    if backtest_settings.backtest:
        return _run_backtest(
            backtest_settings.backtest, backtest_settings, settings, parser_settings
        )
    if keys := get_explicit_keys() & {"review_rate", "true_labels"}:
        raise click.UsageError(f"--{min(keys).replace('_', '-')} needs --backtest CORPUS")
    project = require_project()
    with log_to_stderr(log_settings):
        from ...articles.messages import Parser
        from ...learner.service.process import LearnerService

        service = LearnerService(project, service_settings, connection)
        stop_on_signals(service.stop)
        service.run(settings, Parser(parser_settings))


def _run_backtest(
    path: Path,
    options: BacktestSettings,
    settings: LearningSettings,
    parser_settings: ParserSettings,
) -> None:
    from ...articles import files
    from ...learner import backtest
    from ...serving.project import FacetDefinition, override_settings

    definition, model = FacetDefinition("section"), None
    if (project := get_project()) and (project.facets or options.facet):
        definition = project.get_facet(options.facet)
        promotion = project.store.get_current(definition.name)
        model = project.store.load_model(promotion.model_id) if promotion else None
        values = click.get_current_context().params
        overrides = {key: values[key] for key in get_explicit_keys()}
        parser_settings = override_settings(definition.parser_settings, overrides)
    error_reporter = ErrorReporter()
    with show_progress("Reading") as update, TemporaryDirectory() as directory:
        corpus = list(files.read([path], parser_settings, error_reporter))
        if not model and definition.archive:
            update(description="Training")
            model = definition.train(on_error=error_reporter).model
        archive, stream = backtest.select_stream(corpus, model)
        if archive or not model:
            update(description="Training")
            definition = backtest.write_archive(
                definition, archive, Path(directory, "oldest.jsonl")
            )
            model = definition.train().model
        result = backtest.run_backtest(
            definition,
            model,
            stream,
            settings,
            backtest.MistakeReviewer(0 if options.true_labels else options.review_rate),
            options.true_labels,
            lambda step: update(description=step),
        )
    months = groupby(result.outcomes, lambda outcome: (outcome.article.date or "")[:7])
    summary = _summarise_outcomes(result.outcomes) | {
        "model": model.id,
        "training_articles": model.history.articles,
        "corrections": result.decision_count,
        "retrainings": result.retraining_outcomes,
        "suspended_articles": result.suspended_count,
        "months": [{"month": month} | _summarise_outcomes([*group]) for month, group in months],
    }
    click.echo(json.dumps(summary, indent=2) if options.json else _format_summary(summary))
    error_reporter.raise_if_errors()


def _summarise_outcomes(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "articles": len(outcomes),
        "frozen_accuracy": round(fmean(outcome.is_frozen_correct for outcome in outcomes), 4),
        "accuracy": round(fmean(outcome.is_correct for outcome in outcomes), 4),
    }


def _format_summary(summary: dict[str, Any]) -> str:
    lines = [
        f"Model {summary['model']}, trained on {summary['training_articles']:,} articles.",
        "",
        f"{'Month':8}{'Articles':>10}{'Frozen':>9}{'Learning':>10}{'Gain':>8}",
    ]
    for row in *summary["months"], summary:
        frozen, accuracy = row["frozen_accuracy"], row["accuracy"]
        lines.append(
            f"{row.get('month', 'All'):8}{row['articles']:10,}{frozen:9.3f}{accuracy:10.3f}"
            f"{accuracy - frozen:+8.3f}"
        )
    runs = ", ".join(f"{count} {outcome}" for outcome, count in summary["retrainings"].items())
    lines += "", f"Corrections: {summary['corrections']:,}. Retraining runs: {runs}."
    if count := summary["suspended_articles"]:
        lines.append(f"Updates were suspended for {count:,} articles.")
    return "\n".join(lines)
