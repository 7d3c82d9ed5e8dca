import gzip
import json

import pytest


def test_inspect_shows_training_settings_and_results(newsdesk, sample, tmp_path):
    options = "--language", "en", "--stopwords", "--normalise", "stem", "--beam", "2", "-C", "3"
    train_result = newsdesk("train", sample, "-o", tmp_path / "m", *options)
    summary = json.loads(newsdesk("inspect", tmp_path / "m", "--json").stdout)
    assert train_result.stdout == ""
    assert f"model {summary['model']}" in train_result.stderr
    assert f"Validated accuracy: {summary['validated_accuracy']:.3f}" in train_result.stderr
    assert summary["settings"].items() >= {"normalise": "stem", "beam": 2, "cost": 3}.items()
    assert "without stopwords" in newsdesk("inspect", tmp_path / "m").stdout


def test_holdout_evaluates_on_articles_that_the_model_has_not_seen(newsdesk, sample, tmp_path):
    result = newsdesk("train", sample, "-o", tmp_path / "m", "--holdout", "0.25")
    assert "from 240 articles" in result.stderr
    assert "80 articles" in result.stdout


def test_invalid_record_is_reported_and_skipped(newsdesk, sample, tmp_path):
    (tmp_path / "c.jsonl").write_bytes(sample.read_bytes() + b"{broken\n")
    result = newsdesk("train", tmp_path / "c.jsonl", "-o", tmp_path / "m", status=1)
    assert "c.jsonl:321" in result.stderr
    assert "from 320 articles" in result.stderr


def test_truncated_corpus_does_not_replace_the_existing_model(newsdesk, sample, tmp_path):
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(sample.read_bytes())[:-2000])
    (tmp_path / "m").write_text("old")
    result = newsdesk("train", tmp_path / "cut.jsonl.gz", "-o", tmp_path / "m", status=1)
    assert "no model was made" in result.stderr
    assert (tmp_path / "m").read_text() == "old"


def test_taxonomy_only_model_is_reported_as_uncalibrated(newsdesk, sample, tmp_path):
    (tmp_path / "sections").write_text("football\nelection\nclimate\n")
    options = "--taxonomy", tmp_path / "sections", "--unlabelled", sample
    train_result = newsdesk("train", *options, "-o", tmp_path / "m")
    assert "from 0 articles, and 320 unlabelled" in train_result.stderr
    assert "uncalibrated" in newsdesk("inspect", tmp_path / "m").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "c.jsonl"], "overwrite"),
        (["-o", "no/m"], "no such directory"),
        (["-o", "m", "--k", "3"], "--k is for --method knn"),
        (["-o", "m", "--since", "soon"], "is not a date"),
    ],
)
def test_invalid_arguments_fail_without_writing_files(options, message, newsdesk, tmp_path):
    (tmp_path / "c.jsonl").write_text("kept")
    assert message in newsdesk("train", "c.jsonl", *options, status=2, cwd=tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_control_characters_in_labels_are_escaped(newsdesk, tmp_path):
    rows = [{"body": "one", "label": "\x1b[2Jred"}, {"body": "two", "label": "blue"}]
    train_result = newsdesk(
        "train", "-", "-o", tmp_path / "m", input="\n".join(map(json.dumps, rows))
    )
    output = train_result.stderr + newsdesk("inspect", tmp_path / "m").stdout
    assert "\x1b" not in output
    assert "\\x1b[2Jred" in output
