import json
import random
from itertools import islice, product
from statistics import mean

import numpy as np
import pytest
from msgspec.structs import replace

from newsdesk.articles import files
from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.errors import TrainingError
from newsdesk.models.labels.hierarchy import from_paths
from newsdesk.models.weak import teacher, transformer_teacher, zero_shot
from newsdesk.models.weak.active_learning import Candidate, select_for_review
from newsdesk.models.weak.self_training import correct_sampling_bias

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def generate_articles(seed, **counts):
    """Each article has 6 of its class's 100 words, so a small labelled set misses most words."""
    rng = random.Random(seed)

    def generate_text(label):
        class_words = [f"{rng.randrange(100)}{label}" for _ in range(6)]
        return " ".join(class_words + [f"{rng.randrange(40)}any" for _ in range(6)])

    return [
        Article(f"{seed}-{label}-{n}", body=generate_text(label), labels=(label,))
        for label, count in counts.items()
        for n in range(count)
    ]


def compute_accuracy(model, articles):
    records = model.classify(articles)
    return mean(r["label"] in a.labels for r, a in zip(records, articles, strict=True))


ARCHIVE = generate_articles(0, a=300, b=100, c=50)
TEST_ARTICLES = generate_articles(1, a=120, b=40, c=20)


def test_imbalanced_archive_improves_accuracy_without_using_its_labels():
    labelled = generate_articles(2, a=8, b=8, c=8)
    model = train(labelled, unlabelled=[replace(a, labels=("a",)) for a in ARCHIVE])
    assert (
        compute_accuracy(model, TEST_ARTICLES)
        > 0.95
        > 0.8
        > compute_accuracy(train(labelled), TEST_ARTICLES)
    )
    assert (model.history.articles, model.history.pseudo_labelled) == (24, len(ARCHIVE))
    assert (model.calibrated, model.accuracy) == (False, None)
    assert not any(model.was_trained_on(ARCHIVE))


def test_calibration_uses_only_true_labels_and_counts_reviewed_stories_once():
    """A third of the labels are wrong. Calibrating on pseudo-labels would hide those errors."""
    reviewed = [
        replace(a, labels=("abc"[n % 3],)) if n % 2 else a for n, a in enumerate(ARCHIVE[::2])
    ]
    model = train(reviewed, unlabelled=ARCHIVE)
    assert model.history.pseudo_labelled == len(ARCHIVE) - len(reviewed)
    assert model.calibrated
    assert model.history.held_out == len(reviewed)
    assert 0.5 < model.accuracy < 0.85


@pytest.fixture
def taxonomy_file(tmp_path):
    a, b, c = (" ".join(f"{n}{label}" for n in range(30)) for label in "abc")
    rows = f"code,parent,keywords,retired\na,,{a},\nb,,,\nb1,b,{b},\nc,,{c},\nold,,{a},2020\nd,,1d,"
    (tmp_path / "sections.csv").write_text(rows)
    return tmp_path / "sections.csv"


def test_keywords_alone_train_a_model_and_descendants_describe_their_ancestor(taxonomy_file):
    model = train(taxonomy=taxonomy_file, unlabelled=ARCHIVE, depth=1)
    assert model.labels == ["a", "b", "c", "d"]
    assert compute_accuracy(model, TEST_ARTICLES) > 0.9
    assert mean(record["confidence"] for record in model.classify(TEST_ARTICLES)) < 0.9
    assert "such as d." in model.history.notes[-1]
    assert model.scheme.score_prediction(["b1"], ["b"]).correct


def test_one_labelled_article_does_not_suppress_the_other_classes(taxonomy_file):
    model = train(generate_articles(2, c=1), taxonomy=taxonomy_file, unlabelled=ARCHIVE)
    assert compute_accuracy(model, TEST_ARTICLES) > 0.8


def test_class_fractions_are_corrected_for_low_margin_sampling():
    """Class 0 is half of the archive, but none of its articles has a low margin."""
    truth = np.repeat([0, 1, 2], [200, 100, 100])
    priors = np.array([[0.98, 0.01, 0.01], [0.02, 0.9, 0.08], [0.02, 0.08, 0.9]])[truth]
    priors[(low_margin_rows := np.r_[200:220, 300:320])] = 0.02, 0.49, 0.49
    sample_fractions, every_tenth = np.array([0.02, 0.49, 0.49]), np.arange(0, 400, 10)
    fractions = correct_sampling_bias(
        sample_fractions, priors, low_margin_rows, truth[low_margin_rows]
    )
    assert fractions[0] > 0.35
    uncorrected = correct_sampling_bias(sample_fractions, priors, every_tenth, truth[every_tenth])
    assert uncorrected == pytest.approx(sample_fractions)


def test_unusable_weak_supervision_input_reports_the_cause(taxonomy_file):
    with pytest.raises(TrainingError, match="--taxonomy must list the classes"):
        train(unlabelled=ARCHIVE)
    with pytest.raises(TrainingError, match="needs at least 20 new articles, got 5"):
        train(taxonomy=taxonomy_file, unlabelled=ARCHIVE[:5])
    with pytest.raises(TrainingError, match="no word of the taxonomy"):
        train(taxonomy=taxonomy_file, unlabelled=generate_articles(0, x=30))


