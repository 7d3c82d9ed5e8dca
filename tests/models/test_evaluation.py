import dataclasses
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.evaluation import metrics
from newsdesk.models.evaluation.metrics import ContingencyTable
from newsdesk.models.evaluation.mistakes import Confusion
from newsdesk.models.evaluation.scorecard import Scorecard
from newsdesk.models.evaluation.summary import evaluate
from newsdesk.models.labels.significance import compute_mcnemar_p_value
from newsdesk.models.labels.verdict import Verdict
from newsdesk.models.prediction import PredictionSettings

LABELS = {"goal": "sport/ball/football", "serve": "sport/ball/tennis", "vote": "politics"}


def train_on_keywords(labels, **options):
    articles = (
        Article(id=f"{word}{n}", body=f"{word} " * n, labels=(label,))
        for word, label in labels.items()
        for n in range(5, 15)
    )
    return train(articles, **options)


def make_articles(word, *truth, count=1):
    return [Article(id=word, body=word, labels=truth)] * count


def make_verdicts(pairs):
    return [Verdict("correct" if t == g else "wrong", tuple(t), tuple(g), ()) for t, g in pairs]


@pytest.fixture(scope="module")
def model():
    return train_on_keywords(LABELS)


@pytest.fixture(scope="module")
def evaluation(model):
    return evaluate(
        model,
        make_articles("goal", "Sport/Ball/Football", count=4)
        + make_articles("serve", "sport/ball/football", count=3)
        + make_articles("vote", "sport/ball/tennis")
        + make_articles("goal", "sport/chess")
        + make_articles("zzzz", "politics")
        + make_articles("vote", count=2),
    )


def test_unknown_and_missing_labels_count_as_errors(evaluation):
    assert (
        evaluation.articles,
        evaluation.correct,
        evaluation.wrong,
        evaluation.unknown_label,
    ) == (10, 4, 5, 1)
    assert (evaluation.accuracy, evaluation.unlabelled, evaluation.skipped) == (0.4, 1, 2)
    assert evaluation.unknown_labels == {"sport/chess": 1}
    assert (evaluation.micro_precision, evaluation.micro_recall) == (4 / 9, 4 / 10)


def test_hierarchical_metrics_compare_ancestors_and_count_edges(evaluation):
    shared_nodes = 4 * 3 + 3 * 2 + 0 + 1 + 0
    assert evaluation.hierarchical_precision == shared_nodes / (12 + 9 + 1 + 3 + 0)
    assert evaluation.hierarchical_recall == shared_nodes / (12 + 9 + 3 + 2 + 1)
    assert evaluation.hierarchical_f1 == pytest.approx(2 * shared_nodes / (25 + 27))
    assert evaluation.tree_distance == (0 + 3 * 2 + 4 + 3 + 1) / 10
    levels = [(level.articles, level.accuracy) for level in evaluation.levels]
    assert levels == [(10, 8 / 10), (9, 7 / 9), (8, 4 / 8)]


def test_confusions_are_sorted_by_count_and_mistakes_by_confidence(evaluation):
    assert evaluation.confusions[0] == Confusion("sport/ball/football", "sport/ball/tennis", 3)
    assert Confusion("politics", None, 1) in evaluation.confusions
    confidence = [mistake.confidence for mistake in evaluation.mistakes]
    assert len(confidence) == 5
    assert confidence == sorted(confidence, reverse=True)


def test_multi_label_accuracy_requires_the_exact_label_set():
    label_combinations = [("oil",), ("gas",), ("corn",), ("oil", "gas")] * 10
    model = train(
        Article(str(n), body=" ".join(s * (n + 9)), labels=s)
        for n, s in enumerate(label_combinations)
    )
    articles = make_articles("oil gas " * 20, "gas", "oil") + make_articles(
        "oil " * 20, "oil", "corn"
    )
    result = evaluate(model, articles)
    assert (result.accuracy, result.micro_precision, result.micro_recall) == (0.5, 1, 0.75)
    assert Scorecard(result, {}).build_confusion_table().rows == [("corn", "(missed)", "1")]


def test_single_label_prediction_may_match_any_true_label(model):
    truth = "sport/ball/tennis", "politics"
    result = evaluate(model, make_articles("vote", *truth) + make_articles("goal", *truth))
    assert result.accuracy == 0.5
    assert [level.accuracy for level in result.levels] == [1, 1, 0]


