import pytest

from tests.monitor.harness import StoreHarness


@pytest.fixture
def store(tmp_path):
    store = StoreHarness(tmp_path / "monitor.db")
    yield store
    store.database.close()
