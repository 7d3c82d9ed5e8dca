import os

import pytest

from newsdesk.models import load, train


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("NEWSDESK_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def model(model_file):
    return load(model_file)


@pytest.fixture(scope="session")
def small_models():
    """Five models with different ids."""
    return [
        train([{"title": f"goal {n}", "label": "sport"}, {"title": "bank", "label": "business"}])
        for n in ("one", "two", "three", "four", "five")
    ]
