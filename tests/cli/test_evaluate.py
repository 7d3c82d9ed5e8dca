import json
import shutil

import pytest

from newsdesk.models import load, train


@pytest.fixture(scope="module")
def split(sample, tmp_path_factory):
    """A directory with models trained on 240 and 30 articles, and a held-out test set."""
    directory = tmp_path_factory.mktemp("split")
    articles = [json.loads(line) for line in sample.read_text().splitlines()]
    train_articles = [article for n, article in enumerate(articles) if n % 4]
    train(train_articles).save(directory / "new.model")
    train(train_articles[::8]).save(directory / "old.model")
    (directory / "test.jsonl").write_text("\n".join(map(json.dumps, articles[::4])))
    return directory


def test_json_metrics_match_classify_and_favour_the_larger_training_set(newsdesk, split):
    articles = [json.loads(line) for line in (split / "test.jsonl").read_text().splitlines()]
    records = load(split / "new.model").classify(articles)
    correct_count = sum(
        record["label"] == article["label"]
        for record, article in zip(records, articles, strict=True)
    )
    arguments = "new.model", "test.jsonl", "--json", "--against", "old.model", "--require", "better"
    result = json.loads(newsdesk("evaluate", *arguments, cwd=split).stdout)
    assert result["accuracy"] == correct_count / len(articles)
    assert 0 < result["comparison"]["difference_interval"][0] < result["comparison"]["new_accuracy"]
    assert (result["trained_on"], result["comparison"]["verdict"]) == (0, "better")


def test_require_exits_with_status_3_on_a_regression(newsdesk, split):
    arguments = "old.model", "test.jsonl", "--against", "new.model", "--require", "no-worse"
    assert ": worse" in newsdesk("evaluate", *arguments, cwd=split, status=3).stdout


def test_evaluate_maps_fields_skips_invalid_records_and_escapes_labels(newsdesk, split, tmp_path):
    corpus = tmp_path / "corpus.jsonl"
    story = json.dumps({"title": "The team won the match", "desk": "[red]:smile:\x1b[2J"})
    corpus.write_text(f"{story}\n{{broken\n{story}\n")
    options = "--field", "label=desk", "--min-confidence", "1"
    result = newsdesk("evaluate", split / "new.model", corpus, *options, status=1)
    assert "0 of 2 articles correct" in result.stdout
    assert "gave no label: 2" in result.stdout
    assert "[red]:smile:" in result.stdout and "\x1b" not in result.stdout
    assert "corpus.jsonl" in result.stderr


def test_output_and_report_warn_about_training_articles(newsdesk, model_file, sample, tmp_path):
    result = newsdesk("evaluate", model_file, sample, "--report", tmp_path / "report.html")
    assert "Seen in training" in result.stdout
    assert "Seen in training" in (tmp_path / "report.html").read_text()


def test_a_report_never_overwrites_an_input(newsdesk, model_file, sample, tmp_path):
    corpus = shutil.copy(sample, tmp_path / "corpus.jsonl")
    result = newsdesk("evaluate", model_file, corpus, "--report", corpus, status=2)
    assert "would overwrite" in result.stderr
    assert corpus.read_bytes() == sample.read_bytes()
