"""`newsdesk worker`."""

import signal

import click
from click.core import ParameterSource

from ...articles.output.settings import OutputSettings
from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ...serving.settings import FacetSettings
from ...worker.settings import WorkerSettings
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options, open_model_source
from ..signals import stop_on_signals


@click.command("worker")
@add_settings_options("settings", WorkerSettings)
@add_settings_options("output_settings", OutputSettings)
@add_settings_options("facet_settings", FacetSettings)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("log_settings", LogSettings)
@add_settings_options("connection", Connection)
def command(
    settings: WorkerSettings,
    output_settings: OutputSettings,
    facet_settings: FacetSettings,
    parser_settings: ParserSettings,
    log_settings: LogSettings,
    connection: Connection,
) -> None:
    """Label the articles of a topic, and publish the labels to another.

    SIGTERM stops it after the current batch. SIGHUP, a promotion or a replaced file
    reloads the model.
    """
    if settings.from_time is not None:
        _reject_live_destinations(settings)
    # Ignore SIGHUP until the reload handler is installed: by default it terminates the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with log_to_stderr(log_settings):
        from ...articles.output.codecs import Codecs
        from ...worker.service import WorkerService

        service = WorkerService(settings, connection)
        stop_on_signals(service.stop, exit_status=int(settings.drain))
        service.run(
            Codecs.create(parser_settings, output_settings.output_format, settings.output),
            open_model_source(settings.model, facet_settings),
        )


def _reject_live_destinations(settings: WorkerSettings) -> None:
    """The project file's `output` and `group` are the live workers', unless it also sets `from`."""
    get_source = click.get_current_context().get_parameter_source
    inherited_keys = [
        key
        for key in ("output", "group")
        if get_source(key) is ParameterSource.DEFAULT_MAP is not get_source("from")
    ]
    is_output_explicit = get_source("output") is ParameterSource.COMMANDLINE
    is_default_output = settings.output == WorkerSettings.output and not is_output_explicit
    if is_default_output or "output" in inherited_keys:
        raise click.UsageError("--from needs an --output, or old labels would overwrite live ones")
    if inherited_keys:
        raise click.UsageError("--from needs a --group of its own, apart from the live workers'")
