import json
import os
import re
import shutil
import subprocess
from itertools import islice
from string import Template

import pytest

from newsdesk.articles import files
from newsdesk.articles.messages import encode_article
from newsdesk.models import load, train
from newsdesk.models.evaluation.summary import evaluate
from newsdesk.models.labels.estimate import estimate_accuracy
from tests.clusters import send_messages, wait_until
from tests.deploy.stack import DEPLOY, TOKEN, load_rules, run_stack
from tests.deploy.test_manifests import get_probe_paths
from tests.producer.feed_server import FeedServer

SELECTOR = re.compile(r"\b(?:up|[\w:]*newsdesk_[\w:]+)\b(?:\{[^}]*\})?")
REPLAY_HEADERS = [("newsdesk.replay", b"1")]


@pytest.fixture(scope="module", autouse=True)
def require_prometheus():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Prometheus")


@pytest.fixture(scope="module")
def articles(sample):
    """The sample with a tenth of its true labels changed, so that some predictions are wrong."""
    articles = [json.loads(line) for line in sample.read_text().splitlines()]
    for article in articles[::10]:
        article["label"] = articles[1]["label"]
    articles[0]["label"] = "no/such class"
    return articles


@pytest.fixture(scope="module")
def stack(kafka, any_cluster, model_file, articles, tmp_path_factory):
    messages = [json.dumps(article).encode() for article in articles]
    directory = tmp_path_factory.mktemp("up")
    with (
        FeedServer() as feed_server,
        run_stack(
            kafka.get_connection("confluent"),
            model_file,
            directory,
            feed_server.serve_feed("/", (1, "A")),
        ) as stack,
    ):
        topics = stack.topics
        send_messages(any_cluster, topics["articles"], [*messages * 5, b"{broken", (b"gone", None)])
        send_messages(
            any_cluster,
            topics["articles"],
            [(None, message, REPLAY_HEADERS) for message in messages * 5],
        )
        expected = [10 * len(articles) + 2]
        wait_until(
            lambda: stack.query('sum(newsdesk_articles_total{job="newsdesk-worker"})') == expected
        )
        wait_until(lambda: sum(stack.query("newsdesk_monitor_messages_total")) > 20 * len(articles))
        reviews = [
            {"id": article["id"], "label": article["label"], "audit": True}
            for article in articles[:40]
        ]
        send_messages(
            any_cluster, topics["corrections"], [json.dumps(review).encode() for review in reviews]
        )
        stack.post("serve", "/classify", messages[0]).raise_for_status()
        wait_until(lambda: stack.query("sum(newsdesk_http_request_seconds_count)"))
        stack.post("serve", "/classify", messages[0]).raise_for_status()
        yield stack


def run_promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def assert_all_return_series(stack, expressions):
    missing = set(expressions)
    assert len(missing) > 10

    def has_all_series():
        missing.difference_update([expression for expression in missing if stack.query(expression)])
        return not missing

    try:
        wait_until(has_all_series, timeout=30)
    finally:
        assert not missing


