import json
import random

import pytest

from newsdesk.articles.messages import Parser
from newsdesk.articles.settings import ParserSettings
from newsdesk.articles.stories import REPLAY_HEADER, RETRY_HEADER
from newsdesk.broker.messages import Message
from newsdesk.worker.dead_letters import build_dead_letter
from newsdesk.worker.retry.listing import format_preview, list_dead_letters
from newsdesk.worker.retry.resend import DeadLetterRetry
from tests.broker.operators import (
    delete_records_before,
    produce_messages,
    recreate_topic,
    set_size_limit,
)
from tests.clusters import (
    build_connection_flags,
    create_topic,
    make_unique_name,
    read_messages,
    send_messages,
)

MAX_MESSAGE_BYTES = 2000


class DeadLetterHarness:
    """An input topic and its dead-letter topic."""

    def __init__(self, cluster, partition_count=1):
        self.cluster = cluster
        self.input = create_topic(cluster, partition_count)
        self.dead_letter_topic = create_topic(cluster, 1)

    def send_failing(self, *messages):
        """Send `messages` to the input topic and dead-letter them, as a worker would."""
        existing = {message.position_text for message in read_messages(self.cluster, self.input)}
        send_messages(self.cluster, self.input, messages)
        self.send_dead_letters(
            [
                message
                for message in read_messages(self.cluster, self.input)
                if message.position_text not in existing
            ]
        )

    def send_dead_letters(self, messages):
        topic_id = self.cluster.get_topic_id(self.input)
        dead_letters = [
            build_dead_letter(
                message, "broken \x1b[2J", self.dead_letter_topic, MAX_MESSAGE_BYTES, topic_id
            )
            for message in messages
        ]
        send_messages(
            self.cluster,
            self.dead_letter_topic,
            [dead_letter[1:] for dead_letter in dead_letters],
        )

    def retry(self, unverified="keep"):
        retry = DeadLetterRetry(self.cluster, self.dead_letter_topic, Parser(), unverified)
        return dict(retry.run()), " ".join(retry.unsent_reasons.values())

    def list_entries(self):
        return list(list_dead_letters(self.cluster, self.dead_letter_topic, ParserSettings()))

    def list_states(self):
        return [entry["state"] for entry in self.list_entries()]

    def read_retried(self):
        return [
            message
            for message in read_messages(self.cluster, self.input)
            if RETRY_HEADER in dict(message.headers)
        ]


@pytest.fixture
def harness(any_cluster, java):
    return DeadLetterHarness(any_cluster)


def build_unmapped_article(story_id, **fields):
    """Return an article whose text can be found only with `--field`."""
    return json.dumps({"id": story_id, "data": {"words": "Secret plans"}} | fields).encode()


def build_article_json(story_id, **fields):
    return json.dumps({"id": story_id, "title": "Secret plans"} | fields).encode()


def test_command_lists_escaped_dead_letters_and_retries_them(harness, newsdesk):
    harness.send_dead_letters(
        [Message(missing_topic := make_unique_name(), 3, 17, 0, b"k", b"\xff\n{", ())]
    )
    harness.send_failing(b"{")
    send_messages(harness.cluster, harness.dead_letter_topic, [b"someone else's"])
    command = [
        "dead-letters",
        "--dead-letters",
        harness.dead_letter_topic,
        *build_connection_flags(harness.cluster.connection),
    ]
    result = newsdesk(*command)
    line = f"{missing_topic}:3:17\twaiting\tk\tbroken \\x1b[2J\t[status unknown] \\xff\\n{{"
    assert result.stdout.splitlines()[0] == line
    assert "is not a dead letter" in result.stderr
    report = newsdesk(*command, "--retry", status=1).stderr
    assert f"offset 0 came from topic {missing_topic}, which no longer exists" in report
    assert "1 sent back, 1 waiting" in report
    listed = map(json.loads, newsdesk(*command, "--json").stdout.splitlines())
    assert [(entry["offset"], entry["retried"]) for entry in listed] == [(17, False), (0, True)]


def test_json_listing_has_an_unpublished_value_only_with_show_hidden(harness, newsdesk):
    draft, public = build_article_json("a", status="draft"), build_article_json("b")
    harness.send_failing(draft, public)
    command = ["dead-letters", "--json", "--dead-letters", harness.dead_letter_topic]
    command += build_connection_flags(harness.cluster.connection)
    for flags, expected in ([], None), (["--show-hidden"], draft.decode()):
        entries = map(json.loads, newsdesk(*command, *flags).stdout.splitlines())
        assert [(entry["hidden"], entry["value"]) for entry in entries] == [
            ("draft", expected),
            (None, public.decode()),
        ]


def test_a_listing_shows_no_unpublished_text(harness):
    expected_previews = {
        build_article_json("a", status="draft"): "[draft]",
        build_article_json("a", embargoed="2999-01-01T00:00:00Z"): "[embargoed]",
        build_unmapped_article("a", status="future"): "[future]",
        build_article_json("a", status="private")[:-1]: "[private]",
        build_article_json("a", killed=True)[:-1]: "[killed]",
        build_article_json("a", state="scheduled")[:-1]: "[scheduled]",
        b"[%b, %b]" % (build_article_json("a"), build_article_json("b", draft=True)): "[draft]",
        b"{'title': 'Secret plans', 'killed': True}": "[status unknown]",
        build_article_json("a")[:-1]: f"[status unknown] {build_article_json('a')[:-1].decode()}",
        build_article_json("a"): build_article_json("a").decode(),
    }
    harness.send_failing(*expected_previews)
    assert [format_preview(entry) for entry in harness.list_entries()] == list(
        expected_previews.values()
    )


