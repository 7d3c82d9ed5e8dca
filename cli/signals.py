"""SIGTERM and SIGINT handling for services: a graceful shutdown, then a forced exit."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Docker sends SIGKILL 10 seconds after SIGTERM.
_GRACE_SECONDS = 8


def stop_on_signals(stop: Callable[[], None], exit_status: int = 0) -> None:
    """Call `stop` on SIGTERM or SIGINT, and exit with `exit_status` after `_GRACE_SECONDS`.

    While the brokers are unavailable, a client call can block Python's signal handlers for much
    longer, so a thread receives the signal through the wakeup pipe. The forced exit skips cleanup:
    the service must be crash-safe.
    """
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd)
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: stop())

    def exit_after_grace_period() -> None:
        while os.read(read_fd, 1)[0] not in _STOP_SIGNALS:
            pass
        time.sleep(_GRACE_SECONDS)
        log.warning("shutdown timed out after %d s; uncommitted work is redone", _GRACE_SECONDS)
        os._exit(exit_status)

    threading.Thread(target=exit_after_grace_period, daemon=True).start()
