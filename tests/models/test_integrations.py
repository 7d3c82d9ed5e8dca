"""Data frames, scikit-learn, pickling and Spark all give the labels that `classify` gives."""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from sklearn.utils import estimator_checks

from newsdesk.articles.errors import ArticleError
from newsdesk.models import NewsClassifier, load, train
from newsdesk.models.integrations import spark

TABLES = {
    "pandas": pd.DataFrame,
    "pandas, indexed": lambda rows: pd.DataFrame(rows).convert_dtypes().set_index("id"),
    "polars": pl.DataFrame,
    "polars, lazy": pl.LazyFrame,
    "arrow": pa.Table.from_pylist,
    "arrow, streamed": lambda rows: pa.Table.from_pylist(rows).to_reader(7),
}
FAST_OPTIONS = {"method": "centroid", "validate": False}


@pytest.fixture(scope="module")
def rows(sample):
    stories = map(json.loads, sample.read_text().splitlines())
    return [{key: story[key] for key in ("id", "title", "body", "label")} for story in stories]


@pytest.fixture(scope="module")
def model(model_file):
    return load(model_file)


@pytest.fixture(scope="module")
def texts_and_labels(rows):
    return [f"{row['title']} {row['body']}" for row in rows], [row["label"] for row in rows]


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_is_classified_and_trained_on_by_its_rows(table, rows, model):
    incomplete_rows = [
        rows[0] | {"body": None},
        rows[1] | {"title": None, "body": None},
        *rows[2:20],
    ]
    first, empty, *rest = model.classify(table(incomplete_rows))
    assert [first, *rest] == model.classify([incomplete_rows[0], *incomplete_rows[2:]])
    assert (empty["id"], empty["label"]) == (rows[1]["id"], None)
    assert train(table(rows), **FAST_OPTIONS).id == train(rows, **FAST_OPTIONS).id


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_a_column_is_classified_by_its_texts(column, model):
    *records, null_record = model.classify(column(["Cup final", "Interest rates", None]))
    assert (records, null_record["label"]) == (
        model.classify(["Cup final", "Interest rates"]),
        None,
    )


def test_table_without_a_text_column_is_rejected(model):
    with pytest.raises(ArticleError, match="row 0"):
        model.classify(pd.DataFrame({"price": [1, 2]}))


def test_top_changes_the_alternatives_but_not_the_label(model):
    top_one, top_three, top_all = (model.classify(["The market"], top=top)[0] for top in (1, 3, 99))
    assert top_one == top_three | {"alternatives": []}
    assert top_all["alternatives"][:2] == top_three["alternatives"]
    assert 2 < len(top_all["alternatives"]) < len(model.labels)


@pytest.mark.parametrize(
    "options",
    [{"language": "en", "normalise": "stem", **FAST_OPTIONS}, {"method": "knn", "validate": False}],
)
def test_a_model_pickles_even_with_read_only_buffers(options, rows):
    model, buffers = train(rows, **options), []
    pickled = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    copy = pickle.loads(pickled, buffers=[bytes(buffer) for buffer in buffers])
    assert copy.classify(rows[:20]) == model.classify(rows[:20])


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_estimators_unfitted",
    ],
)
def test_estimator_passes_scikit_learn_checks_that_need_no_numeric_input(check):
    getattr(estimator_checks, check)("NewsClassifier", NewsClassifier())


def test_estimator_predicts_the_model_labels_and_normalised_probabilities(texts_and_labels):
    texts, labels = texts_and_labels
    estimator = NewsClassifier(**FAST_OPTIONS)
    with pytest.raises(NotFittedError, match="NewsClassifier instance is not fitted"):
        estimator.predict(texts)
    parameters = estimator.get_params()
    estimator = pickle.loads(pickle.dumps(estimator.fit(texts, labels)))
    assert estimator.get_params() == parameters
    assert list(estimator.predict(texts)) == [r["label"] for r in estimator.model_.classify(texts)]
    probabilities = estimator.predict_proba([*texts[:9], "", "qqq"])
    assert probabilities.shape == (11, len(set(labels)))
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert np.array_equal(estimator.predict_proba(texts[3:5]), probabilities[3:5])


@pytest.mark.parametrize(
    "classes", [(2, 10), (False, True), ("Sport", "sport"), (-1.0, 1.0), (-1, 7), ("None", "a")]
)
def test_predict_preserves_class_values_and_dtype(texts_and_labels, classes):
    texts, labels = texts_and_labels
    y = np.array([classes[label.startswith("sport")] for label in labels])
    estimator = NewsClassifier(**FAST_OPTIONS).fit(np.array(texts)[:, None], y)
    assert estimator.predict(texts).dtype == y.dtype
    assert estimator.score(texts, y) > 0.9


def test_estimator_accepts_a_multi_label_indicator_matrix(texts_and_labels):
    texts, labels = texts_and_labels
    indicators = MultiLabelBinarizer().fit_transform(label.split("/") for label in labels)
    estimator = NewsClassifier(validate=False).fit(texts, indicators)
    assert estimator.predict_proba(texts).shape == indicators.shape
    assert estimator.score(texts, indicators) > 0.9


def test_the_estimator_works_in_a_pipeline_a_search_and_cross_validation(rows):
    table = pd.DataFrame(rows)
    pipeline = make_pipeline(
        FunctionTransformer(lambda t: t.fillna("")), NewsClassifier(**FAST_OPTIONS)
    )
    search = GridSearchCV(pipeline, {"newsclassifier__max_terms": [3, None]}, cv=2)
    assert search.fit(table, table.label).best_params_ == {"newsclassifier__max_terms": None}
    # X contains the label column, which must not leak into the features.
    shuffled = table.assign(label=np.random.default_rng(0).permutation(table.label))
    assert cross_val_score(clone(pipeline), shuffled, shuffled.label, cv=2).max() < 0.3


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones((4, 2)), [0, 1, 0, 1], "1d array"),
        ([1, 2], [0, 1], "X must hold texts or records"),
        (["a", "b"], [0.5, 1.5], "Unknown label type"),
        (["a", "b"], [0], "inconsistent numbers of samples"),
        (["a", "b"], None, "requires y to be passed"),
    ],
)
def test_fit_rejects_invalid_inputs_and_targets(x, y, message):
    with pytest.raises(ValueError, match=message):
        NewsClassifier(**FAST_OPTIONS).fit(x, y)


def test_invalid_row_does_not_fail_a_spark_job(model):
    batch = pa.RecordBatch.from_pylist([{"id": "a", "title": "Cup", "status": "x" * 3000}])
    [labelled] = spark.labeller(model)([batch])
    [row] = labelled.to_pylist()
    assert (row["id"], row["label"], "status" in row["reason"]) == ("a", None, True)


@pytest.mark.heavy
def test_spark_labels_a_parquet_table(model, rows, tmp_path, monkeypatch, java):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    parquet.write_table(pa.Table.from_pylist(rows), "archive.parquet")
    builder = sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", False)
    with builder.getOrCreate() as session:
        archive = session.read.parquet("archive.parquet").repartition(2)
        archive.mapInArrow(spark.labeller(model, top=2), spark.SCHEMA).write.parquet("labels")
    rows_by_id = {row["id"]: row for row in parquet.read_table("labels").to_pylist()}
    assert len(rows_by_id) == len(rows)
    for record in model.classify(rows, top=2):
        assert record.items() <= rows_by_id[record["id"]].items()
