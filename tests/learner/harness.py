"""An engine with a simulated clock, worker and monitor."""

import random
from collections import defaultdict
from itertools import count

from msgspec.structs import replace

from newsdesk.articles.records import Article
from newsdesk.learner.backtest import run_job
from newsdesk.learner.engine import Engine, Revision
from newsdesk.learner.facet import predict_records, split_chunks
from newsdesk.learner.settings import LearningSettings
from newsdesk.learner.state import StateDatabase
from newsdesk.models.online.update import apply_update
from newsdesk.serving.store import ModelStore

REVIEW_WINDOW = 60
_story_numbers = count()


class Harness:
    def __init__(self, directory, models_by_definition, run_job=run_job, **settings):
        self.store, self.path = ModelStore(directory / "store"), directory / "learner.db"
        self.definitions = {definition.name: definition for definition in models_by_definition}
        self.settings = LearningSettings(REVIEW_WINDOW, **settings or {"retrain": False})
        self.facet, self.run_job, self.now = next(iter(self.definitions)), run_job, 1e9
        for definition, model in models_by_definition.items():
            self.store.promote(definition.name, self.store.add_model(model), "test")
        self._start_engine()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.__exit__()

    def _start_engine(self):
        self.database = StateDatabase(self.path)
        arguments = self.definitions, self.store, self.database, self.settings, self.run_job
        self.engine = Engine(*arguments, is_throttled=False)
        self.advance()
        self.learner = self.engine.learners[self.facet]

    def restart(self):
        self.database.__exit__()
        self._start_engine()

    def advance(self, seconds=0):
        self.now += seconds
        self.engine.load_promotions()
        self.engine.advance(self.now)

    def read_update(self):
        return self.store.read_update(self.store.get_current(self.facet)) or b""

    def classify(self, articles, facet=None):
        """Label `articles` with what the store holds, as a worker does."""
        promotion = self.store.get_current(facet or self.facet)
        model = self.store.load_model(promotion.model_id)
        served = apply_update(model, self.store.read_update(promotion) or b"")
        return predict_records(served, split_chunks(articles))

    def get_label(self, article, facet=None):
        return self.classify([article], facet)[0]["label"]

    def send_articles(self, articles, has_true_labels=False, **fields):
        """Send `articles` as new stories, and return their records, with `fields` added."""
        articles = [replace(article, id=f"story-{next(_story_numbers)}") for article in articles]
        records = [record | fields for record in self.classify(articles)]
        for name in list(self.definitions)[1:]:
            for record, facet in zip(records, self.classify(articles, name), strict=True):
                record.setdefault("facets", {})[name] = facet
        texts = articles if has_true_labels else [replace(a, labels=()) for a in articles]
        self.send_records(records, texts)
        return records

    def send_records(self, records, articles=None):
        revisions = [
            Revision(record["id"].encode(), self.now, record, record["id"], article)
            for record, article in zip(records, articles or [None] * len(records), strict=True)
        ]
        self.engine.add_revisions(revisions)
        self.advance()

    def correct_article(self, article, *labels):
        """Send `article` and an editor's decision on it. Return the model's record."""
        [record] = self.send_articles([article])
        self.send_records([decide(record, *labels)])
        return record

    def review_mistakes(self, articles, step):
        """Send `articles`, correct every `step`th mistake, and end their review window."""
        pairs = zip(self.send_articles(articles), articles, strict=True)
        mistakes = [decide(r, *a.labels) for r, a in pairs if r["label"] not in a.labels]
        self.send_records(mistakes[::step])
        self.advance(REVIEW_WINDOW)

    def measure_accuracy(self, articles):
        pairs = zip(self.classify(articles), articles, strict=True)
        return sum(record["label"] in article.labels for record, article in pairs) / len(articles)


def decide(record, *labels, audit=False):
    return record | {
        "label": labels[0],
        "labels": [*labels],
        "decided_by": "editor",
        "audit": audit,
    }


def generate_stories(articles, story_count, seed=0):
    """Return stories with 14 words from the `articles` of their label, and 12 from any article."""
    generator, words = random.Random(seed), defaultdict(list)
    for article in articles:
        words[article.labels] += f"{article.title} {article.body}".split()
    all_words = [word for label_words in words.values() for word in label_words]
    return [
        Article(
            title=" ".join(generator.sample(words[labels], 5)),
            body=" ".join(generator.sample(words[labels], 9) + generator.sample(all_words, 12)),
            labels=labels,
        )
        for labels in generator.choices(list(words), k=story_count)
    ]


def get_other_label(model, *labels):
    return next(label for label in model.labels if label not in labels)
