"""State shared by the parts of the speed benchmark: its size, the corpora and one broker."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..corpora import Corpus
from ..faults.network import ProxiedKafka

NEWSDESK = [sys.executable, "-m", "newsdesk.cli"]
CLIENTS = ("kafka-python", "confluent")
_QUICK_ARTICLES = 400


@dataclass
class BenchmarkContext:
    data: Path
    rounds: int
    quick: bool
    keep_models: bool
    cleanup: ExitStack
    _corpora: dict[str, Corpus] = field(default_factory=dict)

    def get_corpus(self, name: str = "atribuna") -> Corpus:
        limit = _QUICK_ARTICLES if self.quick else None
        return self._corpora.setdefault(name, Corpus(self.data, name, limit, self.keep_models))

    def scale_count(self, count: int) -> int:
        """Return `count`, or in a quick run a twentieth of it (at least 5)."""
        return max(count // 20, 5) if self.quick else count

    @cached_property
    def kafka(self) -> ProxiedKafka:
        """An Apache Kafka broker, started on first access."""
        return self.cleanup.enter_context(ProxiedKafka())

    @property
    def brokers(self) -> str:
        """The broker's direct address, without the proxy."""
        return self.kafka.address
