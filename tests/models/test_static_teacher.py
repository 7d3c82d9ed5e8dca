"""Training with static embeddings. The teacher is a small Model2Vec model built here."""

import random

import numpy as np
import pytest
from model2vec import StaticModel
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

from newsdesk.articles.records import Article
from newsdesk.models import load, train
from newsdesk.models.errors import TrainingError
from newsdesk.models.training import word_embeddings

CLASSES = "sport", "money", "trial"
_RNG = random.Random(0)
WORDS = {label: ["".join(_RNG.choices("abcdefghij", k=7)) for _ in range(60)] for label in CLASSES}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """A class's name and words have similar embeddings."""
    rng, tokens, vectors = np.random.default_rng(0), ["[UNK]"], [np.zeros(16)]
    for label, words in WORDS.items():
        tokens += [label, *words]
        vectors += list(rng.normal(size=16) + 0.3 * rng.normal(size=(len(words) + 1, 16)))
    tokenizer = Tokenizer(WordLevel({token: i for i, token in enumerate(tokens)}, "[UNK]"))
    tokenizer.pre_tokenizer = Whitespace()
    directory = tmp_path_factory.mktemp("teacher")
    model = StaticModel(np.array(vectors, np.float32), tokenizer, {"model_type": "model2vec"})
    model.save_pretrained(directory)
    return directory


def generate_articles(count, word_range):
    rng = random.Random(count)
    return [
        Article(
            f"{label}{n}", body=" ".join(rng.sample(WORDS[label][word_range], 5)), labels=(label,)
        )
        for n in range(count)
        for label in CLASSES
    ]


ARCHIVE, UNSEEN = generate_articles(20, slice(30)), generate_articles(10, slice(30, None))


def predict_labels(model):
    return [record["label"] for record in model.classify(UNSEEN)]


@pytest.mark.parametrize(
    "options",
    [{}, {"validate": False}, {"multi_label": True}, {"language": "en", "normalise": "stem"}],
    ids=str,
)
def test_saved_model_labels_words_that_the_archive_lacks(teacher, tmp_path, options):
    train(ARCHIVE, teacher=teacher, **options).save(tmp_path / "model")
    assert predict_labels(load(tmp_path / "model")) == [*CLASSES] * 10
    assert set(predict_labels(train(ARCHIVE, **options))) == {None}


def test_class_names_alone_label_an_archive(teacher, tmp_path):
    (tmp_path / "names").write_text("\n".join(CLASSES))
    model = train(taxonomy=tmp_path / "names", unlabelled=ARCHIVE, teacher=teacher)
    assert predict_labels(model) == [*CLASSES] * 10


def test_max_terms_bounds_the_added_words(teacher):
    assert (
        len(train(ARCHIVE, teacher=teacher, features="words", max_terms=100).featuriser.keys) == 100
    )


def test_method_that_cannot_use_the_teacher_reports_it(teacher):
    notes = train(ARCHIVE, teacher=teacher, method="knn").history.notes
    assert any("teacher was not used" in note for note in notes)


def test_incomplete_teacher_directory_error_names_it(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')
    with pytest.raises(TrainingError, match=f"--teacher {tmp_path} cannot be used"):
        train(ARCHIVE, teacher=tmp_path)


def test_common_words_are_those_in_the_script_of_the_archive(monkeypatch):
    monkeypatch.setattr(word_embeddings, "MAX_COMMON_WORDS", 300)
    rng = random.Random(0)
    words = ["".join(rng.choices(letters, k=8)) for letters in ["abcd", "абвг"] * 400]
    embeddings = np.random.default_rng(0).normal(size=(len(words), 4))
    candidates = word_embeddings.WordList(words, embeddings)
    selected = word_embeddings.select_common_words(candidates, words[1::8])
    assert not any(word.isascii() for word in selected)
