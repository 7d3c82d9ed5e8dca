"""Two harnesses: the store with messages ingested directly, and the command against a broker."""

import io
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count, groupby

import httpx
import orjson
from prometheus_client.parser import text_string_to_metric_families

from newsdesk.articles.output.columns import encode_json
from newsdesk.articles.records import Article
from newsdesk.articles.settings import ParserSettings
from newsdesk.broker.messages import Message
from newsdesk.models.labels.card import ModelCard
from newsdesk.models.labels.hierarchy import from_paths
from newsdesk.models.labels.label_map import LabelMap
from newsdesk.models.labels.verdict import LabelScheme
from newsdesk.monitor import maintenance
from newsdesk.monitor.export import export_corpus
from newsdesk.monitor.final import publisher, recovery
from newsdesk.monitor.ingest import create_card_ingesters, create_ingesters
from newsdesk.monitor.policy.scoring import score_all_stories
from newsdesk.monitor.settings import ExportSettings, MonitorSettings
from newsdesk.monitor.store import outbox
from newsdesk.monitor.store.database import Database
from newsdesk.monitor.store.review import queues, statistics
from newsdesk.monitor.store.sql import get_time_ms
from newsdesk.monitor.web import headlines, overview
from tests.clusters import (
    build_connection_flags,
    create_topic,
    find_free_port,
    read_messages,
    send_messages,
    wait_until,
)


def make_label_record(story, label="sport", **fields):
    defaults = {"title": f"Story {story}", "confidence": 0.9, "alternatives": [], "model": "old"}
    return {"id": story, "label": label} | defaults | fields


def make_source(offset, partition=0, **fields):
    return {"topic": "articles", "partition": partition, "offset": offset} | fields


def encode_model_card(model, labels, renames=(), multi_label=False, **fields):
    """`labels` is a list of label paths or a `Hierarchy`."""
    hierarchy = from_paths(dict.fromkeys(labels, 1)) if isinstance(labels, list) else labels
    scheme = LabelScheme(hierarchy, LabelMap(dict(renames)), multi_label)
    return ModelCard(model, scheme, **{"serving": (model,)} | fields).encode()


def fetch_fake_articles(keys):
    for story, revision in keys:
        article = Article(story, "Title", f"Secret text {revision}", labels=("agency label",))
        yield (story, revision), article


class StoreHarness:
    """Message timestamps start an hour ago and advance by a second, unless given `timestamp_ms`.

    A served label is of a new revision unless given a `source`. A candidate label is of the
    story's last revision.
    """

    def __init__(self, path, **settings):
        self.settings = MonitorSettings(labels=("labels", "candidate"), db=path, **settings)
        self.clock, self.offsets, self.sources = get_time_ms() - 3_600_000, count(), {}
        self.generation = 1
        self.final_messages = []
        self._open_database()

    def _open_database(self):
        self.database = Database(
            self.settings.db, self.settings.public_status, after_migration=score_all_stories
        )
        self.ingesters = create_ingesters(self.database, self.settings, ParserSettings())
        for ingester in create_card_ingesters(self.database, self.settings.labels):
            self.ingesters[ingester.topic] = ingester

    def restart(self):
        self.database.close()
        self._open_database()

    def make_message(self, topic, value, key=None, timestamp_ms=None, headers=()):
        self.clock += 1000
        value = orjson.dumps(value) if isinstance(value, dict) else value
        key = key and key.encode()
        return Message(
            topic, 0, next(self.offsets), timestamp_ms or self.clock, key, value, headers
        )

    def make_label(
        self,
        story,
        label="sport",
        *,
        topic="labels",
        key=None,
        timestamp_ms=None,
        replay=False,
        **fields,
    ):
        headers = fields.pop("headers", []) + [("newsdesk.replay", b"1")] * replay
        source = {"topic": "articles", "partition": 0, "offset": next(self.offsets)}
        if topic == "labels":
            self.sources[story] = fields.setdefault("source", source)
        fields.setdefault("source", self.sources.get(story, source))
        fields = {name: value for name, value in fields.items() if value is not None}
        return self.make_message(
            topic, make_label_record(story, label, **fields), key or story, timestamp_ms, headers
        )

    def make_correction(self, story, label=None, *, timestamp_ms=None, **fields):
        fields |= {"label": label} if label else {}
        return self.make_message("corrections", {"id": story} | fields, story, timestamp_ms)

    def ingest(self, *messages):
        for topic, batch in groupby(messages, lambda message: message.topic):
            ingester = self.ingesters[topic]
            ingester.store_batch(
                ingester.parse_batch(list(batch)), {}, None, {"articles": self.generation}
            )

    def add_label(self, *arguments, **fields):
        self.ingest(self.make_label(*arguments, **fields))

    def add_correction(self, *arguments, **fields):
        self.ingest(self.make_correction(*arguments, **fields))

    def delete_story(self, key):
        self.ingest(self.make_message("labels", None, key))

    def add_model_card(self, *arguments, topic="labels", **fields):
        self.ingest(self.make_message(f"{topic}.models", encode_model_card(*arguments, **fields)))

    def call(self, function, *arguments):
        with self.database.write_transaction() as sql:
            return function(sql, *arguments)

    def query_rows(self, query):
        return self.call(lambda sql: sql.execute(query).fetchall())

    def get_accuracy(self, model="old", sample="all", traffic="live", facet=""):
        proportion = self.call(statistics.compute_accuracy, traffic, [model], sample, facet)
        return proportion.hits, proportion.total

    def get_overview(self, traffic="live"):
        return self.call(overview.build_overview, traffic)

    def list_visible_stories(self, traffic="live"):
        return [headline["id"] for headline in self.call(headlines.list_latest, traffic)]

    def refill_queue(self, name):
        maintenance.refill_queues(self.database)
        return self.call(queues.list_pending, name)

    def export_articles(self, **settings):
        corpus = io.BytesIO()
        outcomes = export_corpus(self.database, corpus, ExportSettings(**settings))
        return [orjson.loads(line) for line in corpus.getvalue().splitlines()], outcomes

    def drain_outbox(self, topic=None):
        """Publish to `final_messages`, and apply that to the dict `topic` as compaction would."""
        topic = {} if topic is None else topic
        self.call(outbox.set_destination, ["final", "id"])
        first_index = len(self.final_messages)
        publisher.release_embargoes(self.database)
        while self.call(outbox.count_entries):
            publisher.publish_batch(self.database, self._append_final_messages)
            recovery.look_up_stories(self.database, self.settings, self.final_messages)
        for message in self.final_messages[first_index:]:
            topic[message.key.decode()] = message.value and orjson.loads(message.value)
        return topic

    def _append_final_messages(self, messages):
        for key, record, headers in messages:
            value, offset = record and encode_json([record])[0], len(self.final_messages)
            self.final_messages.append(Message("final", 0, offset, self.clock, key, value, headers))

    def replace_database(self, backup=None):
        """Start from `backup` or from no database, with the same final topic."""
        self.database.close()
        self.settings.db.unlink()
        if backup:
            shutil.copy(backup, self.settings.db)
        self._open_database()
        self.call(outbox.set_destination, ["final", "id"])

    def read_final_topic_back(self):
        removals = recovery.restore_stories(self.database, self.settings, self.final_messages)
        self._append_final_messages(removals)


