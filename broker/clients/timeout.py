"""A timeout for transaction calls.

kafka-python's calls have none, and librdkafka's can block indefinitely when a broker restarts.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from ..errors import BrokerUnavailableError


def call_with_timeout(timeout_seconds: float, action: str, function: Callable[[], object]) -> None:
    """Run `function` in a daemon thread, which is abandoned after `timeout_seconds`."""
    future: Future[object] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    try:
        future.result(timeout_seconds)
    except TimeoutError:
        raise BrokerUnavailableError(
            f"cannot {action}: no response in {timeout_seconds} s"
        ) from None
