"""`newsdesk run`: run all the services of a project on one machine."""

import fcntl
import logging
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from ...articles.errors import NewsdeskError
from ...broker.timing import Deadline
from ...serving.project import Project
from ..logs import LogSettings, log_to_stderr
from ..options import add_option, add_settings_options, require_project

if TYPE_CHECKING:
    from ..desk.supervisor import Supervisor

log = logging.getLogger(__name__)

_LOCK_TIMEOUT_SECONDS = 15


@click.command("run")
@add_option(
    "--brokers",
    metavar="HOST:PORT",
    help="Comma-separated Kafka brokers.  [default: start a local broker]",
)
@click.option("--listen", metavar="HOST:PORT", help="The page's address, instead of the monitor's.")
@add_option("--learn/--no-learn", default=True, help="Learn from editors' decisions.")
@add_settings_options("log_settings", LogSettings)
def command(
    brokers: str | None, listen: str | None, learn: bool, log_settings: LogSettings
) -> None:
    """Train the models that the store lacks, and run the project's services until interrupted.

    It starts a local broker unless the project names one; the worker, the monitor and the
    learner; and feed and serve if the project configures them. It restarts a service that exits.
    """
    from ..desk.services import plan_services
    from ..desk.supervisor import POLL_INTERVAL_SECONDS, Supervisor

    project, stop_event = require_project(), threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: stop_event.set())
    with log_to_stderr(log_settings), _lock_project(project, stop_event) as lock_descriptor:
        services = plan_services(project, {"brokers": brokers, "listen": listen}, learn)
        with Supervisor(services, _print_service_line, [lock_descriptor]) as supervisor:
            supervisor.start("broker")
            _train_missing_models(project, stop_event)
            supervisor.wait_until_ready(stop_event.is_set)
            if not stop_event.is_set():
                supervisor.start(*supervisor.services)
                supervisor.wait_until_ready(stop_event.is_set)
            if not stop_event.is_set():
                _print_addresses(supervisor)
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                supervisor.restart_exited()
            log.info("stopping")


@contextmanager
def _lock_project(project: Project, stop_event: threading.Event) -> Iterator[int]:
    """Yield the descriptor of a lock. The services of a killed `run` hold it until they exit."""
    deadline = Deadline(_LOCK_TIMEOUT_SECONDS)
    with project.path.with_name(f".{project.path.name}.lock").open("ab") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if deadline.is_expired or stop_event.wait(0.1):
                    raise NewsdeskError(f"{project.path} is already running") from None
        yield file.fileno()


def _train_missing_models(project: Project, stop_event: threading.Event) -> None:
    """Train in a child process, which returns its memory on exit and can be interrupted."""
    from ..desk.supervisor import POLL_INTERVAL_SECONDS, build_command

    for name in project.facets:
        if project.store.get_current(name):
            continue
        log.info("training facet %s, which has no model in %s", name, project.store.location)
        arguments = ["--config", str(project.path), "--facet", name]
        command_line = build_command("train", arguments)
        # Leaving the block closes stdin, at which the watchdog terminates the command.
        with subprocess.Popen(command_line, stdin=subprocess.PIPE, process_group=0) as process:
            while process.poll() is None:
                if stop_event.wait(POLL_INTERVAL_SECONDS):
                    return
        # The exit status is 1 also if invalid records were skipped and a model was stored.
        if not project.store.get_current(name):
            raise NewsdeskError(f"facet {name} could not be trained")


def _print_service_line(name: str, line: str) -> None:
    is_json = line.startswith('{"time"')
    click.echo(f'{{"service": "{name}", {line[1:]}' if is_json else f"{name:<7} | {line}", err=True)


def _print_addresses(supervisor: Supervisor) -> None:
    services = supervisor.services
    if broker := services.get("broker"):
        click.echo(f"Kafka is at {broker.ready_line}")
    if server := services.get("serve"):
        click.echo(f"POST articles to {server.url}/classify")
    click.secho(f"The editors' page is at {services['monitor'].url}/", bold=True)
