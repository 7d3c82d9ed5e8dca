"""`newsdesk feed`: send the new items of web feeds to a topic."""

import threading

import click

from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ...producer.settings import FeedSettings
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options
from ..signals import stop_on_signals


@click.command("feed")
@click.argument("urls", metavar="URL...", nargs=-1, required=True, envvar="NEWSDESK_URLS")
@add_settings_options("settings", FeedSettings)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("log_settings", LogSettings)
@add_settings_options("connection", Connection)
def command(
    urls: tuple[str, ...],
    settings: FeedSettings,
    parser_settings: ParserSettings,
    log_settings: LogSettings,
    connection: Connection,
) -> None:
    """Poll RSS, Atom and JSON feeds, and send each new or updated item to a topic.

    URLs that contain a secret can be passed in NEWSDESK_URLS, separated by spaces.
    """
    from ...broker.cluster import Cluster
    from ...producer.download import Feed
    from ...producer.metrics import FeedMetrics, serve_metrics
    from ...producer.polling import poll_feeds

    feeds = []
    for number, url in enumerate(urls, 1):
        try:
            feeds.append(Feed(url, number))
        except ValueError as error:
            raise click.UsageError(f"URL {number}: {error}") from None
    stop_event = threading.Event()
    if not settings.once:
        stop_on_signals(stop_event.set)
    # A service retries while the brokers are unavailable; --once fails instead.
    should_stop = None if settings.once else stop_event.is_set
    with log_to_stderr(log_settings), Cluster(connection, should_stop) as cluster:
        metrics = FeedMetrics(feeds)
        if settings.metrics and not settings.once:
            serve_metrics(settings.metrics, metrics, cluster)
        failure_count = poll_feeds(
            cluster, feeds, settings, parser_settings, stop_event.is_set, metrics
        )
    if failure_count and settings.once:
        raise click.ClickException(
            f"{failure_count} of {len(feeds)} feeds could not be read in full"
        )
