"""Generates the messages of a fault run, and audits their outcomes."""

import json
import math
import random
import sqlite3
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

SAMPLE = files("newsdesk.cli.demo") / "sample.jsonl"
MALFORMED_MESSAGES = (
    b'{"title": "cut o',
    b'{"title": "\xff\xfe"}',
    b'{"id": "no text"}',
    b"[" * 5000,
    b"7",
)
CORRECTED_LABEL = "sport/football"


def generate_messages(seed: int) -> Iterator[tuple[bytes, bytes | None]]:
    """Yield endless (key, value) pairs. 1% are malformed, 3% kill a story, and 1% delete one."""
    rng = random.Random(seed)
    stories = [json.loads(line) for line in SAMPLE.read_text("utf-8").splitlines()]
    public_ids: deque[str] = deque(maxlen=10_000)
    for index in range(1 << 62):
        random_value = rng.random()
        if random_value < 0.01:
            yield b"bad-%d" % index, rng.choice(MALFORMED_MESSAGES)
        elif random_value < 0.05 and public_ids:
            public_ids.remove(story_id := rng.choice(public_ids))
            kill = {"id": story_id, "title": "Withdrawn", "status": "canceled"}
            yield story_id.encode(), json.dumps(kill).encode() if random_value < 0.04 else None
        else:
            story = rng.choice(stories)
            # A new word in each article, like a person's name, exposes unbounded caches.
            unique_word = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=9))
            article = story | {"id": f"story-{index}", "title": f"{story['title']} {unique_word}"}
            public_ids.append(article["id"])
            yield b"story-%d" % index, json.dumps(article).encode()


class TopicArchive:
    """Reads topics, and remembers their messages after they have expired."""

    def __init__(self, brokers: str) -> None:
        self._brokers = brokers
        self._messages: dict[str, dict[tuple[int, int], Any]] = defaultdict(dict)

    def read_topic(self, topic: str) -> list[Any]:
        """Return every message that `topic` had at this or an earlier call, in offset order."""
        messages = self._messages[topic]
        messages |= {(m.partition(), m.offset()): m for m in _read_committed(self._brokers, topic)}
        return [messages[position] for position in sorted(messages)]


class AuditResult(NamedTuple):
    messages: int
    lost: int
    duplicates: int


def audit_workers(
    archive: TopicArchive, input_topic: str, label_topic: str, dead_letter_topic: str
) -> AuditResult:
    """Check that each input has one label, tombstone or dead letter, without newsdesk's code."""
    expected, actual = Counter(), Counter()
    for message in archive.read_topic(input_topic):
        key = message.key()
        position = () if message.value() is None else (message.partition(), message.offset())
        expected[dead_letter_topic if key.startswith(b"bad") else label_topic, key, *position] += 1
    for message in archive.read_topic(label_topic):
        origin = json.loads(message.value())["source"] if message.value() else None
        position = (origin["partition"], origin["offset"]) if origin else ()
        actual[label_topic, message.key(), *position] += 1
    for message in archive.read_topic(dead_letter_topic):
        headers = dict(message.headers())
        position = (int(headers["newsdesk.partition"]), int(headers["newsdesk.offset"]))
        actual[dead_letter_topic, message.key(), *position] += 1
    return AuditResult(expected.total(), (expected - actual).total(), (actual - expected).total())


def audit_monitor(
    archive: TopicArchive, label_topic: str, correction_topic: str, database: Path
) -> AuditResult:
    """Check that `database` knows each labelled and each corrected story, and no message twice."""
    expected, actual, known = Counter(), Counter(), set()
    with closing(sqlite3.connect(database)) as connection:
        for table, topic, is_consumed in (
            ("labels", label_topic, "role = 'served' AND origin IS NULL"),
            ("corrections", correction_topic, "partition >= 0"),
        ):
            messages = archive.read_topic(topic)
            expected.update((table, m.key().decode()) for m in messages if m.value())
            # The other rows were read back from the final topic, or have expired.
            for story, count in connection.execute(f"SELECT story, {is_consumed} FROM {table}"):
                known.add((table, story))
                actual[table, story] += count
    return AuditResult(len(expected), len(expected.keys() - known), (actual - expected).total())


