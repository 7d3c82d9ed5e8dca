"""`newsdesk train`: train a model on labelled articles, unlabelled ones, or both."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...articles.settings import ParserSettings
from ...models.settings import TrainingSettings
from ...models.weak.settings import WeakSupervisionSettings
from ...serving.project import FacetDefinition, is_project_file, override_settings, read_project
from ..options import (
    add_field_options,
    add_option,
    get_explicit_keys,
    get_project,
    validate_output_path,
)
from ..terminal import ErrorReporter, escape_controls, show_progress

if TYPE_CHECKING:
    from ...models.model import Model


@click.command("train")
@click.argument("corpus", nargs=-1, type=click.Path(True, allow_dash=True, path_type=Path))
@click.option(  # Not read from NEWSDESK_OUTPUT, which is the worker's output topic.
    "-o",
    "--output",
    metavar="MODEL",
    envvar="NEWSDESK_OUTPUT_MODEL",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The model file to write.  [default: the project's store]",
)
@add_option("--facet", "facet_name", metavar="NAME", help="Train only this facet of the project.")
@add_option("--promote/--no-promote", default=True, help="Make the stored model the current one.")
@add_option("--reason", metavar="TEXT", default="trained", help="For the store's log.")
@add_option(
    "--holdout",
    metavar="SHARE",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Exclude this fraction of the articles from training, and evaluate on it. "
    "The store is not changed.",
)
@add_option(
    "--suspects",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the articles whose labels are probably wrong to this CSV file. Edit its label "
    "column and pass it after the archive to relabel them.",
)
@add_field_options(TrainingSettings)
@add_field_options(WeakSupervisionSettings)
@add_field_options(ParserSettings)
def command(
    corpus: tuple[Path, ...],
    output: Path | None,
    facet_name: str | None,
    promote: bool,
    reason: str,
    holdout: float | None,
    suspects: Path | None,
    **values: Any,
) -> None:
    """Train a model on the labelled articles in files, directories or stdin.

    With a project file, it trains each facet with that facet's settings, on its archive and
    CORPUS, and promotes the model in the store. With -o, CORPUS replaces the archive.

    With --unlabelled, a few labels are enough, and with --taxonomy as well, none.

    An invalid record is reported on stderr and skipped, and the exit status is 1. If a file
    cannot be read to its end, no model is written.
    """
    project = get_project()
    if output and is_project_file(output):
        project, output = read_project(output), None
    if project and (project.facets or facet_name):
        is_single = facet_name or corpus or output or suspects
        selected = [project.get_facet(facet_name)] if is_single else project.facets.values()
        values = {key: values[key] for key in get_explicit_keys() & values.keys()}
        facets = [
            _override_facet(f, corpus if corpus and output else _add_to_archive(f, corpus), values)
            for f in selected
        ]
    elif output and not facet_name:
        facets = [_override_facet(FacetDefinition(""), corpus, values)]
    else:
        raise click.UsageError("pass -o MODEL, or run `newsdesk init` to write a project file")
    if suspects and suspects.suffix.lower() not in (".csv", ".tsv"):
        raise click.BadParameter("the name must end in .csv or .tsv", param_hint="--suspects")
    for facet in facets:
        _validate_paths(facet, output, suspects)

    error_reporter = ErrorReporter()
    for facet in facets:
        with show_progress("Reading") as update:
            result = facet.train(
                holdout=holdout,
                find_suspects=bool(suspects),
                on_error=error_reporter,
                report_progress=lambda step, update=update: update(description=step),
            )
        model = result.model
        if output:
            model.save(output)
            _print_summary(f"Wrote {output}", model)
        elif project and not holdout:
            project.store.add_model(model)
            if promote:
                project.store.promote(facet.name, model.id, reason)
            verb = "Promoted in" if promote else "Added to"
            _print_summary(f"{verb} {project.store.location}, for facet {facet.name}", model)
        else:
            _print_summary(f"Facet {facet.name}, not stored", model)
        if suspects:
            from ...models.training.suspects import write_suspects

            write_suspects(result.suspects, suspects)
            message = f"Wrote {suspects}: {len(result.suspects):,} suspected label errors."
            click.echo(escape_controls(message), err=True)
        if holdout:
            from ...models.evaluation.summary import evaluate
            from ..scorecard import print_scorecard

            print_scorecard(evaluate(model, result.held_out), model.names)
    error_reporter.raise_if_errors()


def _override_facet(
    facet: FacetDefinition, corpus: Iterable[Path], values: Mapping[str, Any]
) -> FacetDefinition:
    try:
        settings = {
            name: override_settings(getattr(facet, name), values)
            for name in ("training_settings", "supervision", "parser_settings")
        }
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return replace(facet, archive=tuple(corpus), **settings)


def _add_to_archive(facet: FacetDefinition, corpus: Iterable[Path]) -> list[Path]:
    archive_paths = {path.resolve() for path in facet.archive}
    return [*facet.archive, *(path for path in corpus if path.resolve() not in archive_paths)]


def _validate_paths(facet: FacetDefinition, output: Path | None, suspects: Path | None) -> None:
    settings, unlabelled = facet.training_settings, facet.supervision.unlabelled
    if not (facet.archive or unlabelled or settings.names or (facet.name and settings.taxonomy)):
        raise click.UsageError(
            f"facet {facet.name} needs an archive, a taxonomy or names"
            if facet.name
            else "pass a labelled CORPUS, --names, or --unlabelled with --taxonomy"
        )
    for path in unlabelled:
        if str(path) != "-" and not path.exists():
            raise click.BadParameter(f"{path} does not exist", param_hint="--unlabelled")
    inputs = [*facet.archive, *unlabelled, settings.taxonomy, settings.label_map]
    inputs += settings.stopword_file, settings.names
    if output:
        validate_output_path("--output", output, inputs)
    if suspects:
        validate_output_path("--suspects", suspects, [*inputs, output])


def _print_summary(destination: str, model: Model) -> None:
    metadata = model.history
    content = f"{len(model.labels):,} name{'s' * (len(model.labels) != 1)}"
    if metadata.articles or metadata.pseudo_labelled:
        content = (
            f"{len(model.labels):,} classes and {metadata.vocabulary_sizes.get('selected', 0):,} "
            f"terms from {metadata.articles:,} articles"
        )
    if metadata.pseudo_labelled:
        content += f", and {metadata.pseudo_labelled:,} unlabelled"
    lines = [f"{destination}: model {model.id}, {model.method}, {content}."]
    for name, value in ("micro-F1", metadata.micro_f1), ("accuracy", metadata.accuracy):
        if value is not None:
            lines.append(f"Validated {name}: {value:.3f} on {metadata.held_out:,} articles.")
            break
    for line in lines + metadata.notes:
        click.echo(escape_controls(line), err=True)
