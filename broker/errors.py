"""Cluster errors, independent of the Kafka client."""


class BrokerError(Exception):
    """A cluster error. Unless a subclass says otherwise, a retry cannot succeed."""


class MessageTooLargeError(BrokerError):
    """A message exceeds its topic's size limit."""


class BrokerUnavailableError(BrokerError):
    """A retriable error: a broker is down, a leader changed, or the group evicted this member."""


class ShutdownRequestedError(BrokerError):
    """Shutdown was requested while the process waited for the cluster."""
