"""`newsdesk serve`."""

import signal

import click

from ...articles.settings import ParserSettings
from ...server.settings import ServerSettings
from ...serving.settings import FacetSettings
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options, open_model_source


@click.command("serve")
@add_settings_options("settings", ServerSettings)
@add_settings_options("facet_settings", FacetSettings)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("log_settings", LogSettings)
def command(
    settings: ServerSettings,
    facet_settings: FacetSettings,
    parser_settings: ParserSettings,
    log_settings: LogSettings,
) -> None:
    """Label articles over HTTP: POST one, or a JSON array of them, to /classify.

    /openapi.json describes the API. SIGHUP, a promotion or a replaced file reloads the model.
    """
    try:
        token = settings.read_token()
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    # Ignore SIGHUP until the reload handler is installed: by default it terminates the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with log_to_stderr(log_settings):
        from ...server.service import serve

        serve(settings, open_model_source(settings.model, facet_settings), parser_settings, token)