class MonitorHarness:
    """Runs `newsdesk monitor` with its own topics and database."""

    def __init__(self, cluster, directory):
        self.cluster, self.db = cluster, directory / "monitor.db"
        self.articles, self.labels, self.corrections = (create_topic(cluster) for _ in range(3))
        self.final = f"{self.labels}.final"
        self.port, self.sources = find_free_port(), {}
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    @contextmanager
    def run_process(self, *options, token="", connection=None, probe_path="/readyz"):
        arguments = ["--labels", self.labels, "--corrections", self.corrections, "--db", self.db]
        arguments += ["--listen", f"127.0.0.1:{self.port}", *options]
        arguments += build_connection_flags(connection or self.cluster.connection)
        command = [sys.executable, "-m", "newsdesk.cli", "monitor", *map(str, arguments)]
        with subprocess.Popen(command, env=os.environ | {"NEWSDESK_TOKEN": token}) as process:
            try:
                wait_until(lambda: self._is_responding(process, probe_path))
                yield process
            finally:
                process.terminate()

    def _is_responding(self, process, path):
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return self.http.get(path).is_success

    def publish(self, *stories):
        """Publish articles and labels as a worker would. `stories` are records with a `body`."""
        labels = {story["id"].encode(): dict(story) for story in stories}
        articles = [
            (key, orjson.dumps({"title": label["title"], "body": label.pop("body", "")}))
            for key, label in labels.items()
        ]
        send_messages(self.cluster, self.articles, articles)
        for message in read_messages(self.cluster, self.articles):
            source = {
                "topic": message.topic,
                "partition": message.partition,
                "offset": message.offset,
            }
            self.sources[message.key] = source
        records = [
            (key, orjson.dumps(labels[key] | {"source": self.sources[key]})) for key in labels
        ]
        send_messages(self.cluster, self.labels, records)

    def read_final_labels(self):
        """Return the last value of each key in the final topic."""
        messages = read_messages(self.cluster, self.final)
        return {m.key.decode(): m.value and orjson.loads(m.value) for m in messages}

    def read_corrections(self, min_count):
        message = read_messages(self.cluster, self.corrections, min_count)
        return [orjson.loads(m.value) for m in sorted(message, key=lambda m: m.timestamp)]

    def get_metric(self, name, **labels):
        """Return the sum of the matching series, or None if none matches."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        values = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"newsdesk_monitor_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None
