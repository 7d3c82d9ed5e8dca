"""Detect that a topic was deleted and created again under the same name."""

from .cluster import Cluster


def was_topic_recreated(known_id: str | None, current_id: str | None) -> bool:
    """Return whether two ids of one topic name differ. An empty or None id matches any id."""
    return bool(known_id and current_id and known_id != current_id)


class TopicWatcher:
    """Compares the cluster's id for `topic` with `topic_id`, by default the id at construction.

    Offsets are valid for one topic id only, but both clients reuse them for a recreated topic.
    On a cluster without topic ids, `topic_id` is empty and no recreation is detected.
    """

    def __init__(self, cluster: Cluster, topic: str, topic_id: str | None = None) -> None:
        self._cluster = cluster
        self.topic = topic
        self.topic_id = cluster.get_topic_id(topic) if topic_id is None else topic_id

    def was_recreated(self) -> bool:
        """Query the cluster. Raise `BrokerError` if the topic does not exist."""
        return was_topic_recreated(self.topic_id, self._cluster.get_topic_id(self.topic))

    def was_deleted_or_recreated(self) -> bool:
        return not self._cluster.has_topic(self.topic) or self.was_recreated()

    def refresh(self) -> bool:
        """Set `topic_id` to the current id, and return whether the topic was recreated."""
        known_id, self.topic_id = self.topic_id, self._cluster.get_topic_id(self.topic)
        return was_topic_recreated(known_id, self.topic_id)
