"""Repeats a query in a thread, so that its round trips delay no message."""

import threading
from collections.abc import Callable

from ..cluster import Cluster
from ..connection import Connection
from ..errors import BrokerError
from ..timing import Deadline

_PERIOD_SECONDS = 1
_JOIN_TIMEOUT_SECONDS = 1


class BackgroundCheck:
    """Calls `is_valid` every second, on a separate connection that never retries.

    The thread changes nothing. When `is_due`, its owner repeats the check, and handles the result.
    """

    def __init__(self, connection: Connection, is_valid: Callable[[Cluster], bool]) -> None:
        self._cluster = Cluster(connection, should_stop=lambda: True)
        self._is_valid = is_valid
        self._deadline = Deadline(0)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_due(self) -> bool:
        """Whether the last check failed, or none has passed for two periods."""
        return self._deadline.is_expired

    def record_success(self) -> None:
        self._deadline = Deadline(2 * _PERIOD_SECONDS)

    def close(self) -> None:
        self._stop.set()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _run(self) -> None:
        with self._cluster:
            while not self._stop.wait(_PERIOD_SECONDS):
                if self._try_check():
                    self.record_success()
                else:
                    self._deadline = Deadline(0)

    def _try_check(self) -> bool:
        try:
            return self._is_valid(self._cluster)
        except BrokerError:
            return False
