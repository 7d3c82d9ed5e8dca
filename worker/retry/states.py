"""The retry state of each dead letter, stored permanently in a compacted topic."""

import logging
from collections.abc import Iterator

from ...broker.cluster import Cluster
from ...broker.errors import BrokerError
from ...broker.messages import Message, Offsets
from ...broker.reader import Reader
from ..dead_letters import DeadLetter

log = logging.getLogger(__name__)

WAITING, RETRIED, OVERTAKEN, DROPPED = "waiting", "retried", "overtaken", "dropped"


def get_state_topic(topic: str) -> str:
    return f"{topic}.retried"


def get_transactional_id(topic: str) -> str:
    return f"newsdesk.retry.{topic}"


def read_retry_states(cluster: Cluster, topic: str) -> dict[bytes, str]:
    """Return the state of each dead letter of `topic` that is not `WAITING`, by its identity."""
    if not cluster.has_topic(state_topic := get_state_topic(topic)):
        return {}
    return {
        message.key: message.value.decode(errors="replace")
        for message in _read_messages(cluster, state_topic, cluster.get_end_offsets(state_topic))
        if message.key and message.value
    }


def read_dead_letters(cluster: Cluster, topic: str, end_offsets: Offsets) -> Iterator[DeadLetter]:
    return filter(None, map(DeadLetter.from_message, _read_messages(cluster, topic, end_offsets)))


def read_dead_letters_with_states(
    cluster: Cluster, topic: str, end_offsets: Offsets
) -> Iterator[tuple[DeadLetter, str]]:
    states: dict[bytes, str] = {}
    try:
        states = read_retry_states(cluster, topic)
    except BrokerError as error:
        log.warning("retried dead letters may show as waiting: %s", error)
    for message in _read_messages(cluster, topic, end_offsets):
        if dead_letter := DeadLetter.from_message(message):
            yield dead_letter, states.get(dead_letter.identity, WAITING)
        else:
            log.warning("%s is not a dead letter", message.position_text)


def _read_messages(cluster: Cluster, topic: str, end_offsets: Offsets) -> Iterator[Message]:
    with Reader(cluster, cluster.get_start_offsets(topic)) as reader:
        yield from reader.read_until(end_offsets)
