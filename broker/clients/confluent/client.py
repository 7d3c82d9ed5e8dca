"""The client interface on confluent-kafka."""

from .admin import Admin
from .consumer import Consumer
from .producer import Producer

__all__ = ["Admin", "Consumer", "Producer"]
