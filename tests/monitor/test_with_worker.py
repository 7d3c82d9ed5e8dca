"""Test the monitor on the labels and model cards of a real worker."""

import orjson
import pytest
from confluent_kafka.admin import AclBinding

from newsdesk.articles.output.codecs import read_label
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.local.kafka import ApacheKafka
from newsdesk.models import train
from tests.broker.operators import call_admin_api
from tests.clusters import (
    CLIENTS,
    build_connection_flags,
    find_free_port,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)
from tests.monitor.harness import MonitorHarness
from tests.registries import FakeRegistry, build_avro_schema, create_avro_serializer


def run_worker(newsdesk, monitor, model, *options):
    topics = (
        "--input",
        monitor.articles,
        "--output",
        monitor.labels,
        "--dead-letters",
        make_unique_name(),
    )
    options += (
        "--group",
        make_unique_name(),
        "--metrics",
        f"127.0.0.1:{find_free_port()}",
        "--drain",
    )
    return newsdesk(
        "worker",
        "--model",
        model,
        *topics,
        *options,
        *build_connection_flags(monitor.cluster.connection),
    )


def test_accuracy_matches_offline_scoring_with_a_label_map_and_avro(
    any_cluster, newsdesk, sample, tmp_path
):
    articles = list(map(orjson.loads, sample.read_bytes().splitlines()))
    (tmp_path / "map.csv").write_text("from,to\nsport,games\nbusiness,money\n")
    model = train(articles[40:120], label_map=tmp_path / "map.csv")
    model.save(tmp_path / "model")
    stories = articles[:40]
    verdicts = [
        model.scheme.score_prediction([story["label"]], [label["label"]])
        for story, label in zip(stories, model.classify(stories), strict=True)
    ]
    assert any(verdict.correct and verdict.truth[0].startswith("games") for verdict in verdicts)
    monitor = MonitorHarness(any_cluster, tmp_path)
    with FakeRegistry() as registry:
        serialize_article = create_avro_serializer(
            registry.url, build_avro_schema("A", id="string", title="string", body="string")
        )
        serialize_correction = create_avro_serializer(
            registry.url, build_avro_schema("C", id="string", label="string")
        )
        send_messages(any_cluster, monitor.articles, map(serialize_article, stories))
        registry_flag = f"--schema-registry={registry.url}"
        run_worker(newsdesk, monitor, tmp_path / "model", registry_flag, "--output-format=avro")
        send_messages(any_cluster, monitor.corrections, map(serialize_correction, stories))
        with monitor.run_process(registry_flag, "--final", monitor.final, "--final-format=avro"):
            expected = sum(verdict.correct for verdict in verdicts) / 40
            wait_until(lambda: monitor.get_metric("accuracy_ratio", sample="all") == expected)
            offered = [
                entry["label"]
                for entry in monitor.http.get("/api/labels").json()
                if entry["offered"]
            ]
            assert sorted(offered) == sorted(model.labels)
            loaded_story = monitor.http.get("/api/story", params={"id": stories[0]["id"]}).json()
            assert loaded_story["body"] == [stories[0]["body"]]
            wait_until(lambda: monitor.get_metric("unpublished_stories") == 0)
    final = {
        m.key.decode(): read_label(m.value)["label"]
        for m in read_messages(any_cluster, monitor.final)
    }
    assert final == {
        story["id"]: verdict.truth[0] for story, verdict in zip(stories, verdicts, strict=True)
    }


@pytest.mark.heavy
def test_worker_and_monitor_run_without_access_to_the_model_card_topic(
    java, newsdesk, model_file, tmp_path
):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    story = {"id": "a", "title": "Striker wins the cup final", "label": "sport/football"}
    with ApacheKafka(settings=settings) as kafka:
        for client in CLIENTS:
            with Cluster(kafka.get_connection(client)) as cluster:
                monitor = MonitorHarness(cluster, tmp_path / client)
                denied = (
                    "topic",
                    f"{monitor.labels}.models",
                    "literal",
                    "User:*",
                    "*",
                    "all",
                    "deny",
                )
                call_admin_api(kafka.address, "create_acls", [AclBinding(*denied)])
                for topic in (monitor.articles, monitor.corrections):
                    send_messages(cluster, topic, [orjson.dumps(story)])
                log = run_worker(newsdesk, monitor, model_file).stderr
                assert "the monitor will not know the model's classes" in log
                with monitor.run_process() as process:
                    wait_until(
                        lambda m=monitor: m.get_metric("reviewed_stories", sample="all") == 1
                    )
                assert process.returncode == 0
