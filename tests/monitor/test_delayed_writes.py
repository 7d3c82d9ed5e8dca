"""A broker applies a killed monitor's last request after those of its successor."""

import threading

from benchmarks.faults.network import KafkaProxy, ProxiedKafka
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from tests.clusters import read_messages, wait_until
from tests.monitor.harness import MonitorHarness, make_label_record

PRODUCE = b"\0\0"


class DelayingProxy(KafkaProxy):
    """Holds the first Produce request until `released` is set."""

    def __init__(self, port):
        super().__init__(port)
        self.request_received, self.released = threading.Event(), threading.Event()

    def should_forward(self, request):
        if request[4:6] == PRODUCE and not self.request_received.is_set():
            self.request_received.set()
            self.released.wait(120)
        return True


def test_kill_is_published_again_after_a_delayed_write(java, tmp_path):
    with (
        ProxiedKafka(proxy_class=DelayingProxy) as kafka,
        Cluster(kafka.get_connection("confluent")) as cluster,
    ):
        monitor, [proxy] = MonitorHarness(cluster, tmp_path), kafka.proxies
        options, connection = ("--final", monitor.final), Connection(kafka.proxy_address)
        monitor.publish(make_label_record("a"))
        with monitor.run_process(*options, connection=connection) as process:
            assert proxy.request_received.wait(60)
            process.kill()
        monitor.publish(make_label_record("a", status="canceled"))
        with monitor.run_process(*options, connection=connection):
            wait_until(monitor.read_final_labels)
            proxy.released.set()
            messages = read_messages(cluster, monitor.final, min_count=3)
    assert [b"Story a" in message.value for message in messages] == [False, True, False]
