"""The demo's project: its files, and its models in the store."""

import json
from collections.abc import Iterable
from pathlib import Path

from ...articles.messages import encode_article
from ...articles.records import Article
from ...broker.connection import Connection
from ...models.model import Model
from ...serving.project import Project, read_project

SECTION_FACET = "section"
NAMES_FACET = "names"
RULE_ARTICLE = Article(
    id="sponsor",
    title="Shares in World Cup sponsor slide",
    body="Investors sold the stock after a United Nations report, and analysts cut their targets.",
)
"""A model-written article that matches the sample's rule and two of its names."""
_SAMPLE_FILES = {
    "rules.csv": 'when,action,label\n"""World Cup"" AND sponsor",always,sport/football\n',
    "names.txt": "United Nations\nSecurity Council\nWorld Cup\nGrand Slam\n",
}
_SAMPLE_OPTIONS = f"""\
rules = "rules.csv"

[facets.{NAMES_FACET}]
names = "names.txt"
"""


def create_project(
    directory: Path,
    connection: Connection,
    model: Model,
    archive: Iterable[Article],
    is_sample: bool,
) -> Project:
    """Write a project that serves `model`. The sample also gets a rule and a facet of names."""
    with (directory / "archive.jsonl").open("wb") as file:
        file.writelines(encode_article(article) + b"\n" for article in archive)
    for name, content in _SAMPLE_FILES.items():
        (directory / name).write_text(content)
    (path := directory / "newsdesk.toml").write_text(
        f'brokers = "{connection.brokers}"\n'
        f'client = "{connection.client}"\n'
        f"client_option = {json.dumps(connection.client_option)}\n\n"
        f'[facets.{SECTION_FACET}]\narchive = ["archive.jsonl"]\n{_SAMPLE_OPTIONS * is_sample}'
    )
    project = read_project(path)
    for name, facet in project.facets.items():
        facet_model = model if name == SECTION_FACET else facet.train().model
        project.store.promote(name, project.store.add_model(facet_model), "trained by the demo")
    return project
