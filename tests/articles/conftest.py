import tarfile

import pytest

from newsdesk.articles import files
from newsdesk.articles.settings import ParserSettings


@pytest.fixture(scope="session")
def samples(shared, tmp_path_factory):
    """A directory of real feeds, pages and wire items."""
    directory = tmp_path_factory.mktemp("formats")
    for path in (shared / "formats").glob("*.tar.gz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def read(tmp_path):
    """A function that writes and reads a file. It returns (articles, errors without the path)."""

    def write_and_read(content, name="file", **settings):
        path, errors = tmp_path / name, []
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        articles = list(files.read([path], ParserSettings(**settings), errors.append))
        return articles, [str(error).removeprefix(str(path)) for error in errors]

    return write_and_read