def test_spellings_of_an_unknown_label_are_one_class(model):
    result = evaluate(model, make_articles("vote", "Arts") + make_articles("vote", "ARTS "))
    assert result.unknown_labels == {"Arts": 2}


def test_articles_without_true_labels_are_an_error(model):
    with pytest.raises(NewsdeskError, match="none of the 2 articles"):
        evaluate(model, make_articles("goal", count=2))
    with pytest.raises(NewsdeskError, match="contains no articles"):
        evaluate(model, [])


label_sets = st.sets(st.sampled_from("abcde"), max_size=3).map(sorted)


@given(st.lists(st.tuples(label_sets.filter(len), label_sets), max_size=30))
def test_averages_agree_with_scikit_learn(pairs):
    pairs = [*pairs, (["a"], ["b"])]
    truth, predicted = zip(*pairs, strict=True)
    binarise = MultiLabelBinarizer().fit(truth + predicted).transform
    averages = ContingencyTable(make_verdicts(pairs)).compute_averages()
    for average in ("micro", "macro"):
        precision, recall, f1, _ = precision_recall_fscore_support(
            binarise(truth), binarise(predicted), average=average, zero_division=0
        )
        actual = [averages[f"{average}_{name}"] for name in ("precision", "recall", "f1")]
        assert actual == pytest.approx([precision, recall, f1])
    assert averages["thesis_f1"] == pytest.approx(
        2 * precision * recall / (precision + recall or 1)
    )


def test_accuracy_interval_matches_the_binomial_interval():
    table = ContingencyTable(make_verdicts([("a", "a")] * 320 + [("a", "b")] * 80))
    margin = 1.96 * (0.8 * 0.2 / 400) ** 0.5
    assert table.compute_intervals()["accuracy"] == pytest.approx(
        (0.8 - margin, 0.8 + margin), abs=0.003
    )


def test_macro_f1_interval_contains_the_estimate_with_many_rare_classes():
    rng = random.Random(0)
    truth = [str(rng.randrange(1139)) for _ in range(1858)]
    pairs = [([t], [t if rng.random() < 0.4 else rng.choice(truth)]) for t in truth]
    table = ContingencyTable(make_verdicts(pairs))
    low, high = table.compute_intervals()["macro_f1"]
    assert low < table.compute_averages()["macro_f1"] < high < low + 0.06


def test_calibration_error_and_coverage_match_a_worked_example():
    confidence = np.array([0.0, 0.55, 0.55, 0.9, 1.0])
    correct = np.array([False, True, True, True, False])
    bins = metrics.compute_reliability_bins(confidence, correct)
    assert [confidence_bin.articles for confidence_bin in bins] == [1, 2, 2]
    assert metrics.compute_calibration_error(bins) == pytest.approx((2 * 0.45 + 2 * 0.45) / 5)
    points = metrics.compute_coverage(confidence, correct, confidence > 0)
    assert {(0, 0.8, 0.75), (0.9, 0.4, 0.5), (0.99, 0.2, 0)} <= set(
        map(dataclasses.astuple, points)
    )


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_mcnemar_matches_the_exact_binomial_test(gained, lost):
    assert compute_mcnemar_p_value(gained, lost) == pytest.approx(
        binomtest(gained, gained + lost).pvalue
    )


@pytest.fixture(scope="module")
def swapped_model():
    return train_on_keywords(
        {"goal": "Sport/Ball/Football", "serve": "POLITICS", "vote": "sport/ball/tennis"}
    )


@pytest.mark.parametrize(
    ("gained", "lost", "verdict"),
    [
        (12, 2, "better"),
        (2, 12, "worse"),
        (6, 2, "no clear difference"),
        (0, 0, "no clear difference"),
    ],
)
def test_comparison_verdict_requires_significance(model, swapped_model, gained, lost, verdict):
    articles = make_articles("goal", "sport/ball/football", count=30)
    articles += make_articles("vote", "politics", count=gained) + make_articles(
        "serve", "politics", count=lost
    )
    comparison = evaluate(model, articles, against=swapped_model).comparison
    assert (comparison.verdict, comparison.gained, comparison.lost) == (verdict, gained, lost)
    worse = [(s.label, s.lost, s.gained) for s in comparison.worse_classes]
    assert worse == ([("politics", lost, gained)] if lost > gained else [])


