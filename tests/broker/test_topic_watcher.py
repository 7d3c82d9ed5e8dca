import pytest

from newsdesk.broker.topic_watcher import TopicWatcher, was_topic_recreated
from tests.broker.operators import delete_topic
from tests.clusters import create_topic


@pytest.mark.parametrize(
    ("known_id", "current_id", "expected"),
    [("a", "b", True), ("a", "a", False), (None, "a", False), ("", "a", False), ("a", "", False)],
)
def test_only_two_different_known_ids_mean_a_recreated_topic(known_id, current_id, expected):
    assert was_topic_recreated(known_id, current_id) is expected


def test_watcher_reports_a_recreated_topic_until_it_is_refreshed(any_cluster, java):
    watcher = TopicWatcher(any_cluster, topic := create_topic(any_cluster, 1))
    assert not watcher.was_deleted_or_recreated()
    delete_topic(any_cluster, topic)
    assert watcher.was_deleted_or_recreated()
    any_cluster.create_topic(topic, 1)
    assert watcher.was_recreated()
    assert watcher.refresh()
    assert not watcher.was_recreated()
