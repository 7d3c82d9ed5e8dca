import dataclasses
import time
from contextlib import contextmanager

from prometheus_client import CollectorRegistry

from newsdesk.articles.errors import RetriableError
from newsdesk.articles.messages import Parser
from newsdesk.articles.output.codecs import Codecs
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.group.consumer import GroupConsumer
from newsdesk.serving.metrics.collector import LabelMetrics
from newsdesk.serving.pipeline import Pipeline
from newsdesk.serving.reloader import PipelineReloader
from newsdesk.serving.settings import FacetSettings
from newsdesk.serving.sources import FileSource
from newsdesk.worker.loop import Worker
from newsdesk.worker.processor import Processor
from newsdesk.worker.settings import WorkerSettings
from tests.clusters import create_topic, make_unique_name, read_messages, send_messages


@contextmanager
def create_worker(connection, model_file, article_count):
    """Yield a worker and its consumer, which is evicted from its group after 2 s without a poll."""
    client_options = (
        "max.poll.interval.ms=2000",
        "session.timeout.ms=2000",
        "heartbeat.interval.ms=200",
    )
    with Cluster(dataclasses.replace(connection, client_option=client_options)) as cluster:
        topics = [create_topic(cluster, 1) for _ in range(3)]
        settings = WorkerSettings((str(model_file),), *topics, make_unique_name())
        send_messages(cluster, settings.input, [b"Cup final tonight"] * article_count)
        metrics = LabelMetrics(CollectorRegistry())
        reloader = PipelineReloader(FileSource(settings.model, FacetSettings()), metrics)
        end_offsets = cluster.get_end_offsets(settings.input)
        with GroupConsumer(
            cluster, settings.input, settings.group, topics[1:], end_offsets=end_offsets
        ) as consumer:
            processor = Processor(settings, Codecs.create(), consumer.size_limits)
            yield Worker(consumer, processor, reloader.get_pipeline, metrics), consumer
        assert len(read_messages(cluster, settings.output)) == article_count
        assert not read_messages(cluster, settings.dead_letters)


def test_slow_model_gets_batches_that_fit_the_poll_interval(
    connection, java, model_file, monkeypatch
):
    predict, batch_sizes = Pipeline.predict, []

    def predict_slowly(pipeline, articles):
        batch_sizes.append(len(articles))
        time.sleep(0.1 * len(articles))
        return predict(pipeline, articles)

    with create_worker(connection, model_file, 30) as (worker, consumer):
        monkeypatch.setattr(Pipeline, "predict", predict_slowly)
        worker.run(consumer.is_drained)
    assert max(batch_sizes) <= 10


def test_worker_retries_an_unavailable_dependency_without_dead_letters(
    connection, java, model_file, monkeypatch, caplog
):
    parse, failures = Parser.parse_message, [RetriableError("the registry is unavailable")] * 2

    def parse_after_failures(*arguments):
        if failures:
            raise failures.pop()
        return parse(*arguments)

    monkeypatch.setattr(Parser, "parse_message", parse_after_failures)
    with create_worker(connection, model_file, 3) as (worker, consumer):
        worker.run(lambda: not failures)
        assert worker.wait_reason == "the registry is unavailable"
        worker.run(consumer.is_drained)
        assert worker.wait_reason is None
    assert caplog.text.count("waiting: the registry is unavailable") == 1


def test_pending_predictions_are_recorded_before_the_metrics_change_models(model_file):
    metrics, events = LabelMetrics(CollectorRegistry()), []
    reloader = PipelineReloader(FileSource((str(model_file),), FacetSettings()), metrics)
    metrics.set_facets = lambda _: events.append("swap")
    reloader.get_pipeline(lambda: events.append("unchanged"))
    reloader.request_reload()
    reloader.poll()
    reloader.get_pipeline(lambda: events.append("record"))
    assert events == ["record", "swap"]
