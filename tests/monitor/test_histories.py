"""Compare the monitor with a simple reference model, on random histories of a few stories."""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import pytest

from newsdesk.articles.stories import MessagePosition
from newsdesk.monitor.maintenance import fetch_due_texts
from newsdesk.monitor.store import retention, revisions
from newsdesk.monitor.store.database import backup_database
from newsdesk.monitor.store.sql import DAY_MS
from tests.monitor.harness import encode_model_card, fetch_fake_articles, make_source

# An id may come from a binary key, and a key need not be the id.
STORY_KEYS = {"a": "a", "\0b": "\0b", "c": "key of c"}
LABELS = "xyz"


@dataclass
class Revision:
    story: str
    offset: int
    kind: str
    """live, replay or retry."""
    model: str
    label: str | None = None
    version: int | None = None
    status: str | None = None
    deleted: bool = False
    partition: int = 0

    @property
    def source(self):
        return make_source(self.offset, self.partition, timestamp=self.offset)

    @property
    def position(self):
        return str(MessagePosition.from_source(self.source))


@dataclass
class ReferenceStory:
    """The expected state of a story, ignoring batches, redelivery, timestamps and restarts."""

    current: Revision | None = None
    decisions: list[tuple[Revision, str]] = field(default_factory=list)
    has_text: bool = False

    def apply_revision(self, revision):
        previous = self.current
        if previous is None:
            becomes_current = True
        elif revision.kind != "live":
            becomes_current = (
                previous.kind != "live" and not previous.deleted and self.is_newer(revision)
            )
        else:
            becomes_current = previous.kind != "live" or self.is_newer(revision)
        if becomes_current:
            self.current = revision
            self.has_text &= not revision.deleted

    def is_newer(self, revision):
        return (
            not (revision.version and self.current.version)
            or revision.version >= self.current.version
        )

    @property
    def is_visible(self):
        return bool(self.current) and not self.current.deleted and not self.current.status

    @property
    def final(self):
        if self.current.deleted:
            return None
        if self.decisions:
            return self.decisions[-1][1], "editor", self.current.status
        return self.current.label, "model", self.current.status

    def compute_verdicts(self):
        """Return the last review's verdict for each (model, is replayed)."""
        return {
            (revision.model, revision.kind == "replay"): revision.label == truth
            for revision, truth in self.decisions
        }


