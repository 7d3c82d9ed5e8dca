import subprocess
import sys
import time

import httpx

from newsdesk.cli.demo.metrics_snapshot import MetricsSnapshot
from newsdesk.producer.download import Feed
from tests.clusters import (
    build_connection_flags,
    create_topic,
    find_free_port,
    make_unique_name,
    read_messages,
    wait_until,
)


def test_once_sends_valid_feeds_and_reports_failed_ones(
    newsdesk, any_cluster, feed_server, tmp_path
):
    urls = feed_server.serve_feed("/feed", (1, "First")), feed_server.get_url("/gone")
    options = (
        "--topic",
        (topic := make_unique_name()),
        "--state",
        tmp_path,
        *build_connection_flags(any_cluster.connection),
    )
    result = newsdesk("feed", *urls, "--once", *options, status=1)
    assert (
        f"URL 2 ({Feed(urls[1]).key}): HTTP 404" in result.stderr
        and "1 of 2 feeds" in result.stderr
    )
    assert len(read_messages(any_cluster, topic)) == 1


def test_feed_polls_until_sigterm_and_metrics_omit_credentials(
    kafka, any_cluster, feed_server, tmp_path
):
    path, topic = "/hidden/feed?token=hidden", create_topic(any_cluster)
    urls = (
        feed_server.serve_feed(path, (1, "First")).replace("//", "//user:hidden@"),
        feed_server.get_url("/gone"),
    )
    address = f"127.0.0.1:{find_free_port()}"
    options = ["--topic", topic, "--state", tmp_path, "--interval", "0.1", "--metrics", address]
    command = [sys.executable, "-m", "newsdesk.cli", "feed", *urls, *options]
    valid_key, missing_key = (Feed(url).key for url in urls)

    def fetch_text(path="/metrics"):
        return httpx.get(f"http://{address}{path}", trust_env=False).raise_for_status().text

    def get_metric(name, feed):
        return MetricsSnapshot(fetch_text()).sum_samples(f"newsdesk_feed_{name}", feed=feed)

    with subprocess.Popen(
        [*command, *build_connection_flags(kafka.get_connection("kafka-python"))]
    ) as process:
        try:
            read_messages(any_cluster, topic, min_count=1)
            feed_server.serve_feed(path, (2, "Second"), (1, "First"))
            wait_until(
                lambda: (
                    get_metric("items_total", valid_key) == 2
                    and get_metric("failures_total", missing_key)
                )
            )
            for name in ("last_success_timestamp_seconds", "newest_item_timestamp_seconds"):
                assert (
                    get_metric(name, missing_key) == 0
                    and abs(time.time() - get_metric(name, valid_key)) < 300
                )
            assert "hidden" not in fetch_text() and fetch_text("/readyz") == "ok\n"
        finally:
            process.terminate()
    assert (process.returncode, len(read_messages(any_cluster, topic))) == (0, 2)


def test_file_path_instead_of_url_is_a_usage_error(newsdesk):
    assert "`replay` sends files" in newsdesk("feed", "news.xml", status=2).stderr
