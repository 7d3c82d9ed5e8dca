"""A consumer group that copies one topic to another."""

from newsdesk.broker.group.consumer import GroupConsumer
from tests.clusters import create_topic, make_unique_name, read_messages, send_messages, wait_until


class CopyHarness:
    """A group that copies one topic to another."""

    def __init__(self, cluster, partition_count=1):
        self.cluster, self.group = cluster, make_unique_name("group")
        self.input, self.output = create_topic(cluster, partition_count), create_topic(cluster, 1)

    def send(self, numbers):
        send_messages(self.cluster, self.input, [(b"%d" % n, b"%d" % n) for n in numbers])

    def create_consumer(self, cluster=None, **options):
        return GroupConsumer(
            cluster or self.cluster, self.input, self.group, [self.output], **options
        )

    def publish(self, consumer, batch):
        return publish_and_wait(consumer, [(self.output, m.key, m.value, ()) for m in batch])

    def start_publishing(self, consumer, batch, on_delivery=()):
        consumer.publish([(self.output, m.key, m.value, ()) for m in batch], on_delivery)

    def process_batch(self, consumer, limit=1000):
        if batch := consumer.poll(limit, 0.1):
            self.start_publishing(consumer, batch)

    def drain(self, **options):
        with self.create_consumer(
            end_offsets=self.cluster.get_end_offsets(self.input), **options
        ) as consumer:
            wait_until(lambda: self.process_batch(consumer) or consumer.is_drained())

    def read_output(self):
        return [int(message.value) for message in read_messages(self.cluster, self.output)]

    def sum_committed_offsets(self):
        return sum(
            self.cluster.get_committed_offsets(
                self.group, self.cluster.list_partitions(self.input)
            ).values()
        )


def wait_for_batch(consumer, limit=1000):
    return wait_until(lambda: consumer.poll(limit, 0.1))


def publish_and_wait(consumer, outputs):
    """Return whether `outputs` were delivered."""
    deliveries = []
    consumer.publish(outputs, [lambda: deliveries.append(True)])
    consumer.await_delivery()
    return bool(deliveries)
