import dataclasses
import random

import numpy as np
import pytest
from msgspec.structs import replace

from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.errors import ModelError
from newsdesk.models.features.texts import Texts
from newsdesk.models.online import residual
from newsdesk.models.online.fitting import Example, ResidualFitter, encode_articles
from newsdesk.models.online.update import apply_update
from newsdesk.models.prediction import PredictionSettings
from tests.learner.harness import generate_stories


def fit_update(model, articles, new_labels=(), is_reviewed=False):
    pairs = zip(encode_articles(model, articles), articles, strict=True)
    examples = [Example(encoded, article.labels, is_fair=True) for encoded, article in pairs]
    fitter = ResidualFitter(model, new_labels)
    fitter.fit_examples(examples)
    return fitter.build_update(examples if is_reviewed else [])


def classify(model, update, articles, **settings):
    served = apply_update(model, update.encode()[0] if update else b"")
    return served.predict_texts(Texts(articles), PredictionSettings(**settings)).records.to_dicts()


def measure_accuracy(records, articles):
    pairs = zip(records, articles, strict=True)
    return np.mean([{*r.get("labels", [r["label"]])} == {*a.labels} for r, a in pairs])


def rename_label(articles, old, new):
    return [replace(a, labels=tuple(new if x == old else x for x in a.labels)) for a in articles]


@pytest.fixture(scope="module")
def padel(model, unseen):
    """An update from a stream in which tennis has become a new class, and later stories."""
    stories = rename_label(generate_stories(unseen, 800), "sport/tennis", "sport/padel")
    later = [story for story in stories[600:] if story.labels == ("sport/padel",)]
    return fit_update(model, stories[:600], ["sport/padel"]), later


def test_an_empty_update_is_the_model_itself(model):
    assert apply_update(model, b"") is model


def test_an_update_without_examples_keeps_labels_and_confidence(model, unseen):
    frozen, updated = model.classify(unseen), classify(model, fit_update(model, []), unseen)
    assert [r["label"] for r in updated] == [r["label"] for r in frozen]
    assert [r["confidence"] for r in updated] == pytest.approx(
        [r["confidence"] for r in frozen], abs=0.01
    )


def test_records_name_the_model_and_the_hash_of_the_update(model, unseen):
    updates = [fit_update(model, part) for part in (unseen[:9], unseen[:9], unseen[:8])]
    records = [classify(model, update, unseen[:1])[0] for update in updates]
    assert {record["model"] for record in records} == {model.id}
    assert records[0]["update"] == records[1]["update"] != records[2]["update"]


@pytest.mark.parametrize("options", [{}, {"method": "hierarchical"}, {"multi_label": True}])
def test_an_update_raises_accuracy_and_stays_calibrated(articles, unseen, options):
    model, stories = train(articles[:160], **options), generate_stories(unseen, 1500)
    records = classify(model, fit_update(model, stories[:1000]), later := stories[1000:])
    accuracy = measure_accuracy(records, later)
    assert accuracy > measure_accuracy(model.classify(later), later) + 0.05
    confidences = [record.get("labels_confidence", record["confidence"]) for record in records]
    assert np.mean(confidences) == pytest.approx(accuracy, abs=0.1)


def test_terms_share_rows_when_the_weights_would_exceed_their_limit(model, unseen, monkeypatch):
    monkeypatch.setattr(residual, "MAX_WEIGHTS", 1024 * 32)
    stories = generate_stories(unseen, 1000)
    update, later = fit_update(model, stories[:700]), stories[700:]
    assert len(update.row_indices) <= 1024 < len(model.featuriser.keys)
    accuracy = measure_accuracy(classify(model, update, later), later)
    assert accuracy > measure_accuracy(model.classify(later), later) + 0.05


def test_near_copies_get_the_reviewed_label_however_implausible(model, unseen):
    generator = random.Random(0)
    reviewed = [replace(a, labels=(generator.choice(model.labels),)) for a in unseen]
    copies = [
        replace(a, title=f"Update: {a.title}", body=" ".join(a.body.split()[:-3]) + " More soon.")
        for a in reviewed
    ]
    records = classify(model, fit_update(model, reviewed, is_reviewed=True), copies)
    assert measure_accuracy(records, copies) >= 0.95


def test_unrelated_stories_are_no_near_copies(model, unseen):
    examples = [
        Example(encoded, model.labels[:1]) for encoded in encode_articles(model, unseen[:80])
    ]
    records = classify(model, ResidualFitter(model).build_update(examples), unseen[80:])
    assert [r["label"] for r in records] == [r["label"] for r in model.classify(unseen[80:])]


def test_a_new_class_is_predicted_and_explained(model, padel):
    update, later = padel
    records = classify(model, update, later, explain=True)
    assert measure_accuracy(records, later) > 0.6
    for record, story in zip(records, later, strict=True):
        assert record["evidence"]
        assert all(item["word"] in f"{story.title} {story.body}" for item in record["evidence"])


def test_min_confidence_falls_back_to_the_parent_of_a_new_class(model, padel):
    update, later = padel
    top = max(
        classify(model, update, later),
        key=lambda r: (r["label"] == "sport/padel", -r["confidence"]),
    )
    records = classify(model, update, later, min_confidence=top["confidence"] + 0.001)
    assert ("sport", "sport/padel") in [
        (r["label"], r["alternatives"][0]["label"]) for r in records
    ]


def test_updates_with_the_same_classes_share_their_scheme(model, padel):
    content = padel[0].encode()[0]
    assert apply_update(model, content).scheme is apply_update(model, content).scheme


def test_a_text_without_known_words_gets_no_label(model, padel):
    assert classify(model, padel[0], [Article(title="qqq zzzz")])[0]["label"] is None


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("model", lambda _: "000000000000"),
        ("version", lambda version: version + 1),
        ("row_indices", lambda indices: indices + np.uint32(1 << 20)),
        ("new_labels", lambda _: ["sport/tennis"]),
        ("weights", lambda weights: weights[:, 1:]),
        ("intercepts", lambda intercepts: intercepts * np.nan),
        ("classes", lambda _: np.array([99], np.uint32)),
    ],
)
def test_an_invalid_update_is_refused_with_its_field(model, padel, field, change):
    update = dataclasses.replace(padel[0])
    setattr(update, field, change(getattr(update, field)))
    with pytest.raises(ModelError, match=rf"Update\.{field} must"):
        apply_update(model, update.encode()[0])


def test_a_damaged_update_is_refused(model, padel):
    content = bytearray(padel[0].encode()[0])
    content[-1] ^= 1
    with pytest.raises(ModelError, match="damaged"):
        apply_update(model, bytes(content))
