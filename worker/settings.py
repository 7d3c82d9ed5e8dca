"""Settings of the `worker` command."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from ..articles.dates import parse_date
from ..broker.connection import check_topic_name, split_address

LIVE_GROUP = "newsdesk"
DEAD_LETTER_TOPIC = "articles.dead"


@dataclass(frozen=True)
class WorkerSettings:
    model: Annotated[
        tuple[str, ...],
        "A model file or a project file; or one model file per language, as pt=FILE --model "
        "en=FILE. [default: the project]",
        "MODEL",
    ]
    input: Annotated[str, "Read articles from here.", "TOPIC"] = "articles"
    output: Annotated[str, "Publish labels here.", "TOPIC"] = "labels"
    dead_letters: Annotated[str, "Publish rejected messages here.", "TOPIC"] = DEAD_LETTER_TOPIC
    group: Annotated[str, "Workers of one group share the input.", "NAME"] = LIVE_GROUP
    moved_from: Annotated[
        str | None, "Resume --group from the offsets it had with this output topic.", "TOPIC"
    ] = None
    metrics: Annotated[str, "Serve /metrics, /healthz and /readyz here.", "HOST:PORT"] = (
        "127.0.0.1:9108"
    )
    drain: Annotated[bool, "Exit once the group has processed the current input."] = False
    exactly_once: Annotated[bool, "Publish and commit each batch in one transaction."] = False
    keep_header: Annotated[
        tuple[str, ...], "Copy this header of an article to its label; * matches any text.", "NAME"
    ] = ()
    from_time: Annotated[
        str | None,
        "Reclassify from this time on, as replay traffic. Needs --group and --output.",
        "--from",
        "TIME|earliest",
    ] = None

    def __post_init__(self) -> None:
        topics = {"input": self.input, "output": self.output, "dead-letters": self.dead_letters}
        roles: dict[str, str] = {}
        for role, topic in topics.items():
            check_topic_name(topic)
            if roles.setdefault(topic, role) != role:
                raise ValueError(f"--{role} is also the --{roles[topic]}: {topic}")
        if not self.group.strip():
            raise ValueError("--group is empty")
        split_address("--metrics", self.metrics)
        if self.from_time is not None and self.group == LIVE_GROUP:
            raise ValueError("--from needs a --group of its own, apart from the live workers'")
        _ = self.start_time  # Raises if --from is invalid.

    @property
    def start_time(self) -> datetime | None:
        if self.from_time is None or self.from_time.strip().lower() == "earliest":
            return None
        return parse_date(self.from_time)
