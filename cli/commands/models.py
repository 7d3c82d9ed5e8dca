"""`newsdesk models`, with its commands `list`, `promote`, `rollback` and `export`."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from ...serving.project import Project
from ...serving.store import ModelStore, Promotion, StoreError
from ...serving.store.index import StoredModel
from ..options import add_option, require_project, validate_output_path
from ..terminal import escape_controls

_add_store_option = add_option(
    "--store", metavar="DIRECTORY|URL", help="The model store, instead of the project's."
)
_add_facet_option = add_option(
    "--facet", metavar="NAME", help="The facet, if the project has more than one."
)
_add_reason_option = add_option("--reason", metavar="TEXT", default="", help="For the log.")


@click.group("models")
def command() -> None:
    """List, promote and roll back the models in the project's store.

    Workers and serve switch to the current model within a second.
    """


@command.command("list")
@_add_store_option
@add_option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def list_models(as_json: bool, **_: object) -> None:
    """List the stored models, and the log of promotions and rollbacks."""
    store = require_project().store
    models, logs = store.list_models(), {name: store.read_log(name) for name in store.list_facets()}
    current_ids = {facet: log[-1].model_id for facet, log in logs.items()}
    entries = sorted((entry for log in logs.values() for entry in log), key=lambda e: e.time)
    if as_json:
        content = msgspec.json.encode({"current": current_ids, "models": models, "log": entries})
        click.echo(msgspec.json.format(content))
        return
    if not models:
        click.echo(f"{store.location} has no model: run `newsdesk train`.", err=True)
        return
    _print_table(
        ["Model", "Added (UTC)", "Method", "Articles", "Classes", "Validated", "Current in"],
        [
            [
                model.id,
                f"{model.added:%Y-%m-%d %H:%M:%S}",
                model.method,
                f"{model.article_count:,}",
                f"{model.class_count:,}",
                _format_score(model),
                ", ".join(facet for facet, id_ in current_ids.items() if id_ == model.id),
            ]
            for model in models
        ],
    )
    click.echo()
    _print_table(
        ["Time (UTC)", "Facet", "Action", "Model", "By", "Reason"],
        [
            [f"{e.time:%Y-%m-%d %H:%M:%S}", e.facet, e.action, e.model_id, e.author, e.reason]
            for e in entries
        ],
    )


@command.command()
@click.argument("model", metavar="ID_OR_FILE")
@_add_facet_option
@_add_reason_option
@_add_store_option
def promote(model: str, facet: str | None, reason: str, **_: object) -> None:
    """Make a stored model, or a model file, the current one."""
    project = require_project()
    facet, store = _select_facet(project, facet), project.store
    if Path(model).is_file():
        from ...serving.sources import load_model

        model_id = store.add_model(load_model(model, facet))
    else:
        model_id = store.load_model(_find_model_id(store, model)).id  # Rejects a damaged file.
    _print_current(store.promote(facet, model_id, reason))


@command.command()
@_add_facet_option
@_add_reason_option
@_add_store_option
def rollback(facet: str | None, reason: str, **_: object) -> None:
    """Make the previous model the current one. Repeat it to go back further."""
    project = require_project()
    _print_current(project.store.rollback(_select_facet(project, facet), reason))


@command.command("export")
@click.argument("model_id", metavar="ID")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_add_store_option
def export_model(model_id: str, file: Path, **_: object) -> None:
    """Write a stored model to a model file."""
    project = require_project()
    validate_output_path("FILE", file, [project.path])
    project.store.load_model(_find_model_id(project.store, model_id)).save(file)


def _select_facet(project: Project, name: str | None) -> str:
    if not name and len(project.facets) > 1:
        raise click.UsageError(f"pass --facet: {project.path} has {', '.join(project.facets)}")
    return project.get_facet(name).name


def _find_model_id(store: ModelStore, prefix: str) -> str:
    matches = [model.id for model in store.list_models() if prefix and model.id.startswith(prefix)]
    if len(matches) > 1:
        raise StoreError(f"{prefix} is ambiguous: it starts the ids {', '.join(matches)}")
    if not matches:
        raise StoreError(f"{prefix} is neither a file nor the id of a model in {store.location}")
    return matches[0]


def _format_score(model: StoredModel) -> str:
    if model.micro_f1 is not None:
        return f"micro-F1 {model.micro_f1:.3f}"
    return "" if model.accuracy is None else f"accuracy {model.accuracy:.3f}"


def _print_current(promotion: Promotion) -> None:
    click.echo(f"Model {promotion.model_id} is now current for facet {promotion.facet}.")


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[*map(escape_controls, row)] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
