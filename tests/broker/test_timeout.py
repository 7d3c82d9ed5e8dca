import threading

import pytest

from newsdesk.broker.clients.timeout import call_with_timeout
from newsdesk.broker.errors import BrokerUnavailableError


def test_blocked_call_times_out():
    released = threading.Event()
    with pytest.raises(BrokerUnavailableError, match=r"cannot commit: no response in 0\.01 s"):
        call_with_timeout(0.01, "commit", released.wait)
    released.set()


def test_exception_is_propagated():
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        call_with_timeout(60, "divide", lambda: 1 / 0)
