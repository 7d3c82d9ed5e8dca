"""`init` and `run` through the real commands, on a local Apache Kafka."""

import json
import os
import re
import signal
import socket
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import count, groupby
from types import SimpleNamespace

import httpx
import openpyxl
import psutil
import pytest

from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.local.kafka import find_free_ports
from newsdesk.broker.reader import Reader
from newsdesk.broker.sender import Sender
from newsdesk.cli.desk import supervisor
from newsdesk.serving.project import read_project
from tests.clusters import find_free_port, read_messages, send_messages, wait_until


@contextmanager
def run_desk(directory):
    port = read_project(directory / "newsdesk.toml").document["broker"]["port"]
    command = [sys.executable, "-m", "newsdesk.cli", "run"]
    with (
        (log := directory / "log").open("wb") as output,
        psutil.Popen(command, cwd=directory, stdout=output, stderr=output) as process,
    ):
        try:

            def find_page():
                assert process.poll() is None, log.read_text()
                return re.search(r"page is at (\S+)", log.read_text())

            page_url = wait_until(find_page, timeout=240)[1]
            with Cluster(Connection(f"127.0.0.1:{port}")) as cluster:
                yield SimpleNamespace(
                    directory=directory, process=process, log=log, url=page_url, cluster=cluster
                )
        finally:
            if process.poll() is None:
                process.terminate()
                assert process.wait(90) == 0


def create_project(directory, newsdesk, sample):
    """Run `init` on a spreadsheet, and move the project off the default ports."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["Headline", "Text", "Section"])
    for row in map(json.loads, sample.read_text().splitlines()):
        workbook.active.append([row["title"], row["body"], row["label"]])
    workbook.save(directory / "archive.xlsx")
    assert "newsdesk run" in newsdesk("init", "archive.xlsx", cwd=directory).stdout
    ports, path = iter(find_free_ports(2)), directory / "newsdesk.toml"
    pattern = r'(?m)^(port = |listen = "127.0.0.1:)\d+'
    path.write_text(re.sub(pattern, lambda match: f"{match[1]}{next(ports)}", path.read_text()))


@pytest.fixture(scope="module")
def desk(java, newsdesk, sample, tmp_path_factory):
    create_project(directory := tmp_path_factory.mktemp("desk"), newsdesk, sample)
    with run_desk(directory) as desk:
        yield desk


def find_service(desk, name):
    """Return the service's process, and not its watchdog."""
    for process in desk.process.children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline()[1:5] == ["-P", "-m", "newsdesk.cli", name]:
                return process


def send_story(desk, story_id):
    article = json.dumps({"id": story_id, "title": "The striker scored twice in the cup final"})
    send_messages(desk.cluster, "articles", [(story_id.encode(), article.encode())])


def wait_for_final_record(desk, story_id, decided_by="model"):
    def find_record():
        messages = read_messages(desk.cluster, "labels.final")
        records = [json.loads(m.value) for m in messages if m.key == story_id.encode()]
        return next((record for record in records if record["decided_by"] == decided_by), None)

    return wait_until(find_record, timeout=120)


def test_two_commands_lead_from_a_spreadsheet_to_a_corrected_story(desk):
    send_story(desk, "cup")
    assert wait_for_final_record(desk, "cup")["label"] == "sport/football"
    correction = {"id": "cup", "labels": ["sport/tennis"]}
    httpx.post(f"{desk.url}api/corrections", json=correction, trust_env=False).raise_for_status()
    assert wait_for_final_record(desk, "cup", "editor")["label"] == "sport/tennis"


def test_each_service_logs_with_its_name_as_prefix(desk):
    names = re.findall(r"(?m)^(\w+) +\| ", desk.log.read_text())
    assert {"worker", "monitor", "learn"} <= set(names)


def test_killed_service_is_restarted(desk):
    (monitor := find_service(desk, "monitor")).kill()
    wait_until(lambda: find_service(desk, "monitor") not in (None, monitor))
    send_story(desk, "later")
    assert wait_for_final_record(desk, "later")
    assert "monitor exited with status 137; restarting it in 1 s" in desk.log.read_text()


def test_promotion_and_rollback_under_load_lose_no_label(desk, newsdesk, small_models):
    store = read_project(desk.directory / "newsdesk.toml").store
    old_id, new_id = store.get_current("section").model_id, store.add_model(small_models[0])
    stop_event, sent_ids, records = threading.Event(), [], []

    def send_articles():
        with Sender(desk.cluster, "articles") as sender:
            for number in count():
                sent_ids.append(story_id := f"load-{number}")
                sender.send(
                    story_id.encode(), json.dumps({"id": story_id, "title": "Goal"}).encode()
                )
                if number % 5 == 0 and (sender.flush() or stop_event.wait(0.005)):
                    return

    def read_records():
        records.extend(json.loads(m.value) for m in reader.poll() if m.key.startswith(b"load-"))
        return records

    def wait_for_model(model_id):
        wait_until(lambda: read_records() and records[-1]["model"] == model_id)

    with Reader(desk.cluster, desk.cluster.get_end_offsets("labels")) as reader:
        (thread := threading.Thread(target=send_articles)).start()
        try:
            wait_for_model(old_id)
            newsdesk("models", "promote", new_id, cwd=desk.directory)
            wait_for_model(new_id)
            newsdesk("models", "rollback", cwd=desk.directory)
            wait_for_model(old_id)
        finally:
            stop_event.set()
            thread.join()
        wait_until(lambda: len(read_records()) >= len(sent_ids))
    assert sorted(record["id"] for record in records) == sorted(sent_ids)
    models = [record["model"] for record in records if record["source"]["partition"] == 0]
    assert [model_id for model_id, _ in groupby(models)] == [old_id, new_id, old_id]


@pytest.mark.heavy
def test_second_desk_stops_in_order_when_killed_and_keeps_its_topics(
    desk, newsdesk, sample, tmp_path
):
    create_project(tmp_path, newsdesk, sample)
    with run_desk(tmp_path) as second:
        send_story(second, "durable")
        wait_for_final_record(second, "durable")
        services = [find_service(second, name) for name in ("worker", "learn", "monitor", "broker")]
        second.process.send_signal(signal.SIGKILL)
        second.process.wait()

        def are_all_stopped():
            # A service may have exited only if all that precede it have, so sample in reverse.
            are_running = [process.is_running() for process in reversed(services)]
            assert are_running == sorted(are_running, reverse=True)
            return not any(are_running)

        wait_until(are_all_stopped, timeout=90)
    with run_desk(tmp_path) as second:
        assert wait_for_final_record(second, "durable")
        assert "training" not in second.log.read_text()


def test_backoff_doubles_up_to_a_minute():
    child = supervisor._Child(supervisor.Service("inspect", ["--help"]), lambda *_: None)
    child.start([], "")
    child.stop()
    assert [child.schedule_restart() for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]


def test_without_java_it_says_what_to_install_and_starts_nothing(newsdesk, tmp_path):
    (tmp_path / "newsdesk.toml").write_text("[facets.section]")
    result = newsdesk("run", cwd=tmp_path, env=os.environ | {"PATH": ""}, status=1)
    assert "Install Java 25 and Maven 3.10, or set brokers" in result.stderr


def test_page_port_in_use_is_reported_with_its_key(newsdesk, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (tmp_path / "newsdesk.toml").write_text(
            f'brokers = "127.0.0.1:{find_free_port()}"\n[facets.section]\n'
            f'[monitor]\nlisten = "127.0.0.1:{listener.getsockname()[1]}"'
        )
        assert "listen in the [monitor] table" in newsdesk("run", cwd=tmp_path, status=1).stderr
