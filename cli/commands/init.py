"""`newsdesk init`: write a project file."""

import json
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import click

from ...articles.errors import NewsdeskError
from ...articles.output.atomic import write_atomically
from ...articles.settings import ParserSettings
from ...broker.connection import Connection, split_address
from ...models.settings import TrainingSettings
from ...models.weak.settings import WeakSupervisionSettings
from ...monitor.settings import MonitorSettings
from ...serving.options import get_options
from ...serving.project import DEFAULT_PROJECT_PATH, is_project_file, read_project
from ..config import get_config_path
from ..options import add_option, add_settings_options, get_explicit_keys
from ..terminal import escape_controls

_TEMPLATE = """\
# The newsdesk project file. `newsdesk run` trains the models and starts the services.
# A top-level key sets that option for every command, and a table for one command:
# see `newsdesk COMMAND --help`. Paths are relative to this file.

# Without brokers, `run` starts a local Kafka, and keeps its topics in ./kafka.
{brokers}
# The model store: a directory, or a URL such as "s3://bucket/newsdesk".
store = "store"

# One table for each set of labels: the options of train, and those of prediction.
[facets.{facet}]
{facet_options}
# min_confidence = 0.5
# rules = "rules.csv"

[monitor]
listen = "{listen}"
{broker}
# Web feeds to label. A CMS can also write to the topic `articles`.
{feed}
"""


@click.command("init")
@click.argument("archive", nargs=-1, type=click.Path(exists=True, path_type=Path))
@add_option("--facet", metavar="NAME", help="The facet's name.  [default: section, or tags]")
@add_option("--feed", metavar="URL", multiple=True, help="A web feed to label. Repeatable.")
@add_option("--brokers", metavar="HOST:PORT", help="Use this Kafka instead of a local one.")
@add_settings_options("settings", TrainingSettings)
@add_settings_options("supervision", WeakSupervisionSettings)
@add_settings_options("parser_settings", ParserSettings)
def command(
    archive: tuple[Path, ...],
    facet: str | None,
    feed: tuple[str, ...],
    brokers: str | None,
    settings: TrainingSettings,
    supervision: WeakSupervisionSettings,
    parser_settings: ParserSettings,
) -> None:
    """Write a project file for an archive of articles, a --taxonomy, or both.

    The file records the options of train that are passed here. It is ./newsdesk.toml or --config.
    """
    context, path = click.get_current_context(), get_config_path() or DEFAULT_PROJECT_PATH
    if not (archive or settings.taxonomy or settings.names or supervision.unlabelled):
        raise click.UsageError("pass an ARCHIVE, --taxonomy FILE or --names FILE")
    if not is_project_file(path):
        raise click.UsageError(f"a project file's name must end in .toml, got {path}")
    try:
        Connection(brokers or Connection.brokers)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if path.exists():
        raise NewsdeskError(f"{path} already exists: edit it, or pass another --config")
    keys = [key for s in (settings, supervision, parser_settings) for key in get_options(type(s))]
    options = {key: context.params[key] for key in keys if key in get_explicit_keys()}
    for key, value in options.items():
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, Path) and not item.exists():
                raise click.UsageError(f"--{key.replace('_', '-')} {item}: no such file")
    if settings.taxonomy:
        from ...models.labels.taxonomy_file import read_taxonomy

        read_taxonomy(settings.taxonomy, settings.language)
    if archive and _has_labels(archive, parser_settings):
        options = {"archive": archive} | options
    elif archive and (settings.taxonomy or supervision.teacher):
        options["unlabelled"] = (*archive, *supervision.unlabelled)
    elif archive:
        raise NewsdeskError(
            f"no article in {', '.join(map(str, archive))} has a label: name the column with "
            "--field label=COLUMN, or list the classes with --taxonomy FILE"
        )

    facet = facet or ("tags" if settings.names else "section")
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(_render_project(path.parent, facet, options, feed, brokers).encode())
    try:
        read_project(path)
    except NewsdeskError:
        path.unlink()
        raise
    flag = "" if path == DEFAULT_PROJECT_PATH else f" --config {shlex.quote(str(path))}"
    click.echo(escape_controls(f"Wrote {path}. Next, run:"))
    click.echo(escape_controls(f"    newsdesk run{flag}"))


def _has_labels(archive: Sequence[Path], parser_settings: ParserSettings) -> bool:
    """Read up to the first labelled article. Raise the first error if no article is readable."""
    from ...articles import files

    errors: list[Exception] = []
    articles = files.read(archive, parser_settings, errors.append)
    if (first := next(articles, None)) is None:
        raise errors[0] if errors else NewsdeskError(f"{archive[0]} contains no article")
    return any(article.labels for article in chain([first], articles))


def _render_project(
    directory: Path,
    facet: str,
    options: Mapping[str, Any],
    feed_urls: Sequence[str],
    brokers: str | None,
) -> str:
    """Use the default ports, or free ones if another desk has them."""
    from ...broker.local.kafka import find_free_ports, is_port_free

    def select_port(address: str) -> int:
        port = split_address("", address)[1]
        return port if is_port_free(port) else find_free_ports(1)[0]

    def format_value(value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(format_value, value))}]"
        if isinstance(value, Path):
            is_outside = value.is_absolute() and not value.is_relative_to(directory.absolute())
            if not is_outside:
                parent = value.absolute().parent.resolve()
                value = (parent / value.name).relative_to(directory.resolve(), walk_up=True)
            value = str(value)
        if isinstance(value, str) and not value.isprintable() and not value.isspace():
            raise NewsdeskError(f"cannot write {value!r} to a project file: it is not printable")
        # A JSON scalar is also a TOML value.
        return json.dumps(value, ensure_ascii=False)

    return _TEMPLATE.format(
        brokers=f"brokers = {format_value(brokers)}" if brokers else '# brokers = "kafka:9092"',
        facet=facet if facet.isascii() and facet.isidentifier() else format_value(facet),
        facet_options="\n".join(f"{key} = {format_value(v)}" for key, v in options.items()),
        listen=f"127.0.0.1:{select_port(MonitorSettings.listen)}",
        broker="" if brokers else f"\n[broker]\nport = {select_port(Connection.brokers)}\n",
        feed=f"[feed]\nurls = {format_value(tuple(feed_urls))}"
        if feed_urls
        else '# [feed]\n# urls = ["https://example.org/news.rss"]',
    )
