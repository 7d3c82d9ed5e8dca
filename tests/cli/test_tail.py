import json
import subprocess
import sys

from tests.clusters import build_connection_flags, create_topic, make_unique_name, send_messages


def encode_label(title, **fields):
    record = {"id": "a1", "title": title, "label": "sport", "confidence": 0.93}
    return json.dumps(record | {"alternatives": [], "model": "m"} | fields).encode()


def test_the_last_labels_are_shown_then_new_ones_until_sigterm(cluster):
    topic = create_topic(cluster, 1)
    send_messages(cluster, topic, [(b"a1", encode_label("Old")), (b"a1", encode_label("Recent"))])
    arguments = [
        "tail",
        "--topic",
        topic,
        "--last",
        "1",
        *build_connection_flags(cluster.connection),
    ]
    command = [sys.executable, "-m", "newsdesk.cli", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tail:
        try:
            assert "Recent" in tail.stdout.readline()
            send_messages(cluster, topic, [encode_label("New")])
            assert tail.stdout.readline().split() == ["93%", "sport", "New"]
        finally:
            tail.terminate()
    assert tail.returncode == 0


def test_control_characters_are_escaped_and_invalid_messages_are_skipped(newsdesk, any_cluster):
    topic = create_topic(any_cluster, 1)
    unlabelled = encode_label("", label=None, confidence=0, reason="no known word")
    values = [b"junk", None, encode_label("\x1b[2J\x9bRates\n"), unlabelled]
    send_messages(any_cluster, topic, [(b"key", value) for value in values])
    arguments = (
        "tail",
        "--topic",
        topic,
        "--last",
        9,
        "--count",
        2,
        *build_connection_flags(any_cluster.connection),
    )
    result = newsdesk(*arguments)
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        r"93% sport \x1b[2J\x9bRates\n",
        "0% (no label) a1 (no known word)",
    ]
    assert "offset 0: not a label record" in result.stderr
    assert newsdesk(*arguments, "--json").stdout.encode().splitlines() == values[2:]


def test_non_public_stories_are_marked_and_redacted(newsdesk, any_cluster):
    topic = create_topic(any_cluster, 1)
    stories = [
        (
            b"a",
            encode_label(
                "Secret merger", id="a", embargoed=True, evidence=[{"word": "Secret", "weight": 1}]
            ),
        ),
        (b"b", encode_label("Secret slip", id="b")),
        (b"b", encode_label("", id="b", status="canceled")),
        (
            b"c",
            encode_label(
                "Cup final", id="c", status="online", decided_by="editor", editor="desk 2"
            ),
        ),
    ]
    send_messages(any_cluster, topic, stories)
    arguments = "tail", "--topic", topic, "--last", 9, "--count", 4, "--public-status", "online"
    arguments += (*build_connection_flags(any_cluster.connection),)
    assert [line.split(None, 2)[2] for line in newsdesk(*arguments).stdout.splitlines()] == [
        "[embargoed] a",
        "[canceled] b",
        "[canceled] b",
        "Cup final  (by desk 2)",
    ]
    json_output = newsdesk(*arguments, "--json").stdout
    titles = [json.loads(line)["title"] for line in json_output.splitlines()]
    assert titles == ["[embargoed]", "[canceled]", "[canceled]", "Cup final"]
    assert "Secret" not in json_output


def test_missing_topic_is_awaited_and_facets_and_rules_are_shown(any_cluster):
    topic, flags = make_unique_name(), build_connection_flags(any_cluster.connection)
    rule = {"id": "r", "when": "cup", "action": "always", "label": "sport"}
    tags = {"label": "p1", "confidence": 0.8, "alternatives": [], "model": "t"}
    tags |= {"labels": ["p1", "tennis"], "entities": [{"label": "p1", "name": "Secret Person"}]}
    fields = {"decided_by": "rule", "rules": [rule], "facets": {"tags": tags}}
    labels = [encode_label("Final", **fields), encode_label("X", id="b", status="draft", **fields)]
    command = [sys.executable, "-m", "newsdesk.cli", "tail", "--topic", topic, "--count", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *flags], text=True, **pipes) as tail:
        try:
            assert any("waiting for topic" in line for line in tail.stderr)
            any_cluster.create_topic(topic, 1)
            send_messages(any_cluster, topic, labels)
            output = tail.stdout.read()
        finally:
            tail.terminate()
    assert [" ".join(line.split()) for line in output.splitlines()] == [
        "93% sport Final (by rule: always sport when cup)",
        "tags: Secret Person, tennis",
        "93% sport [draft] b (by rule)",
        "tags: tennis",
    ]
