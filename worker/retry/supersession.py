"""Detect dead letters that a later revision supersedes, by the rules of `articles/stories.py`."""

from collections import defaultdict

from ...articles.messages import Parser
from ...articles.stories import REPLAY_HEADER, MessagePosition, StoryRevision, build_revision
from ...broker.cluster import Cluster
from ...broker.messages import Message, Offsets
from ...broker.reader import Reader
from ...broker.topic_watcher import was_topic_recreated
from ..dead_letters import DeadLetter


class SupersessionScanner:
    """Scans a whole input topic, and compares each message with that topic's dead letters."""

    def __init__(self, cluster: Cluster, topic: str, parser: Parser) -> None:
        self._cluster, self._topic, self._parser = cluster, topic, parser
        self._topic_id = cluster.get_topic_id(topic)
        self._offsets: Offsets = cluster.get_start_offsets(topic)
        self._watched: defaultdict[bytes, list[tuple[bytes, StoryRevision]]] = defaultdict(list)
        self._unseen_origins: defaultdict[MessagePosition, list[bytes]] = defaultdict(list)
        self.superseded: set[bytes] = set()
        """Identities of the dead letters that a later revision supersedes."""
        self.unverified_reasons: dict[bytes, str] = {}
        """By dead letter identity, why the topic cannot show whether it is superseded."""

    def is_from_recreated_topic(self, dead_letter: DeadLetter) -> bool:
        return was_topic_recreated(dead_letter.topic_id, self._topic_id)

    def add_dead_letter(self, dead_letter: DeadLetter, original: Message) -> None:
        """Call before `scan_new_messages`. A message without a key or an id is ignored."""
        if not (revisions := self._parse_revisions(original)):
            return
        # Retention and compaction remove the original no later than its successors, so a scan that
        # finds the original has also seen them. Until then, the dead letter is unverified.
        self.unverified_reasons[dead_letter.identity] = (
            f"topic {self._topic} no longer contains the messages that followed it"
        )
        is_recreated = self.is_from_recreated_topic(dead_letter)
        if not is_recreated:
            self._unseen_origins[dead_letter.origin].append(dead_letter.identity)
        for story_key, revision in revisions:
            watched = revision._replace(position=None) if is_recreated else revision
            self._watched[story_key].append((dead_letter.identity, watched))

    def scan_new_messages(self) -> None:
        end_offsets = self._cluster.get_end_offsets(self._topic)
        if not self._watched or end_offsets == self._offsets:
            return
        unordered_reasons = {}
        topic_ids = {self._topic: self._topic_id}
        with Reader(self._cluster, self._offsets, topic_ids=topic_ids) as reader:
            for message in reader.read_until(end_offsets):
                for identity in self._unseen_origins.pop(MessagePosition.from_message(message), ()):
                    del self.unverified_reasons[identity]
                for story_key, other in self._parse_revisions(message):
                    for identity, revision in self._watched.get(story_key, ()):
                        if not other.supersedes(revision):
                            continue
                        # If each supersedes the other, only their arrival order could decide.
                        if revision.position and revision.supersedes(other):
                            unordered_reasons[identity] = (
                                f"its story also has a revision at {message.position_text}"
                            )
                        else:
                            self.superseded.add(identity)
        self.unverified_reasons |= unordered_reasons
        self._offsets = end_offsets

    def _parse_revisions(self, message: Message) -> list[tuple[bytes, StoryRevision]]:
        """Return each story's revision under both keys of the story: message key and article id."""
        revisions = []
        for article in self._parser.parse_leniently(message):
            revision = build_revision(message, article)
            # A retried message competes with dead letters as if it had been valid when first sent.
            is_live = revision.deleted or REPLAY_HEADER not in dict(message.headers)
            story_keys = filter(None, {message.key, article.id.encode()})
            revisions += [(key, revision._replace(live=is_live)) for key in story_keys]
        return revisions
