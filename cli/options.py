"""Command-line options, generated from settings dataclasses so that each is declared once."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource

from ..serving.options import Option, get_option_key, get_options

if TYPE_CHECKING:
    from ..serving.project import Project
    from ..serving.settings import FacetSettings
    from ..serving.sources import ModelSource

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]

PROJECT_KEY = "newsdesk.project"
"""The key of the project in click's `Context.meta`."""


def add_option(*flags: str, **attributes: Any) -> Decorator:
    """Add a click option that its `NEWSDESK_*` variable and the project file can also set."""
    variable = f"NEWSDESK_{get_option_key(flags).upper()}"
    return click.option(*flags, envvar=variable, show_default=True, **attributes)


def add_field_options(settings_class: type) -> Decorator:
    """Add an option for each field of `settings_class`. The command receives them by key."""

    def decorate(command: Callback) -> Callback:
        for key, option in reversed(get_options(settings_class).items()):
            _build_field_option(key, option)(command)
        return command

    return decorate


def add_settings_options(parameter: str, settings_class: type) -> Decorator:
    """Add an option for each field of `settings_class`, and pass the instance as `parameter`.

    A `ValueError` from the dataclass is reported as a usage error.
    """
    options = get_options(settings_class)

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def call_with_settings(*arguments: Any, **values: Any) -> Any:
            fields = {option.field.name: values.pop(key) for key, option in options.items()}
            try:
                values[parameter] = settings_class(**fields)
            except ValueError as error:
                raise click.UsageError(f"{error}{_describe_file_keys(options)}") from None
            return command(*arguments, **values)

        return add_field_options(settings_class)(call_with_settings)

    return decorate


def get_project() -> Project | None:
    """Return the project of `--config`, NEWSDESK_CONFIG or ./newsdesk.toml, if there is one.

    If the command has the option `--store`, its value is the project's store.
    """
    context = click.get_current_context()
    project = context.meta.get(PROJECT_KEY)
    location = context.params.get("store")
    if project and location and str(location) != project.store.location:
        from ..serving.store import ModelStore

        return dataclasses.replace(project, store=ModelStore(location, project.store.keep_models))
    return project


def require_project() -> Project:
    """Return the project. Raise an error unless there is one with at least one facet."""
    if not (project := get_project()):
        raise click.UsageError(
            "no project file: run `newsdesk init ARCHIVE` to write newsdesk.toml, or pass --config"
        )
    project.get_facet()
    return project


def get_explicit_keys(context: click.Context | None = None) -> set[str]:
    """Return the names of the parameters that a flag or an environment variable has set."""
    context = context or click.get_current_context()
    sources = ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT
    return {name for name in context.params if context.get_parameter_source(name) in sources}


def open_model_source(specifications: Sequence[str], settings: FacetSettings) -> ModelSource:
    """Open model files or a project file. A flag or a variable beats a facet's own options."""
    from ..serving.sources import StoreSource, open_source

    if (project := get_project()) and list(specifications) == [str(project.path)]:
        return StoreSource(project, settings, get_explicit_keys())
    return open_source(specifications, settings, get_explicit_keys())


def validate_output_path(flag: str, output: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise a usage error if the directory of `output` is missing or `output` is in `inputs`."""
    if not output.parent.is_dir():
        raise click.BadParameter(f"no such directory: {output.parent}", param_hint=flag)
    if output.resolve() in [Path(path).resolve() for path in inputs if path]:
        raise click.BadParameter(f"it would overwrite the input {output}", param_hint=flag)


def _describe_file_keys(keys: Iterable[str]) -> str:
    """Return a suffix for an error message that names the `keys` that the project file set."""
    context, project = click.get_current_context(), get_project()
    keys = [key for key in keys if context.get_parameter_source(key) is ParameterSource.DEFAULT_MAP]
    return f" (from {project.path}: {', '.join(keys)})" if project and keys else ""


def _build_field_option(key: str, option: Option) -> Decorator:
    """The click parameter is named by `key`: two dataclasses may have fields of the same name."""
    flags, default, item_type = option.flags, option.field.default, option.type.item_type
    if item_type is bool and default:
        flags = [
            f"{flag}/--no-{flag[2:]}" if flag.startswith("--") and "/" not in flag else flag
            for flag in flags
        ]
    attributes: dict[str, Any] = {
        "help": option.help,
        "multiple": option.type.is_repeatable,
        "metavar": option.metavar,
    }
    if default is dataclasses.MISSING:
        attributes["required"] = True
    else:
        attributes["default"] = default
    if item_type is bool:
        attributes["is_flag"] = True
    elif get_origin(item_type) is Literal:
        attributes["type"] = click.Choice(get_args(item_type))
    else:
        attributes["type"] = click.Path(path_type=Path) if item_type is Path else item_type
    return add_option(*flags, key, **attributes)
