"""A group's commits and their validity.

Each commit's metadata holds the input topic's id and the output topic's name. A commit is invalid
if the input has since been recreated, or if it was made for another output.
"""

import logging
from contextlib import suppress

import msgspec

from ..cluster import Cluster
from ..errors import BrokerError
from ..messages import Commits, Offsets, Partition
from ..topic_watcher import was_topic_recreated

log = logging.getLogger(__name__)


class _Metadata(msgspec.Struct):
    topic_id: str
    output: str


class GroupCommits:
    """Reads the commits of `group`. Those for `topic_id` and `output` or `moved_from` are valid."""

    def __init__(
        self,
        topic: str,
        group: str,
        output: str,
        moved_from: str | None,
        cluster: Cluster,
        topic_id: str,
    ) -> None:
        self._cluster, self._topic, self._group = cluster, topic, group
        self._output, self._moved_from, self._topic_id = output, moved_from, topic_id
        self.metadata = msgspec.json.encode(_Metadata(topic_id, output)).decode()

    def read(self) -> tuple[Commits, set[Partition]]:
        """Return the valid commits, and the partitions whose commits are invalid.

        Raise `BrokerError` if the group belongs to another output. If workers of two outputs
        started simultaneously, the commit of the lowest partition decides.
        """
        commits = self._cluster.get_commits(self._group, self._cluster.list_partitions(self._topic))
        decoded = {
            partition: metadata
            for partition, (_, text) in sorted(commits.items())
            if (metadata := _decode_metadata(text))
        }
        valid_outputs = (self._output, self._moved_from)
        if decoded and (owner := next(iter(decoded.values())).output) not in valid_outputs:
            raise BrokerError(
                f"group {self._group} labels topic {self._topic} into {owner}, so {self._output} "
                f"would get only some of the stories. Give this worker a separate --group. To "
                f"move the group on purpose, stop its workers and add --moved-from {owner}"
            )
        invalid = {
            partition
            for partition, metadata in decoded.items()
            if metadata.output not in valid_outputs
            or was_topic_recreated(metadata.topic_id, self._topic_id)
        }
        return {p: commit for p, commit in commits.items() if p not in invalid}, invalid

    def read_offsets(self) -> Offsets:
        return {partition: offset for partition, (offset, _) in self.read()[0].items()}

    def check_at_startup(self) -> None:
        """Raise as `read` does, and warn if the output is empty despite commits without metadata.

        Such commits cannot be rejected, because an operator may have made them.
        """
        offsets = [offset for offset, text in self.read()[0].values() if not _decode_metadata(text)]
        if any(offsets) and not any(self._cluster.get_end_offsets(self._output).values()):
            log.warning(
                f"group {self._group} has committed offsets in topic {self._topic}, but "
                f"{self._output} is empty; for all the stories, give this worker a new --group"
            )


def _decode_metadata(text: str) -> _Metadata | None:
    """Ignore text after the JSON object: confluent reads past the end, expecting a C string."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text[: text.find("}") + 1], type=_Metadata)