class HistorySimulator:
    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.stories = {story: ReferenceStory() for story in STORY_KEYS}
        self.model, self.labels, self.versions = "old", list(LABELS), [None, None, 1, 2, 3]
        self.sent, self.pending_messages, self.corrections = [], [], []
        self.partition, self.offsets, self.final = 0, count(), store.drain_outbox()
        for model in ("old", "new"):  # Both predate every correction, so both are scored.
            store.add_label(f"first of {model}", model=model, timestamp_ms=store.clock - 9 * DAY_MS)

    def draw_timestamp(self):
        return self.store.clock + self.random.choice([0, 0, 30_000, -30_000, 3 * DAY_MS])

    def send_revision(self, story, kind, **fields):
        revision = Revision(story, next(self.offsets), kind, self.model, **fields)
        revision.partition = self.partition
        headers = {"replay": [("newsdesk.replay", b"1")], "retry": [("newsdesk.retry", b"a:0:0")]}
        headers = headers.get(kind, [])
        if revision.deleted:
            headers += [
                ("newsdesk.source", revision.position.encode()),
                ("newsdesk.timestamp", b"%d" % revision.offset),
            ]
            message = self.store.make_message(
                "labels", None, STORY_KEYS[story], self.draw_timestamp(), headers
            )
        else:
            message = self.store.make_label(
                story,
                revision.label,
                key=STORY_KEYS[story],
                timestamp_ms=self.draw_timestamp(),
                headers=headers,
                source=revision.source,
                model=revision.model,
                version=revision.version,
                status=revision.status,
                title="A headline" if revision.label else "",
            )
        message.partition = self.partition
        self.stories[story].apply_revision(revision)
        self.sent.append(message)
        self.pending_messages.append(message)

    def write_story(self, story):
        kind = self.random.choice(["live", "live", "live", "replay", "retry"])
        version = self.random.choice(self.versions)
        self.send_revision(story, kind, label=self.random.choice(self.labels), version=version)

    def kill_story(self, story):
        status = self.random.choice(["canceled", "future"])
        self.send_revision(
            story, "live", status=status, label=self.random.choice([None, self.labels[0]])
        )

    def delete_story(self, story):
        if self.stories[story].current:
            self.send_revision(story, "live", deleted=True)

    def swap_model(self, _):
        self.model = "new" if self.model == "old" else "old"

    def redeliver_messages(self, _):
        """Simulate a worker that restarts after a crash, or resumes after a rebalance."""
        start = self.random.randrange(len(self.sent) + 1)
        self.pending_messages += self.sent[start : start + self.random.randint(1, 9)]

    def restart_monitor(self, _):
        self.store.restart()

    def correct_story(self, story):
        """The correction may be ingested before the label that it refers to."""
        if (reference := self.stories[story]).is_visible:
            revision, truth = reference.current, self.random.choice(self.labels)
            reviewed = {"take": revision.source, "model": revision.model}
            timestamp_ms = self.draw_timestamp()
            self.send_correction(
                self.store.make_correction(story, truth, timestamp_ms=timestamp_ms, **reviewed)
            )
            reference.decisions.append((revision, truth))
            reference.has_text = True

    def retract_corrections(self, story):
        self.send_correction(self.store.make_message("corrections", None, story))
        self.stories[story].decisions.clear()

    def send_correction(self, message):
        self.corrections.append(message)
        self.store.ingest(message)

    def check_final_topic(self, _=None):
        self.store.ingest(*self.pending_messages)
        self.pending_messages.clear()
        self.store.drain_outbox(self.final)
        for story, reference in self.stories.items():
            record = self.final.get(STORY_KEYS[story])
            fields = record and (record["label"], record["decided_by"], record.get("status"))
            assert fields == (reference.current and reference.final)
            if record:
                assert record["source"] == reference.current.source
                assert record["title"] == ("A headline" if reference.is_visible else "")
        assert "c" not in self.final

    def check_state(self, _=None):
        self.check_final_topic()
        store = self.store
        fetch_due_texts(store.database, fetch_fake_articles)
        exported = {
            line["id"]: (line["body"], line["label"]) for line in store.export_articles()[0]
        }
        correct_counts, reviewed_counts = Counter(), Counter()
        for story, reference in self.stories.items():
            row = store.call(revisions.get_visible, story)
            assert (row and row.revision) == (
                reference.current.position if reference.is_visible else None
            )
            if reference.is_visible and reference.decisions and reference.has_text:
                revision, truth = reference.decisions[-1]
                assert exported[story] == (f"Secret text {revision.position}", truth)
            else:
                assert story not in exported
            for key, is_correct in reference.compute_verdicts().items():
                correct_counts[key] += is_correct
                reviewed_counts[key] += 1
        for model in ("old", "new"):
            for replayed, traffic in enumerate(["live", "replay"]):
                expected = correct_counts[model, replayed], reviewed_counts[model, replayed]
                assert store.get_accuracy(model, traffic=traffic) == expected

    def list_events(self):
        return [
            *[self.write_story] * 6,
            *[self.correct_story] * 4,
            *[self.check_state, self.redeliver_messages] * 2,
            self.kill_story,
            self.delete_story,
            self.swap_model,
            self.restart_monitor,
            self.retract_corrections,
        ]

    def run_steps(self, step_count):
        for event in self.random.choices(self.list_events(), k=step_count):
            event(self.random.choice(list(STORY_KEYS)))
        self.check_state()


