import pytest

from tests.producer.feed_server import FeedServer


@pytest.fixture
def feed_server():
    with FeedServer() as server:
        yield server
