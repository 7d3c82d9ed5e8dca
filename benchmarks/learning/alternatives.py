"""What a publisher could do without the learner: retrain by hand, or use Vowpal Wabbit."""

import math
import random
import re
from collections.abc import Sequence
from itertools import batched

from msgspec.structs import replace

from newsdesk import models
from newsdesk.articles.records import Article
from newsdesk.learner.backtest import iter_days

from ..peers import libraries
from .streams import Stream

_MANUAL_RETRAINING_COUNT = 3
_VOWPAL_WABBIT_PASSES = 3
VOWPAL_WABBIT_RATES = 0.1, 0.25, 0.5, 1.0


def measure_manual_loop(stream: Stream, review_rate: float | None) -> float:
    """Retrain at even intervals on the archive and all feedback. None means every label."""
    model, generator, feedback, correct_count = stream.model, random.Random(0), [], 0
    period_size = math.ceil(len(stream.articles) / (_MANUAL_RETRAINING_COUNT + 1))
    for index, period in enumerate(batched(stream.articles, period_size, strict=False)):
        if index:
            model = models.train(stream.archive + feedback)
        for article, record in zip(period, model.classify(period), strict=True):
            correct_count += (is_correct := record["label"] in article.labels)
            if review_rate is None:
                feedback.append(article)
            elif generator.random() < review_rate and not is_correct:
                feedback.append(replace(article, review="selected"))
    return correct_count / len(stream.articles)


def measure_vowpal_wabbit(stream: Stream, review_rate: float | None, learning_rate: float) -> float:
    """One-against-all on words and title words, with the same feedback at the end of each day."""
    libraries.add_to_path("vowpalwabbit")
    from vowpalwabbit import Workspace

    labels = sorted({article.labels[0] for article in (*stream.archive, *stream.articles)})
    classes = {label: number for number, label in enumerate(labels, 1)}
    workspace = Workspace(
        oaa=len(classes), loss_function="logistic", b=24, l=learning_rate, quiet=True
    )

    def learn(articles: Sequence[Article]) -> None:
        for article in articles:
            workspace.learn(f"{classes[article.labels[0]]} {_encode_features(article)}")

    for _ in range(_VOWPAL_WABBIT_PASSES):
        learn(stream.archive)
    generator, correct_count = random.Random(0), 0
    for day in iter_days(stream.articles):
        mistakes = [
            a for a in day if workspace.predict(_encode_features(a)) != classes[a.labels[0]]
        ]
        correct_count += len(day) - len(mistakes)
        learn(
            day
            if review_rate is None
            else [a for a in mistakes if generator.random() < review_rate]
        )
    workspace.finish()
    return correct_count / len(stream.articles)


def _encode_features(article: Article) -> str:
    title, body = (" ".join(re.findall(r"\w+", t.lower())) for t in (article.title, article.body))
    return f"|t {title} |w {title} {body}"