class FaultSimulator(HistorySimulator):
    """Adds the events that lose scores or texts, but must never change the final topic."""

    def __init__(self, store, seed):
        super().__init__(store, seed)
        if seed % 2:  # Only without versions does the expected state not depend on arrival order.
            self.versions = [None]
        self.cards, self.renames, self.backup = [], {}, None
        self.announce_model()

    def announce_model(self):
        self.model = f"model {len(self.cards)}"
        card = encode_model_card(self.model, self.labels, self.renames)
        self.cards.append(self.store.make_message("labels.models", card))
        self.store.ingest(self.cards[-1])

    def rename_label(self, _):
        index = self.random.randrange(len(self.labels))
        old, new = self.labels[index], f"label {len(self.cards)}"
        self.labels[index], self.renames = new, {old: new}
        for reference in self.stories.values():
            reference.decisions = [(r, new if x == old else x) for r, x in reference.decisions]
            if reference.current and reference.current.label == old:
                reference.current.label = new
        self.announce_model()

    def add_partitions(self, _):
        self.partition += 1

    def overtake_old_partitions(self, _):
        if self.versions == [None]:
            self.pending_messages.sort(key=lambda message: -message.partition)

    def expire_labels(self, _):
        """The label topic's retention and --keep-days both pass."""
        self.check_final_topic()
        self.sent.clear()
        while self.store.call(retention.drop_expired, -1):
            pass

    def back_up_database(self, _):
        path = self.store.settings.db.with_name("backup.db")
        backup_database(self.store.settings.db, path)
        read_offsets = {m.offset for m in self.sent} - {m.offset for m in self.pending_messages}
        self.backup = path, len(self.cards), len(self.corrections), read_offsets

    def lose_database(self, _):
        self.recover_database(None, 0, 0, self.sent)

    def restore_backup(self, _):
        if self.backup:
            *state, read_offsets = self.backup
            self.recover_database(*state, [m for m in self.sent if m.offset not in read_offsets])

    def recover_database(self, backup_path, card_count, correction_count, labels):
        self.store.replace_database(backup_path)
        self.store.ingest(*self.cards[card_count:])
        self.store.read_final_topic_back()
        for messages in self.random.sample([labels, self.corrections[correction_count:]], 2):
            self.store.ingest(*messages)

    def check_state(self, _=None):
        self.check_final_topic()

    def list_events(self):
        return [
            *(event for event in super().list_events() if event != self.swap_model),
            self.kill_story,
            self.retract_corrections,
            self.rename_label,
            self.add_partitions,
            *[self.overtake_old_partitions, self.expire_labels] * 2,
            self.back_up_database,
            self.lose_database,
            self.restore_backup,
        ]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("simulator", [HistorySimulator, FaultSimulator])
def test_monitor_matches_the_reference_model(store, simulator, seed):
    simulator(store, seed).run_steps(60)


def test_retried_kill_hides_its_story_unless_a_later_revision_exists(store):
    retried = {"status": "canceled", "headers": [("newsdesk.retry", b"articles:0:5")]}
    store.ingest(
        store.make_label("earlier", source=make_source(4)),
        store.make_label("later", source=make_source(6)),
    )
    store.ingest(
        *(
            store.make_label(story, source=make_source(9), **retried)
            for story in ("earlier", "later")
        )
    )
    assert store.list_visible_stories() == ["later"]


def test_offsets_are_not_compared_across_topic_generations(store):
    store.add_label("a", source=make_source(500))
    store.generation += 1
    store.add_label("a", source=make_source(0), status="canceled")
    assert store.list_visible_stories() == []


def test_redelivered_label_does_not_undo_a_tombstone_without_a_source_header(store):
    label = store.make_label("a")
    store.ingest(label, store.make_message("labels", None, "a"), label)
    assert store.list_visible_stories() == []
    store.add_label("a")
    assert store.list_visible_stories() == ["a"]
