from collections import Counter

from newsdesk.producer.scoring import Score, Scorer
from tests.clusters import create_topic, send_messages


def make_label(scorer, result):
    return (
        None,
        b"{}",
        [scorer.create_correlation_header(), *([("newsdesk.result", result)] if result else [])],
    )


def test_each_article_of_this_run_is_counted_once(any_cluster):
    topic = create_topic(any_cluster, 1)
    scorer, other_scorer = Scorer(any_cluster, topic), Scorer(any_cluster, topic)
    correct_label = make_label(scorer, b"correct")
    unrelated_labels = [make_label(other_scorer, b"correct"), b"no ticket"]
    send_messages(
        any_cluster,
        topic,
        [
            correct_label,
            correct_label,
            *unrelated_labels,
            make_label(scorer, b"wrong"),
            make_label(scorer, None),
        ],
    )
    score = scorer.wait_for_labels(3, lambda _: None)
    assert (score.label_count, score.results) == (3, {"correct": 1, "wrong": 1})


def test_wait_for_labels_returns_after_the_timeout(any_cluster):
    scorer = Scorer(any_cluster, create_topic(any_cluster))
    scorer.create_correlation_header()
    assert scorer.wait_for_labels(1, lambda _: None, timeout_seconds=0.1).label_count == 0


def test_latency_quantiles_follow_the_counts():
    score = Score(label_count=100, latencies=Counter({900: 1, 3: 50, 8: 49}))
    assert [score.get_latency_quantile(quantile) for quantile in (0.5, 0.51, 0.99, 1)] == [
        3,
        8,
        8,
        900,
    ]
