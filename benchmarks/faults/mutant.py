"""`newsdesk` with a deliberate bug: it commits a batch's offsets before publishing the batch."""

from typing import Any

from newsdesk.broker.group.consumer import GroupConsumer
from newsdesk.cli.main import main

_publish = GroupConsumer.publish


def commit_before_publishing(consumer: GroupConsumer, *arguments: Any) -> None:
    if batch := consumer._polled_batch:
        consumer.await_delivery()
        consumer.tracker.advance(batch.next_offsets)
        consumer.commit()
    _publish(consumer, *arguments)


GroupConsumer.publish = commit_before_publishing

if __name__ == "__main__":
    main()
