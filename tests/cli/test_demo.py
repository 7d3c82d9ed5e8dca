import os
import re
import subprocess
import sys

import httpx
import psutil

from newsdesk.cli.demo.metrics_snapshot import MetricsSnapshot
from tests.clusters import wait_until

DEMO_COMMAND = [sys.executable, "-m", "newsdesk.cli", "demo"]


def parse_replayed_count(output):
    return int(re.search(r"([\d,]+) articles went through", output)[1].replace(",", ""))


def assert_corrected(output):
    match = re.search(
        r"should be (.+)\)\n\n.*\n.* said +(.+)\n.* label +(.+)\n.* by +editor", output
    )
    expected, predicted, final = match.groups()
    assert predicted != final == expected
    return expected


def test_demo_labels_held_out_articles_serves_the_page_and_cleans_up(java, tmp_path):
    # The user's NEWSDESK_* variables must not reach the demo's worker.
    environment = os.environ | {"TMPDIR": str(tmp_path), "NEWSDESK_INPUT": "elsewhere"}
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DEMO_COMMAND, "--serve"], **options) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output:
                output += (line := demo.stdout.readline())
                assert line, output
            page_url = re.search(r"page is at (\S+)", output)[1]
            assert "<html" in httpx.get(page_url, trust_env=False).text

            def get_stored_count():
                metrics = MetricsSnapshot(httpx.get(f"{page_url}metrics", trust_env=False).text)
                return metrics.sum_samples("newsdesk_monitor_messages_total", outcome="stored")

            wait_until(lambda: get_stored_count() > parse_replayed_count(output) + 20)
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert children and not any(process.is_running() for process in children)
    assert not list(tmp_path.iterdir())
    assert "model-written" in output and "Apache Kafka is at" in output
    assert len(re.findall(r"\d+%  \w+/\w+", output)) == 20
    assert re.search(r"Throughput  [\d,]+ articles a second.*\nLatency +[\d.]+ ms", output)
    expected = assert_corrected(output)
    assert re.search(rf"The model says +{expected}\nOnline update +\w+", output)
    assert re.search(r"Rule +always sport/football .*\nLabel +sport/football\n", output)
    assert re.search(r"Names .*United Nations", output)
    assert float(re.search(r"Accuracy +([\d.]+)% measured", output)[1]) > 80


def test_without_java_a_custom_corpus_runs_on_the_in_memory_broker(newsdesk, sample, tmp_path):
    # The corpus exceeds the in-memory broker's retention, so the demo must wait for the worker.
    padding = '"body": "' + "-" * 350_000
    (corpus := tmp_path / "mine.jsonl").write_text(sample.read_text().replace('"body": "', padding))
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {
        "PATH": ""
    }
    output = newsdesk("demo", corpus, env=environment).stdout
    assert "in-memory mock cluster" in output and "model-written" not in output
    replayed_count = parse_replayed_count(output)
    assert replayed_count > 0
    assert replayed_count % 80 == 0
    assert_corrected(output)


def test_unlabelled_corpus_is_rejected_before_kafka_starts(newsdesk, tmp_path):
    (corpus := tmp_path / "mine.jsonl").write_text('{"title": "Rates held"}\n')
    result = newsdesk("demo", corpus, status=1)
    assert "label" in result.stderr and "Kafka" not in result.stdout