class FinalAuditResult(NamedTuple):
    stories: int
    wrong: int
    """The stories whose last message is missing or wrong."""
    leaks: int
    """The messages that have a title although they, or one that was sent earlier, withdrew the
    story. A request that the broker applies late counts as `wrong` until it is repaired."""


def audit_final_topic(
    archive: TopicArchive, input_topic: str, correction_topic: str, final_topic: str
) -> FinalAuditResult:
    """Compare each story's final messages with its articles and corrections."""
    articles = defaultdict(list)
    for message in archive.read_topic(input_topic):
        if message.key().startswith(b"story"):
            articles[message.key()].append(message.value() and json.loads(message.value()))
    corrected_keys = {message.key() for message in archive.read_topic(correction_topic)}
    records, withdrawal_times, leak_count = {}, {}, 0
    for message in archive.read_topic(final_topic):
        record = records[message.key()] = message.value() and json.loads(message.value())
        _, send_time = message.timestamp()
        if not record or "status" in record:
            withdrawal_times.setdefault(message.key(), send_time)
        is_withdrawn = send_time >= withdrawal_times.get(message.key(), math.inf)
        leak_count += bool(record and record["title"] and is_withdrawn)
    wrong_count = sum(
        key not in records or not _is_correct(records[key], revisions, key in corrected_keys)
        for key, revisions in articles.items()
    )
    return FinalAuditResult(
        len(articles), wrong_count + len(records.keys() - articles.keys()), leak_count
    )


def audit_learner(
    archive: TopicArchive, input_topic: str, correction_topic: str, database: Path
) -> AuditResult:
    """Check that `database` has the text of each corrected story once, and of no withdrawn one."""
    withdrawn_keys = {
        message.key()
        for message in archive.read_topic(input_topic)
        if message.value() is None or b'"status": "canceled"' in message.value()
    }
    expected_keys = {m.key() for m in archive.read_topic(correction_topic)} - withdrawn_keys
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        counts = Counter(key for (key,) in connection.execute("SELECT key FROM texts"))
    surplus_count = sum(count - (key not in withdrawn_keys) for key, count in counts.items())
    return AuditResult(len(expected_keys), len(expected_keys - counts.keys()), surplus_count)


def _is_correct(record: Any, revisions: list[Any], is_corrected: bool) -> bool:
    """A story has at most one withdrawal, which is its last revision."""
    if None in revisions or record is None:
        return None in revisions and record is None
    is_killed = any("status" in revision for revision in revisions)
    expected = ("", "canceled") if is_killed else (revisions[0]["title"], None)
    is_decided = (record["decided_by"], record["label"]) == ("editor", CORRECTED_LABEL)
    return (record["title"], record.get("status")) == expected and is_decided == is_corrected


def _read_committed(brokers: str, topic: str) -> Iterator[Any]:
    """Read to the high watermark, waiting for the broker to abort dead workers' transactions."""
    settings = {"bootstrap.servers": brokers, "group.id": "audit", "enable.auto.commit": False}
    with Consumer(settings | {"isolation.level": "read_uncommitted", "log_level": 0}) as probe:
        partitions = probe.list_topics(topic, 60).topics[topic].partitions
        end_offsets = {
            n: probe.get_watermark_offsets(TopicPartition(topic, n), 60)[1] for n in partitions
        }
    settings |= {"isolation.level": "read_committed", "enable.partition.eof": True}
    deadline = time.monotonic() + 180
    with Consumer(settings) as consumer:
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in end_offsets])
        while any(end_offsets.values()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out reading topic {topic} to its end")
            for message in consumer.consume(10_000, 0.1):
                if not (error := message.error()):
                    yield message
                elif error.code() != KafkaError._PARTITION_EOF:
                    raise RuntimeError(error)
                elif message.offset() >= end_offsets[message.partition()]:
                    end_offsets[message.partition()] = 0