def test_each_dead_letter_is_resent_once_and_unchanged(cluster, java):
    harness = DeadLetterHarness(cluster)
    sent = [
        (b"small", b"{", [("own", b"1")]),
        (b"large", b"{" * MAX_MESSAGE_BYTES, [("own", b"2")]),
    ]
    send_messages(cluster, harness.input, sent)
    originals = read_messages(cluster, harness.input)
    for expected in ({"retried": 2}, {}):
        harness.send_dead_letters(originals * 2)  # As after a crash, or from a second group.
        assert harness.retry() == (expected, "")
    assert [
        (message.key, message.value, message.headers) for message in harness.read_retried()
    ] == [
        (key, value, [*headers, (RETRY_HEADER, f"{harness.input}:0:{offset}".encode())])
        for offset, (key, value, headers) in enumerate(sent)
    ]
    assert harness.list_states() == ["retried"] * 8


def test_message_that_fails_again_is_resent_with_its_original_position(harness):
    harness.send_failing((b"k", b"{"))
    harness.retry()
    harness.send_dead_letters(harness.read_retried())
    assert harness.retry() == ({"retried": 1}, "")
    assert [message.headers for message in harness.read_retried()] == [
        [(RETRY_HEADER, f"{harness.input}:0:0".encode())]
    ] * 2


def test_superseded_revision_is_not_resent(harness):
    later_revisions = {
        "deleted": (b"deleted", None),
        "killed": (None, b'{"id": "killed", "status": "canceled"}'),
        "rewritten": (b"other key", build_article_json("rewritten", version=3)),
        "listed": (None, b'[{"id": "other", "killed": true}, {"id": "listed", "killed": true}]'),
        "older": (b"older", build_article_json("older", version=1)),
        "replayed": (b"replayed", build_article_json("replayed"), [(REPLAY_HEADER, b"1")]),
    }
    send_messages(harness.cluster, harness.input, [(b"revived", None)])
    harness.send_failing(
        *[
            build_unmapped_article(story_id, version=2)
            for story_id in [*later_revisions, "revived"]
        ],
        (b"junk", b"{"),
    )
    send_messages(
        harness.cluster, harness.input, [*later_revisions.values(), (b"junk", b"Corrected")]
    )
    assert harness.retry() == ({"overtaken": 5, "retried": 3}, "")
    assert [json.loads(message.value)["id"] for message in harness.read_retried()] == [
        "older",
        "replayed",
        "revived",
    ]
    assert format_preview(harness.list_entries()[0]) == "[overtaken]"


def test_unverifiable_dead_letter_waits_for_the_unverified_option(harness):
    harness.send_failing((b"k", b"{"), b"{" * MAX_MESSAGE_BYTES)
    send_messages(harness.cluster, harness.input, [(b"k", None)])
    delete_records_before(harness.cluster, harness.input, 3)
    states, report = harness.retry()
    assert states == {"waiting": 1, "dropped": 1}
    assert "offset 0 may be out of date" in report
    assert "offset 1 points to a message that is deleted or unreadable" in report
    assert harness.retry("send") == ({"retried": 1}, "")


def test_revisions_in_two_partitions_are_unordered_without_versions(any_cluster, java):
    harness = DeadLetterHarness(any_cluster, partition_count=2)
    harness.send_failing((b"a", build_unmapped_article("story")))
    send_messages(any_cluster, harness.input, [(b"d", b'{"id": "story", "status": "canceled"}')])
    assert {message.partition for message in read_messages(any_cluster, harness.input)} == {0, 1}
    assert "also has a revision at" in harness.retry()[1]
    assert harness.retry("drop") == ({"dropped": 1}, "")
    assert not harness.read_retried()


def test_retry_state_is_not_reused_after_the_input_topic_is_recreated(harness):
    harness.send_failing((b"k", b"{"))
    harness.retry()
    recreate_topic(harness.cluster, harness.input)
    harness.send_failing((b"k", b"{"))
    assert harness.list_states() == ["retried", "waiting"]
    assert harness.retry() == ({"retried": 1}, "")


def test_oversized_message_is_resent_only_if_it_fits_compressed(cluster, java):
    harness, noise = DeadLetterHarness(cluster), random.Random(1).randbytes(100_000)
    values = [b"{" * 1_500_000, noise]
    produce_messages(
        cluster, harness.input, [(None, value) for value in values], compression_type="zstd"
    )
    harness.send_dead_letters(read_messages(cluster, harness.input))
    set_size_limit(cluster, harness.input, 50_000)
    states, report = harness.retry()
    assert states == {"retried": 1, "waiting": 1}
    assert "even when compressed" in report
    set_size_limit(cluster, harness.input, 200_000)
    assert harness.retry() == ({"retried": 1}, "")
    assert [message.value for message in harness.read_retried()] == values
