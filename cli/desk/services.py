"""The services that a project needs, and their addresses."""

import os
from collections.abc import Mapping

import click
from click.core import ParameterSource

from ...articles.errors import NewsdeskError
from ...broker.connection import split_address
from ...broker.local.jars import KafkaSetupError, build_java_command
from ...broker.local.kafka import HOST, find_free_ports, is_port_free
from ...endpoints.listening import open_listener
from ...serving.project import Project
from ..config import get_configured_options, parse_options
from .supervisor import Service

_BROKER_DIRECTORY = "kafka"


def plan_services(project: Project, flags: Mapping[str, str | None], learn: bool) -> list[Service]:
    """Return the services in dependency order. `flags` are the `brokers` and `listen` of `run`."""
    base_arguments = ["--config", str(project.path)]
    has_brokers = flags.get("brokers") or "brokers" in get_configured_options(project, ("worker",))
    services = [] if has_brokers else [_plan_broker(project, base_arguments)]
    brokers = services[0].ready_line if services else flags.get("brokers")
    names = ["monitor", *["learn"] * learn, "worker"]
    if "serve" in project.document:
        names.append("serve")
    if get_configured_options(project, ("feed",)).get("urls") or os.environ.get("NEWSDESK_URLS"):
        names.append("feed")

    is_default_desk, planned_ports = True, set()
    for name in names:
        key = "listen" if name in ("monitor", "serve") else "metrics"
        arguments = [*base_arguments]
        if brokers and name != "serve":
            arguments += ["--brokers", brokers]
        if name == "monitor" and (listen := flags.get("listen")):
            arguments += ["--listen", listen]
        context = parse_options(name, arguments)
        is_default = context.get_parameter_source(key) is ParameterSource.DEFAULT
        if name == "monitor":
            is_default_desk = context.params[key] == _get_default(context, key)
        try:
            host, port = split_address(f"{name}: {key}", context.params[key] or f"{HOST}:0")
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        # A desk whose page is on another port leaves the default metrics ports to the first desk.
        is_available = not is_default or (is_default_desk and is_port_free(port))
        if not port or (key == "metrics" and (port in planned_ports or not is_available)):
            [port] = find_free_ports(1)
        planned_ports.add(port)
        address = _format_address(host, port)
        open_listener(address, f"{key} in the [{name}] table of {project.path}").close()
        url = "http://" + _format_address({"0.0.0.0": HOST, "::": "::1"}.get(host, host), port)
        probe_path = "/readyz" if name in ("worker", "monitor") else "/healthz"
        services.append(Service(name, [*arguments, f"--{key}", address], url, probe_path))
    return services


def _plan_broker(project: Project, base_arguments: list[str]) -> Service:
    try:
        build_java_command()
    except KafkaSetupError as error:
        raise NewsdeskError(
            f"{error}. Install Java 25 and Maven 3.10, or set brokers in {project.path} "
            "to the address of a Kafka cluster"
        ) from None
    options = parse_options("broker", base_arguments).params
    if not is_port_free(port := options["port"]):
        raise NewsdeskError(
            f"port {port} is in use. In {project.path}, set another port in the [broker] table, "
            f'or set brokers = "{HOST}:{port}" to use the Kafka that listens there'
        )
    data_directory = options["data"] or project.path.parent / _BROKER_DIRECTORY
    arguments = [*base_arguments, "--data", str(data_directory)]
    return Service("broker", arguments, ready_line=f"{HOST}:{port}")


def _get_default(context: click.Context, key: str) -> object:
    return next(parameter.default for parameter in context.command.params if parameter.name == key)


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
