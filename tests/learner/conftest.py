import pytest

from newsdesk.articles import files
from newsdesk.learner.backtest import write_archive
from newsdesk.serving.project import FacetDefinition
from tests.learner.harness import Harness


@pytest.fixture(scope="session")
def articles(sample):
    return list(files.read([sample]))


@pytest.fixture(scope="session")
def unseen(articles):
    """The articles that `model` was not trained on."""
    return articles[160:]


@pytest.fixture(scope="session")
def definition(articles, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "archive.jsonl"
    return write_archive(FacetDefinition("section"), articles[:160], path)


@pytest.fixture(scope="session")
def model(definition):
    return definition.train().model


@pytest.fixture
def harness(tmp_path, definition, model):
    with Harness(tmp_path, {definition: model}) as harness:
        yield harness
