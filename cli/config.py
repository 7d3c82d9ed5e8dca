"""`--config`: validates the project file against the commands, and supplies their defaults."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import click
from click.core import ParameterSource

from ..serving.options import (
    OptionType,
    convert_value,
    describe_unknown_key,
    get_option_key,
    get_options,
)
from ..serving.project import (
    DEFAULT_PROJECT_PATH,
    Project,
    ProjectError,
    StoreSettings,
    locate_errors,
    read_project,
)
from .options import PROJECT_KEY, get_explicit_keys

type CommandPath = tuple[str, ...]
"""Such as ("monitor", "export")."""

FINAL_TOPIC = "labels.final"

# One topic has a different option in each command. Setting the source also sets these defaults.
_DEFAULT_SOURCES = {
    ("replay", "topic"): ("worker", "input"),
    ("feed", "topic"): ("worker", "input"),
    ("replay", "labels"): ("worker", "output"),
    ("tail", "topic"): ("worker", "output"),
    ("monitor", "labels"): ("worker", "output"),
    ("dead-letters", "dead_letters"): ("worker", "dead_letters"),
    ("replay", "final"): ("monitor", "final"),
    ("learn", "final"): ("monitor", "final"),
}
_PRODUCER_COMMANDS = ("replay", "feed")
_PATH_KEY = "newsdesk.config"


def add_config_option(command: click.Command, command_path: CommandPath) -> click.Command:
    """Give `command` and its subcommands `--config`, and variables such as NEWSDESK_TAIL_TOPIC."""
    if any(parameter.name == "config" for parameter in command.params):
        return command
    for key, parameter in _get_parameters(command).items():
        if isinstance(parameter.envvar, str):
            is_shared = not (key == "topic" and command_path[0] in _PRODUCER_COMMANDS)
            own_variable = _get_variable(command_path[0], key)
            parameter.envvar = [own_variable, parameter.envvar] if is_shared else [own_variable]
            if not is_shared:
                parameter.callback = _reject_shared_topic
    option = click.Option(
        ["--config"],
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=lambda context, _, value: _configure(context, command_path, value),
        help=f"The project file.  [default: NEWSDESK_CONFIG, or ./{DEFAULT_PROJECT_PATH}]",
    )
    command.params.append(option)
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            add_config_option(subcommand, (*command_path, name))
    return command


def get_configured_options(project: Project, command_path: CommandPath) -> dict[str, Any]:
    """Return what the file sets for a command, by key: top-level keys, then its tables."""
    parameters, values = _get_parameters(_find_command(command_path)), {}
    for depth in range(len(command_path) + 1):
        table = project.document
        for name in command_path[:depth]:
            table = table.get(name, {})
        for key, parameter in parameters.items():
            if key in table and (depth or _is_shared(key, parameter)):
                qualified_key = ".".join([*command_path[:depth], key])
                values[key] = _convert(project, qualified_key, table[key], parameter)
    return values


def get_config_path() -> Path | None:
    """Return the path that `--config` or NEWSDESK_CONFIG names."""
    path = click.get_current_context().meta.get(_PATH_KEY) or os.environ.get("NEWSDESK_CONFIG")
    return Path(path) if path else None


def parse_options(name: str, arguments: Sequence[str]) -> click.Context:
    """Return the context, with its values, that the command `name` would get for `arguments`."""
    root = click.get_current_context().find_root()
    return _find_command((name,)).make_context(name, list(arguments), root)


def _reject_shared_topic(context: click.Context, _: click.Parameter, topic: str) -> str:
    """NEWSDESK_TOPIC may have been set for `tail`, so it must not redirect a producer."""
    shared_topic = os.environ.get("NEWSDESK_TOPIC")
    is_default = context.get_parameter_source("topic") is ParameterSource.DEFAULT
    if is_default and shared_topic and shared_topic != topic and not context.resilient_parsing:
        raise click.UsageError(
            f"NEWSDESK_TOPIC is {shared_topic}, but it applies only to tail: pass --topic, "
            f"set {_get_variable(str(context.command.name), 'topic')}, or unset NEWSDESK_TOPIC"
        )
    return topic


def _configure(context: click.Context, command_path: CommandPath, flag_value: str | None) -> None:
    if context.resilient_parsing:
        return
    inherited_path = context.meta.get(_PATH_KEY) or context.find_root().params.get("config")
    context.meta[_PATH_KEY] = flag_value or inherited_path
    path, defaults = get_config_path(), {}
    if command_path != ("init",) and (path or DEFAULT_PROJECT_PATH.exists()):
        context.meta[PROJECT_KEY] = project = read_project(path or DEFAULT_PROJECT_PATH)
        _validate_table(project, (), project.document)
        defaults = _get_defaults(project, command_path)
    if context.parent and len(command_path) > 1:
        defaults |= {key: context.parent.params[key] for key in get_explicit_keys(context.parent)}
    context.default_map = {**(context.default_map or {}), **defaults}


def _get_defaults(project: Project, command_path: CommandPath) -> dict[str, Any]:
    """Return the value of each click parameter that the file sets or implies."""
    parameters = _get_parameters(_find_command(command_path))
    values: dict[str, Any] = {
        key: project.path.parent / parameter.default
        for key, parameter in parameters.items()
        if isinstance(parameter.default, Path)
    }
    if project.facets:
        values |= {"model": (str(project.path),), "final": FINAL_TOPIC}
    if project.facets or "store" in project.document:
        values["store"] = project.store.location
    port = get_configured_options(project, ("broker",)).get("port")
    if port and command_path != ("run",):  # For `run`, no brokers means the local one.
        values["brokers"] = f"127.0.0.1:{port}"
    for (name, key), (source_name, source_key) in _DEFAULT_SOURCES.items():
        if name == command_path[0] and key in parameters:
            value = get_configured_options(project, (source_name,)).get(source_key)
            if value:
                values[key] = (value,) if parameters[key].multiple else value
    values |= get_configured_options(project, command_path)
    return {
        str(parameter.name): values[key] for key, parameter in parameters.items() if key in values
    }


def _validate_table(project: Project, command_path: CommandPath, table: Mapping[str, Any]) -> None:
    command = _find_command(command_path)
    subcommands = _list_subcommands(command)
    parameters = _get_parameters(command) if command_path else {}
    for key, value in table.items():
        qualified_key = ".".join([*command_path, key])
        if key in subcommands:
            if not isinstance(value, dict):
                raise ProjectError(f"{project.path}: {qualified_key}: expected a table")
            _validate_table(project, (*command_path, key), value)
        elif key in parameters:
            _convert(project, qualified_key, value, parameters[key])
        elif command_path:
            message = describe_unknown_key(key, [*parameters, *subcommands])
            raise ProjectError(f"{project.path}: {qualified_key}: {message}")
        elif key != "facets" and key not in get_options(StoreSettings):
            _validate_top_level_key(project, key, value)


def _validate_top_level_key(project: Project, key: str, value: Any) -> None:
    if key == "topic":
        raise ProjectError(
            f"{project.path}: topic: ambiguous, since tail reads labels and replay and feed write "
            "articles; set input and output in [worker], or topic in a command's table"
        )
    if key == "archive":
        raise ProjectError(f"{project.path}: archive: it belongs in a [facets.NAME] table")
    valid_keys = ["facets", *get_options(StoreSettings), *_list_subcommands(_find_command(()))]
    errors = []
    for other_key, parameter in _iter_all_parameters(()):
        if _is_shared(other_key, parameter):
            valid_keys.append(other_key)
            if other_key == key:
                try:
                    _convert(project, key, value, parameter)
                    return
                except ProjectError as error:  # Another command may have other choices.
                    errors.append(error)
    message = f"{project.path}: {key}: {describe_unknown_key(key, valid_keys)}"
    raise errors[0] if errors else ProjectError(message)


def _convert(project: Project, qualified_key: str, value: Any, parameter: click.Parameter) -> Any:
    item_type: Any = {
        click.types.BoolParamType: bool,
        click.types.IntParamType: int,
        click.IntRange: int,
        click.types.FloatParamType: float,
        click.FloatRange: float,
        click.Path: Path,
    }.get(type(parameter.type), str)
    if isinstance(parameter.type, click.Choice):
        item_type = Literal[*parameter.type.choices]  # pyright: ignore[reportInvalidTypeForm]
    option_type = OptionType(item_type, parameter.multiple or parameter.nargs == -1)
    key = qualified_key.rpartition(".")[2]
    with locate_errors(project.path, qualified_key):
        converted = convert_value(key, value, option_type, project.path.parent)
        if isinstance(parameter.type, click.IntRange | click.FloatRange):
            try:
                parameter.type.convert(converted, None, None)
            except click.BadParameter as error:
                raise ValueError(error.message) from None
        return converted


def _is_shared(key: str, parameter: click.Parameter) -> bool:
    """Return whether a top-level key sets the option.

    An option whose name means something else in other commands has no shared variable.
    """
    is_command = key in _list_subcommands(_find_command(()))
    return _get_variable(key) in (parameter.envvar or ()) and not is_command


def _get_variable(*names: str) -> str:
    return "_".join(["newsdesk", *names]).replace("-", "_").upper()


def _get_parameters(command: click.Command) -> dict[str, click.Parameter]:
    """Return the options of `command`, and the arguments that have a variable, by key."""
    return {
        get_option_key(parameter.opts) if is_option else str(parameter.name): parameter
        for parameter in command.params
        if (is_option := isinstance(parameter, click.Option)) or parameter.envvar
        if parameter.expose_value
    }


def _iter_all_parameters(command_path: CommandPath) -> Iterator[tuple[str, click.Parameter]]:
    for name in _list_subcommands(_find_command(command_path)):
        yield from _get_parameters(_find_command((*command_path, name))).items()
        yield from _iter_all_parameters((*command_path, name))


def _list_subcommands(command: click.Command) -> list[str]:
    is_group = isinstance(command, click.Group)
    return command.list_commands(click.get_current_context()) if is_group else []


def _find_command(command_path: CommandPath) -> click.Command:
    context = click.get_current_context().find_root()
    command: Any = context.command
    for name in command_path:
        command = command.get_command(context, name)
    return command
