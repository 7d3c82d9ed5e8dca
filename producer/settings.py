"""Settings of the `replay` and `feed` commands."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..broker.connection import Connection, check_topic_name, split_address


@dataclass(frozen=True)
class ProducerSettings:
    topic: Annotated[str, "The topic of articles.", "TOPIC"] = "articles"
    state: Annotated[
        Path | None,
        "Store the delivery state here. [default: the user's state directory]",
        "DIRECTORY",
    ] = None

    def __post_init__(self) -> None:
        check_topic_name(self.topic)

    def get_state_path(
        self, name_template: str, connection: Connection, *key_parts: object
    ) -> Path:
        """Return a path unique to the cluster, the topic and `key_parts`.

        Their hash fills `name_template`, so that items sent to one topic are still sent to another.
        """
        from platformdirs import user_state_path

        identity = ascii([sorted(connection.addresses), self.topic, *map(str, key_parts)])
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return (self.state or user_state_path("newsdesk")) / name_template.format(digest)


@dataclass(frozen=True)
class ReplaySettings(ProducerSettings):
    rate: Annotated[
        float | None, "Send this many articles per second. [default: full speed]", "PER_SECOND"
    ] = None
    restart: Annotated[bool, "Send everything, even after an interrupted run."] = False
    revive: Annotated[bool, "Also send stories that were deleted or withdrawn."] = False
    score: Annotated[bool, "Wait for the labels, and print accuracy and latency."] = False
    labels: Annotated[str, "The worker's output topic.", "TOPIC"] = "labels"
    final: Annotated[
        str,
        "The monitor's final topic, which still has the withdrawals that have expired.",
        "TOPIC",
    ] = "labels.final"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_topic_name(self.labels)
        check_topic_name(self.final)
        if self.rate is not None:
            _validate_minimum("--rate", self.rate, 0.001)


@dataclass(frozen=True)
class FeedSettings(ProducerSettings):
    once: Annotated[bool, "Poll each feed once and exit, with status 1 if any failed."] = False
    interval: Annotated[float, "The time between two polls of a feed.", "SECONDS"] = 60
    timeout: Annotated[float, "The timeout for a feed's complete response.", "SECONDS"] = 30
    metrics: Annotated[
        str | None, "Serve /metrics, /healthz and /readyz here, unless --once.", "HOST:PORT"
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_minimum("--interval", self.interval, 0.1)
        _validate_minimum("--timeout", self.timeout, 0.1)
        if self.metrics:
            split_address("--metrics", self.metrics)


def _validate_minimum(flag: str, value: float, minimum: float) -> None:
    if not minimum <= value < math.inf:
        raise ValueError(f"{flag} must be a finite number of at least {minimum:g}, got {value:g}")
