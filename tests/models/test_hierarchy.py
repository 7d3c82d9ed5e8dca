import random

import numpy as np
import pytest
from scipy.sparse import csr_array

from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.classifiers.examples import convert_to_vectors
from newsdesk.models.classifiers.fitting.top_down import build_nodes, select_training_rows
from newsdesk.models.classifiers.hierarchical import INVERSE_TEMPERATURE, MIN_LEAD, Hierarchical
from newsdesk.models.classifiers.linear import Linear
from newsdesk.models.labels.hierarchy import from_paths


def make_corpus(*labels, articles_per_label=3):
    """Return articles in which each label has three unique words."""
    return [
        Article(body=f"x{n} y{n} z{n} filler{copy}", labels=(label,))
        for n, label in enumerate(labels)
        for copy in range(articles_per_label)
    ]


@pytest.mark.parametrize("options", [{}, {"beam": 1}, {"beam": 3}, {"kernel": "rbf"}], ids=str)
@pytest.mark.parametrize("articles_per_label", [1, 2, 6])
def test_training_supports_uneven_depth_single_children_and_inner_labels(
    options, articles_per_label
):
    labels = "a", "a/b", "a/b/c/d", "a/e", "f/g/h", "i"
    articles = make_corpus(*labels, articles_per_label=articles_per_label)
    records = train(articles, **options).classify(articles)
    assert [record["label"] for record in records] == [a.labels[0] for a in articles]


@pytest.mark.parametrize("options", [{}, {"beam": 2}, {"method": "centroid"}], ids=str)
def test_more_siblings_than_simd_lanes_are_classified_and_explained(options):
    articles = make_corpus(*(f"{'ab'[n % 2]}/{n}" for n in range(150)))
    for article, record in zip(
        articles, train(articles, **options).classify(articles, explain=True), strict=True
    ):
        assert (record["label"],) == article.labels
        assert record["evidence"][0]["word"] in article.body.split()[:3]


def compute_leaf_probabilities(probabilities, beam):
    """Score a tree of a, b and c with two leaves each, from conditional node probabilities."""
    nodes = build_nodes([[top, top + leaf] for top in "abc" for leaf in "12"])
    intercepts = (np.log([1, *probabilities]) / INVERSE_TEMPERATURE).astype(np.float32)
    no_weights = np.empty(0, np.uint64), Linear.from_weights(np.zeros((2, 1), np.float32))
    tree = Hierarchical(
        nodes, 1, *no_weights, intercepts, beam, True, None, INVERSE_TEMPERATURE, MIN_LEAD
    )
    return np.exp(
        tree.compute_scores(
            convert_to_vectors(csr_array((1, 1), dtype=np.float32)), np.zeros(1, int)
        )[0]
    )


def test_wider_beam_recovers_from_a_top_level_error():
    probabilities = [0.4, 0.35, 0.25, 0.55, 0.45, 0.7, 0.3, 0.01, 0.99]
    assert [compute_leaf_probabilities(probabilities, beam).argmax() for beam in (1, 2, 3)] == [
        0,
        2,
        5,
    ]


def test_leaves_of_a_pruned_node_split_its_probability_equally():
    probabilities = compute_leaf_probabilities(
        [0.6, 0.3, 0.1, 0.9, 0.1, 0.8, 0.2, 0.99, 0.01], beam=2
    )
    assert probabilities == pytest.approx([0.54, 0.06, 0.24, 0.06, 0.05, 0.05], abs=1e-4)


@pytest.mark.parametrize(
    ("sample", "expected_rows"),
    [
        ("naive:3", [0, 1, 2, 20, 21, 22]),
        ("refined:8", [0, 1, 10, 11, 20, 21, 22, 23]),
        ("refined:1", [0, 10, 20]),
    ],
)
def test_naive_and_refined_sampling_select_the_expected_rows(sample, expected_rows):
    nodes = build_nodes([["a", "a/1"], ["a", "a/2"], ["b"]])
    assert (
        select_training_rows(nodes, 0, np.split(np.arange(30), 3), sample).tolist() == expected_rows
    )


def test_low_confidence_falls_back_to_the_deepest_confident_ancestor_or_no_label():
    rng = random.Random(0)
    topics = {"s/a": "ball", "s/b": "ball", "p": "vote", "q": "vote", "w/x": "rain"}
    articles = [
        Article(
            str(n),
            body=" ".join(f"{word}{rng.randrange(30)}" for _ in range(8)),
            labels=(label,),
        )
        for n, (label, word) in enumerate([*topics.items()] * 60)
    ]
    texts = [" ".join(f"{word}{n}" for n in range(20)) for word in ("ball", "vote", "rain")]
    ancestor, unlabelled, leaf = train(articles).classify(texts, min_confidence=0.8)
    assert (ancestor["label"], unlabelled["label"], leaf["label"]) == ("s", None, "w/x")
    assert ancestor["confidence"] >= 0.8 > ancestor["alternatives"][0]["confidence"]
    assert "below the minimum of 0.8" in unlabelled["reason"]


@pytest.mark.parametrize(
    ("labels", "label", "expected_lineage"),
    [
        (["9/11", "terrorism"], "9/11", ("9/11",)),
        (["9/11", "9/11 Commission", "a/b", "a/c"], "9/11 Commission", ("9/11 Commission",)),
        (["AC/DC", "ac / dc", *map(str, range(50))], "AC/DC", ("AC/DC",)),
        (["a/b", "a/c", *map(str, range(50))], "a/b", ("a", "a/b")),
        (["sport/golf", "news"], "sport/golf", ("sport", "sport/golf")),
        (["1/10", "1/11", "2"], "1/10", ("1", "1/10")),
    ],
)
def test_slash_separates_levels_only_in_paths(labels, label, expected_lineage):
    assert from_paths(dict.fromkeys(labels, 1)).get_lineage(label) == expected_lineage