@pytest.mark.parametrize("labelled_count", [0, 4])
def test_multi_label_model_from_keywords_assigns_both_subjects(tmp_path, labelled_count):
    def generate_mixed(seed, count):
        pairs = zip(generate_articles(seed, a=count), generate_articles(seed, c=count), strict=True)
        return [replace(a, body=f"{a.body} {c.body}", labels=("a", "c")) for a, c in pairs]

    counts = dict.fromkeys("bdefghij", 60) | {"a": 15, "c": 15}
    rows = (f"{label},{' '.join(f'{n}{label}' for n in range(50))}" for label in counts)
    (tmp_path / "topics.csv").write_text("\n".join(["code,keywords", *rows]))
    archive = generate_articles(0, **counts) + generate_mixed(3, 30)
    options = {"taxonomy": tmp_path / "topics.csv", "multi_label": True}
    model = train(generate_mixed(5, labelled_count), unlabelled=archive, **options)
    for articles in generate_mixed(4, 30), generate_articles(1, b=30):
        pairs = zip(articles, model.classify(articles), strict=True)
        assert mean(set(record["labels"]) == set(a.labels) for a, record in pairs) > 0.6


def test_outdated_teacher_library_error_names_the_extra(monkeypatch, taxonomy_file):
    monkeypatch.setattr(transformer_teacher.metadata, "version", lambda name: "5.1.0")
    (taxonomy_file.parent / "config.json").write_text("{}")
    with pytest.raises(TrainingError, match=r"the extra \[teacher\]"):
        train(taxonomy=taxonomy_file, unlabelled=ARCHIVE, teacher=taxonomy_file.parent)


def test_teacher_label_probability_is_split_among_its_classes():
    hierarchy = from_paths({"sport/golf": 1, "sport/polo": 1, "war": 1})
    probabilities = np.array([[0.6, 0.2, 0.2]])
    mapped = zero_shot.map_classifier_probabilities(
        probabilities, ["Sport", "war", "other"], hierarchy
    )
    assert mapped[0] == pytest.approx([0.375, 0.375, 0.25], abs=1e-4)
    assert zero_shot.map_classifier_probabilities(probabilities, ["x", "y", "z"], hierarchy) is None


def test_review_selection_prefers_low_margins_and_distinct_classes_and_titles():
    candidates = [
        Candidate("Sure", "a", 0.9, "b", 0.05),
        Candidate("Bank buys a chip maker", "a", 0.5, "b", 0.5),
        Candidate("UPDATE: Bank buys a chip maker", "a", 0.5, "b", 0.5),
        Candidate("Phone firm cuts jobs", "b", 0.5, "a", 0.49),
        Candidate("Minister opens a stadium", "c", 0.5, "d", 0.485),
        Candidate("Few known words", "a", 0.1, "b", 0.01),
        Candidate("Seen before", "e", 0.5, "f", 0.5),
    ]
    assert select_for_review(candidates, 5, reviewed=["seen before"]) == [1, 4, 3, 5, 0]


@pytest.fixture
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(transformer_teacher, "user_cache_path", lambda name: tmp_path / "cache")


@pytest.mark.heavy
def test_encoder_labels_from_class_names_and_second_run_uses_the_cache(
    sample, tmp_path, isolated_cache, monkeypatch
):
    articles = list(files.read([sample]))
    (tmp_path / "names").write_text("\n".join({article.labels[0] for article in articles}))
    options = {"taxonomy": tmp_path / "names", "unlabelled": sample, "teacher": ENCODER, "depth": 1}
    model = train(**options)
    assert (
        compute_accuracy(model, [replace(a, labels=(a.labels[0].split("/")[0],)) for a in articles])
        > 0.8
    )
    monkeypatch.setattr(transformer_teacher.TransformerTeacher, "_infer", None)
    assert train(**options).history.class_sizes == model.history.class_sizes


@pytest.mark.heavy
def test_english_labels_and_a_portuguese_archive_give_a_portuguese_model(
    sample, shared, isolated_cache
):
    """The labels are arbitrary letters, so their meaning can only come from the articles."""
    english = {"sport": "x", "business": "y", "politics": "z"}
    portuguese = {"Esportes": "x", "Economia": "y", "Política": "z"}

    def iter_relabelled(path, letters):
        for article in files.read([path]):
            if letter := letters.get(article.labels[0].split("/")[0]):
                yield replace(article, labels=(letter,))

    archive = list(
        islice(iter_relabelled(shared / "data/atribuna/train.jsonl.gz", portuguese), 500)
    )
    model = train(iter_relabelled(sample, english), unlabelled=archive[:300], teacher=ENCODER)
    assert compute_accuracy(model, archive[300:]) > 0.75
    assert not model.calibrated


@pytest.mark.heavy
def test_classifier_teacher_supplies_the_classes(tmp_path, isolated_cache):
    words = ["wonderful", "superb", "delightful", "awful", "dreadful", "boring"]
    subjects = ["film", "play", "book", "show", "concert"]
    archive = [{"body": f"The {subject} was {word}"} for word, subject in product(words, subjects)]
    (tmp_path / "map.csv").write_text("from,to\nPOSITIVE,praise\n")
    model = train(unlabelled=archive, teacher=CLASSIFIER, label_map=tmp_path / "map.csv")
    records = model.classify(["a superb opera", "a dreadful opera"])
    assert [record["label"] for record in records] == ["praise", "NEGATIVE"]
    with pytest.raises(TrainingError, match="predicts none of the classes"):
        train(generate_articles(0, a=2, b=2), unlabelled=archive, teacher=CLASSIFIER)


@pytest.mark.heavy
def test_code_in_a_teacher_directory_is_not_executed(tmp_path, isolated_cache):
    (directory := tmp_path / "model").mkdir()
    (directory / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...")
    (directory / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Own"}])
    )
    (directory / "config.json").write_text("{}")
    with pytest.raises(TrainingError, match=r"cannot be used.*trust_remote_code"):
        teacher.load_teacher(str(directory)).compute_outputs(["text"])
    assert not (tmp_path / "ran").exists()
