"""The cost of further facets and of rules, from topic to topic."""

import csv
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from newsdesk.models import load
from newsdesk.serving.project import read_project

from ..corpora import Corpus
from .context import NEWSDESK, BenchmarkContext
from .harness import WorkerHarness
from .rounds import CPU, Row
from .topics import BACKLOG_SIZE, create_newsdesk_harness, measure_backlogs, run_harnesses
from .workloads import build_teasers, build_workload

_RULE_COUNT = 1000
_ONE_FACET, _THREE_FACETS = "one facet", f"Three facets and {_RULE_COUNT:,} rules"


def measure_facets(context: BenchmarkContext) -> Iterator[Row]:
    """Three facets with 1,000 rules, compared with one facet, on whole articles and teasers."""
    corpus = context.get_corpus()
    with tempfile.TemporaryDirectory() as directory:
        project_file = _create_project(corpus, Path(directory))
        command = [*NEWSDESK, "worker", "--config", project_file, "--metrics", "127.0.0.1:0"]
        harnesses = {
            _ONE_FACET: create_newsdesk_harness(context),
            _THREE_FACETS: WorkerHarness(context.brokers, command),
        }
        workloads = {
            name: build_workload(articles, context.scale_count(BACKLOG_SIZE))
            for name, articles in (("whole", corpus.test), ("teasers", build_teasers(corpus.test)))
        }
        with run_harnesses(harnesses, workloads["whole"]):
            for name, workload in workloads.items():
                results = measure_backlogs(context, harnesses, workload)
                scenario = f"{_THREE_FACETS}, {name}"
                yield results.compare(scenario, CPU, _THREE_FACETS, _ONE_FACET, 0.5)


def _create_project(corpus: Corpus, directory: Path) -> Path:
    """The further facets have models of their own, trained on samples of the same corpus."""
    options = {"first": {}, "second": {"max_articles": 6000}, "third": {"max_articles": 4000}}
    tables = "".join(f"[facets.{name}]\n" for name in options)
    (path := directory / "newsdesk.toml").write_text(f'rules = "rules.csv"\n{tables}')
    store = read_project(path).store
    for name, training_options in options.items():
        model = load(corpus.get_model_file(**training_options))
        store.promote(name, store.add_model(model), "benchmark")
    # Each rule is a phrase from a headline, with that article's label, as an editor might write it.
    rng = random.Random(0)
    articles = [a for a in corpus.train if len(a.title.split()) > 4 and a.labels[0] in model.labels]
    with (directory / "rules.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["when", "action", "label", "facet"])
        for article in rng.choices(articles, k=_RULE_COUNT):
            words = [word for word in article.title.split() if word.isalpha()] or ["news"]
            query = f'"{" ".join(words[:3])}" OR (title:"{max(words, key=len)}" AND "{words[-1]}")'
            writer.writerow([query, "always", article.labels[0], rng.choice(list(options))])
    return path
