import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.local.kafka import start_local_kafka
from tests.clusters import CLIENTS, find_free_port, read_messages, send_messages, wait_until


@contextmanager
def run_broker(*arguments):
    command = [
        sys.executable,
        "-m",
        "newsdesk.cli",
        "broker",
        f"--port={find_free_port()}",
        *arguments,
    ]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with Cluster(Connection(process.stdout.readline().strip())) as cluster:
                yield process, cluster
        finally:
            if process.poll() is None:
                process.terminate()
                assert process.wait(60) == 0


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_broker_listens_on_loopback_and_cleans_up_after_sigkill(java):
    with run_broker() as (process, _):
        descendants = process.children(recursive=True)
        [kafka] = [child for child in descendants if child.name() == "java"]
        directory = Path(kafka.cwd())
        hosts = {
            connection.laddr.ip
            for connection in kafka.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
        process.kill()
        process.wait()
    wait_until(lambda: all(map(has_exited, descendants)) and not directory.exists())


def test_topics_in_data_directory_persist_across_restarts(java, tmp_path):
    data = f"--data={tmp_path / 'the data'}"
    with run_broker(data) as (_, cluster):
        send_messages(cluster, "articles", [b"news"])
    with run_broker(data) as (_, cluster):
        assert [message.value for message in read_messages(cluster, "articles")] == [b"news"]


def test_port_in_use_is_reported(java, newsdesk):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}" in newsdesk("broker", "--port", port, status=1).stderr


def test_without_java_broker_fails_and_local_kafka_falls_back_to_memory(
    newsdesk, monkeypatch, caplog
):
    monkeypatch.setenv("PATH", "")
    assert "needs Java 25" in newsdesk("broker", "--port", find_free_port(), status=1).stderr
    with start_local_kafka() as kafka:
        for client in CLIENTS:
            with Cluster(kafka.get_connection(client)) as cluster:
                send_messages(cluster, client, [b"news"])
                assert [message.value for message in read_messages(cluster, client)] == [b"news"]
    assert "in-memory" in caplog.text