def test_configuration_is_valid_and_rule_tests_pass():
    run_promtool("check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    run_promtool("test", "rules", DEPLOY / "prometheus/alerts.test.yml")


def test_every_alert_has_a_test_a_summary_and_an_action():
    tests = (DEPLOY / "prometheus/alerts.test.yml").read_text()
    for rule in load_rules("alerts.yml"):
        assert f'alertname="{rule["alert"]}"' in tests
        assert rule["annotations"].keys() == {"summary", "action"}


@pytest.mark.parametrize("process", ["worker", "monitor", "serve"])
def test_metrics_pass_promtool_and_manifest_probes_succeed(stack, process):
    metrics = stack.get(process, "/metrics", TOKEN).raise_for_status().text
    run_promtool("check", "metrics", input=metrics)
    assert [stack.get(process, path).status_code for path in get_probe_paths(process)] == [200] * 3


def test_the_learners_metrics_pass_promtool(stack):
    run_promtool("check", "metrics", input=stack.get("learn", "/metrics").raise_for_status().text)


@pytest.mark.parametrize("traffic", ["live", "replay"])
def test_every_query_of_the_dashboard_finds_its_series(stack, traffic):
    dashboard = json.loads((DEPLOY / "grafana/newsdesk.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    first_facet = dashboard["templating"]["list"][-1]["allValue"]
    variables = {"job": "newsdesk-worker", "traffic": traffic, "facet": first_facet}
    queries = [
        Template(target["expr"]).substitute(variables)
        for target in targets + dashboard["annotations"]["list"]
    ]
    assert_all_return_series(stack, queries)


def test_every_rule_runs_and_finds_its_series(stack):
    alerts = [rule["expr"] for rule in load_rules("alerts.yml")]
    recorded = [rule["record"] for rule in load_rules("recording.yml")]
    # No request failed, so match 2xx series instead of 5xx.
    selectors = SELECTOR.findall("\n".join(alerts).replace('"5.."', '"2.."'))
    assert_all_return_series(stack, recorded + selectors)
    groups = stack.get("prometheus", "/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def test_the_workers_counts_agree_with_evaluate(stack, model_file, articles):
    evaluation = evaluate(load(model_file), articles)
    for result in ("correct", "wrong", "unknown_label"):
        counted = stack.query(f'sum(newsdesk_checked_total{{traffic="replay", result="{result}"}})')
        assert counted == [5 * getattr(evaluation, result)] != [0]


def test_a_stream_of_one_topic_raises_the_drift_alert(stack, any_cluster, articles):
    drift = 'job:newsdesk_label_drift:ratio_3h{traffic="live"}'
    wait_until(lambda: stack.query(drift))
    assert "NewsdeskDrift" not in stack.get_firing_alerts()
    send_messages(any_cluster, stack.topics["articles"], [json.dumps(articles[1]).encode()] * 1000)
    wait_until(lambda: "NewsdeskDrift" in stack.get_firing_alerts())


def measure_estimates_around_alert(kafka, cluster, directory, training, known, mixed):
    """Return the estimated accuracy after `known` (must not alert) and after `mixed` (must)."""
    train(training).save(model := directory / "model")

    def send_and_get_estimate(stream, total):
        send_messages(cluster, stack.topics["articles"], list(map(encode_article, stream)))
        wait_until(lambda: stack.query('newsdesk_confidence_count{traffic="live"}') == [total])
        [gauge] = stack.query('newsdesk_estimated_accuracy_ratio{traffic="live"}')
        recorded = 'job:newsdesk_estimated_accuracy:ratio_3h{traffic="live"}'
        wait_until(lambda: stack.query(recorded) == [pytest.approx(gauge)])
        return gauge

    with run_stack(kafka.get_connection("confluent"), model, directory) as stack:
        before = send_and_get_estimate(known, len(known))
        assert "NewsdeskUnknownSection" not in stack.get_firing_alerts()
        after = send_and_get_estimate(mixed, len(known) + len(mixed))
        wait_until(lambda: "NewsdeskUnknownSection" in stack.get_firing_alerts())
    return before, after


@pytest.mark.heavy
def test_a_section_that_the_model_never_learned_lowers_the_estimate_and_alerts(
    kafka, any_cluster, sample, tmp_path
):
    articles = list(files.read([sample]))
    unknown = [article for article in articles if article.labels[0].startswith("sport/")]
    known = [article for article in articles if article not in unknown]
    unseen = known[::4]
    training = [article for article in known if article not in unseen]
    before, after = measure_estimates_around_alert(
        kafka, any_cluster, tmp_path, training, unseen * 4, unknown
    )
    assert after < before - 0.15


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("corpus", "section"),
    [
        ("agnews-small", "World"),
        ("atribuna", "Economia"),
        ("spiegel", "wirtschaft"),
        pytest.param(
            "huffpost",
            "entertainment",
            marks=pytest.mark.xfail(
                reason="known limit: the period of the stream is easy (docs/accuracy.md)",
                raises=AssertionError,
                strict=True,
            ),
        ),
    ],
)
def test_a_missing_section_of_a_real_stream_alerts(
    kafka, any_cluster, shared, tmp_path, corpus, section
):
    training, stream = (
        list(islice(files.read([shared / f"data/{corpus}/{split}.jsonl.gz"]), 8000))
        for split in ("train", "test")
    )
    training, known = (
        [article for article in subset if section not in article.labels]
        for subset in (training, stream)
    )
    before, after = measure_estimates_around_alert(
        kafka, any_cluster, tmp_path, training, known[-200:], stream[:1800]
    )
    assert after < before - 0.05


def test_rule_tests_expect_the_value_of_the_python_estimate():
    expected = round(1e4 * estimate_accuracy(mean_confidence=0.75, mean_typicality=0.36))
    tests = (DEPLOY / "prometheus/alerts.test.yml").read_text()
    assert re.search(r"&estimate .*value: (\d+)", tests)[1] == str(expected)


def test_the_manual_lists_the_metrics_and_the_alerts(stack):
    manual = (DEPLOY.parent / "docs/metrics.md").read_text()
    metrics = "".join(stack.get(job, "/metrics", TOKEN).text for job in ("worker", "feed", "learn"))
    served = re.findall(r"# TYPE (newsdesk_\w+)", metrics)
    assert set(re.findall(r"^\| `(newsdesk_\w+)", manual, re.MULTILINE)) == set(served)
    alerts = {rule["alert"] for rule in load_rules("alerts.yml")}
    assert set(re.findall(r"`(Newsdesk\w+)`", manual)) == alerts