def test_comparison_excludes_training_articles_of_either_model(model):
    other = train_on_keywords({"goal": "sport/ball/football", "ballot": "politics"})
    seen = [Article(f"{w}9", body=f"{w} " * 9, labels=("politics",)) for w in ("vote", "ballot")]
    result = evaluate(model, seen + make_articles("goal", "politics"), against=other)
    assert (result.trained_on, result.comparison.left_out, result.comparison.articles) == (1, 2, 1)
    with pytest.raises(NewsdeskError, match="neither has seen"):
        evaluate(model, seen, against=other)


def test_comparing_a_renamed_section_requires_a_label_map(model, tmp_path):
    (tmp_path / "map.csv").write_text("from,to\npolitics,elections\n")
    articles = make_articles("vote", "elections", count=20) + make_articles(
        "goal", LABELS["goal"], count=20
    )
    mapped = train_on_keywords(LABELS, label_map=tmp_path / "map.csv")
    for new, old in (mapped, model), (model, mapped):
        comparison = evaluate(new, articles, against=old).comparison
        assert (comparison.verdict, comparison.old_accuracy) == ("no clear difference", 1)
    with pytest.raises(NewsdeskError, match=r"'politics' \(20 times\).*--label-map"):
        evaluate(train_on_keywords(LABELS | {"vote": "elections"}), articles, against=model)


def test_model_with_a_new_section_compares_as_better(model):
    articles = make_articles("film", "arts", count=20) + make_articles("vote", "politics", count=20)
    comparison = evaluate(
        train_on_keywords(LABELS | {"film": "arts"}), articles, against=model
    ).comparison
    assert comparison.verdict == "better"


def test_ancestor_of_the_true_label_counts_as_correct(model):
    ambiguous = make_articles("goal goal goal serve serve serve", LABELS["goal"])
    result = evaluate(model, ambiguous, PredictionSettings(min_confidence=0.8))
    assert (result.accuracy, result.ancestors, result.mistakes) == (1, 1, [])
    assert [level.accuracy for level in result.levels] == [1, 1, 0]
    assert not model.scheme.score_prediction(["politics"], ["sport"]).correct


def test_accuracy_is_reported_by_length(model):
    articles = make_articles("goal " * 15, "politics") + make_articles(
        "vote " * 16, "politics", count=2
    )
    scores = [(x.most_words, x.articles, x.accuracy) for x in evaluate(model, articles).lengths]
    assert scores == [(15, 1, 0), (60, 2, 1)]


def test_uncalibrated_model_has_no_estimated_accuracy():
    model = train_on_keywords(LABELS, validate=False)
    assert evaluate(model, make_articles("vote", "politics")).estimated_accuracy is None


def test_ancestor_prediction_is_no_class(model):
    articles = make_articles("goal goal goal serve serve serve", LABELS["goal"])
    result = evaluate(model, articles, PredictionSettings(min_confidence=0.8))
    assert [(s.label, s.precision, s.recall) for s in result.classes] == [(LABELS["goal"], 0, 0)]
    assert result.ancestor_predictions == [Confusion(LABELS["goal"], "sport/ball", 1)]


@pytest.mark.parametrize(("count", "objection"), [(5, "5 articles are too little"), (50, None)])
def test_requirement_needs_enough_evidence(model, count, objection):
    articles = make_articles("vote", "politics", count=count)
    objections = evaluate(model, articles, against=model).comparison.list_objections("no-worse")
    assert [text[:25] for text in objections] == [objection] * bool(objection)


def test_requirement_fails_on_a_lost_class_or_an_undone_label_map(model, tmp_path):
    (tmp_path / "map.csv").write_text("from,to\nsport/ball/tennis,sport/ball/football\n")
    merged = train_on_keywords(LABELS, label_map=tmp_path / "map.csv")
    smaller = train_on_keywords({word: LABELS[word] for word in LABELS if word != "serve"})
    articles = make_articles("vote", "politics", count=50)

    def list_objections(new, old):
        return evaluate(new, articles, against=old).comparison.list_objections("no-worse")

    assert list_objections(merged, model) == []
    [lost], [undone] = list_objections(smaller, model), list_objections(model, merged)
    assert "lacks 'sport/ball/tennis'" in lost
    assert "has 'sport/ball/tennis'" in undone
