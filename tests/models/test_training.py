"""Training: which articles are selected, merged, held out and reported."""

import random

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import chi2_contingency
from sklearn.metrics import mutual_info_score

from newsdesk import serving
from newsdesk.articles.errors import ArticleError
from newsdesk.articles.records import DELETED, Article
from newsdesk.models import TrainingSettings, load, train
from newsdesk.models.classifiers.fitting import top_down
from newsdesk.models.errors import TrainingError
from newsdesk.models.training import pipeline, term_selection
from newsdesk.models.training.corpus import PseudoLabels, build_corpus
from newsdesk.models.training.splits import build_folds, split_holdout


def make_article(article_id, label, **fields):
    return Article(
        str(article_id), **{"body": f"word{article_id} common", **fields}, labels=(label,)
    )


def test_label_spellings_merge_into_the_majority_spelling():
    labels = [
        "Sport/Golf",
        " sport / golf",
        "Sport/Golf",
        "SPORT/Tennis",
        "Família",
        "fami\u0301lia/",
    ]
    model = train([make_article(n, label) for n, label in enumerate(labels)])
    assert model.labels == ["Família", "Sport/Golf", "Sport/Tennis"]
    assert model.scheme.normalise_labels(["sport/TENNIS "]) == ("Sport/Tennis",)


def test_label_map_is_applied_and_stored_in_the_model(tmp_path):
    (tmp_path / "map.csv").write_text(
        "From;To\nesporte;sport\nSoccer;sport/football\nads;\na;b\nb;a\n"
    )
    labels = ["esporte/football", "soccer", "ads", "a", "b", "b"]
    articles = [make_article(n, label) for n, label in enumerate(labels)]
    train(articles, label_map=tmp_path / "map.csv").save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.label_fractions == {"a": 0.4, "b": 0.2, "sport/football": 0.4}
    assert [model.scheme.normalise_labels(a.labels) for a in articles[:4]] == [
        ("sport/football",)
    ] * 2 + [
        (),
        ("b",),
    ]


def test_last_record_of_an_id_replaces_earlier_ones():
    model = train([make_article(1, "old"), make_article(2, "other"), make_article(1, "new")])
    assert model.labels == ["new", "other"]


def test_notes_report_unlabelled_records_small_classes_and_conflicts():
    articles = [make_article(n, "ab"[n % 2]) for n in range(20)]
    articles += [make_article("twin", "tiny", body=articles[0].body), Article("bare", body="text")]
    notes = " ".join(train(articles).history.notes)
    assert "had no label: 1" in notes
    assert "tiny (1)" in notes
    assert "conflicting labels: 0 and twin" in notes


def make_dated_articles(count):
    return [make_article(n, "ab"[n % 2], date=f"{2000 + n // 5}-06-01") for n in range(count)]


def test_validation_holds_out_the_newest_dated_articles():
    corpus = build_corpus(make_dated_articles(100)[::-1], TrainingSettings())
    dates = np.array([a.date for a in corpus.articles])
    folds = build_folds(corpus)
    assert len(folds) == 2
    assert all(
        max(dates[train_rows]) < min(dates[held_out_rows]) for train_rows, held_out_rows in folds
    )
    assert max(dates[folds[0][1]]) == max(dates)


def test_updates_of_a_story_are_held_out_together():
    titles = [f"{lead}talks on deal number {n}" for n in range(20) for lead in ("", "UPDATE 2: ")]
    corpus = build_corpus(
        [make_article(n, "ab"[n // 20], title=t) for n, t in enumerate(titles)], TrainingSettings()
    )
    folds = build_folds(corpus)
    assert sorted(row for _, held_out_rows in folds for row in held_out_rows) == list(range(40))
    assert all(
        set(train_rows // 2).isdisjoint(held_out_rows // 2) for train_rows, held_out_rows in folds
    )


def generate_text(rng, word_count):
    return " ".join(f"w{rng.randrange(5000)}" for _ in range(word_count))


@pytest.mark.parametrize("with_dates", [False, True])
def test_revisions_of_a_story_stay_on_one_side_of_every_split(with_dates):
    rng, revisions = random.Random(0), []
    for story in range(50):
        title, body = generate_text(rng, 3), generate_text(rng, 60)
        for suffix, text in ("", body[:300]), (" (Reuters)", body), (" 2", f"{body} More soon."):
            date = f"{1900 + len(revisions) // 2}-06-01" if with_dates else None
            label = "ab"[story % 2]
            revisions.append(
                make_article(len(revisions), label, title=title + suffix, body=text, date=date)
            )
    corpus = build_corpus(revisions, TrainingSettings())
    train_rows, test_articles = split_holdout(corpus, 0.3)
    assert 40 <= len(test_articles) <= 50
    for fold_rows, held_out_rows in [
        *build_folds(corpus),
        (train_rows, np.array([int(a.id) for a in test_articles])),
    ]:
        assert set(fold_rows // 3).isdisjoint(held_out_rows // 3)
    assert train(revisions[1:75:3]).was_trained_on(revisions).tolist() == [True] * 75 + [False] * 75


def test_deleted_story_is_excluded_from_training():
    deleted = Article("1", status=DELETED, no_text="it was deleted")
    assert train([make_article(n, "abc"[n]) for n in range(3)] + [deleted]).labels == ["a", "c"]


@pytest.mark.parametrize(
    ("multi_label_count", "option", "multi_label"),
    [(1, None, False), (4, None, False), (10, None, True), (1, True, True), (10, False, False)],
)
def test_multi_label_mode_follows_the_corpus_unless_set(multi_label_count, option, multi_label):
    articles = [make_article(n, "ab"[n % 2]) for n in range(100)]
    articles += [
        Article(f"x{n}", body=f"both{n}", labels=("a", "b")) for n in range(multi_label_count)
    ]
    model = train(articles, multi_label=option)
    assert model.multi_label == ("labels" in model.classify(["common"])[0]) == multi_label
    assert f"several labels: {multi_label_count}." in " ".join(model.history.notes)


@pytest.mark.parametrize(("labelled", "calibrated"), [(10, False), (200, True)])
def test_pseudo_labels_are_used_for_training_but_not_calibration(labelled, calibrated):
    corpus = build_corpus(
        [make_article(n, "ab"[n % 2]) for n in range(labelled)], TrainingSettings()
    )
    row_counts = []

    def predict(rows):
        row_counts.append(len(rows))
        return csr_array([[1, 0], [0, 1], [0, 0]] * 20, dtype=np.float32)

    archive = [Article(body=f"{word} other{n}") for n in range(20) for word in ("p", "q", "r")]
    model = pipeline.train_model(
        corpus, TrainingSettings(), pseudo_labels=PseudoLabels(archive, predict)
    )
    assert [record["label"] for record in model.classify(["p", "q", "r"])] == ["a", "b", None]
    assert (model.calibrated, model.history.held_out) == (calibrated, labelled * calibrated)
    assert (model.history.articles, model.history.pseudo_labelled) == (labelled, 40)
    assert row_counts == [labelled] + [160] * 5 * calibrated


def test_many_classes_select_a_hierarchical_model_of_bounded_size(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_FLAT_CLASSES", 300)
    monkeypatch.setattr(top_down, "MAX_WEIGHT_ROWS", 5000)
    articles = [make_article(n, f"c{n // 3}", body=f"own{n // 3} word{n}") for n in range(1200)]
    model = train(articles)
    assert model.method == "hierarchical"
    assert len(model.classifier.keys) < 5100
    predicted = [record["label"] for record in model.classify([f"own{n}" for n in range(400)])]
    assert predicted == [f"c{n}" for n in range(400)]


def test_since_excludes_older_articles_and_rejects_ambiguous_dates():
    assert (
        len(
            build_corpus(
                make_dated_articles(100), TrainingSettings(since="1 January 2015")
            ).articles
        )
        == 25
    )
    with pytest.raises(TrainingError, match=r"needs the date of article '7'.*more than one date"):
        build_corpus(
            [make_article(7, "a", date="01/02/2024")], TrainingSettings(since="2024-01-15")
        )


def test_max_articles_samples_the_whole_archive_and_keeps_later_records():
    archive = [
        make_article(n, label)
        for labels in ("ab", "cd")
        for n in range(2000)
        for label in labels[n % 2]
    ]
    corpus = build_corpus(archive, TrainingSettings(max_articles=200))
    assert (len(corpus.articles), corpus.hierarchy.labels) == (200, ["c", "d"])
    assert np.mean([int(a.id) for a in corpus.articles]) == pytest.approx(1000, abs=150)


@pytest.mark.parametrize(
    ("articles", "message"),
    [
        ([], "at least two labels"),
        ([make_article(1, "a"), make_article(2, "A")], "with only"),
        ([Article(body="text")], "had no label"),
        ([make_article(1, "a", body="?"), make_article(2, "b", body="!")], "no words"),
    ],
)
def test_unusable_corpus_error_states_the_cause(articles, message):
    with pytest.raises(TrainingError, match=message):
        train(articles)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "tree"},
        {"k": 3},
        {"beam": 0},
        {"cost": float("nan")},
        {"sample": "naive"},
        {"stopwords": True},
        {"features": "verbs"},
    ],
    ids=str,
)
def test_invalid_setting_error_names_the_flag(options):
    with pytest.raises(ValueError, match=f"--{next(iter(options))}"):
        TrainingSettings(**options)


@pytest.mark.parametrize(
    "options", [{"stopwords": True}, {"normalise": "stem"}, {"normalise": "lemma"}]
)
def test_unknown_language_error_names_the_language(options):
    with pytest.raises(TrainingError, match="'xx'"):
        train(make_dated_articles(4), language="xx", **options)


def test_information_gain_and_chi_square_match_reference_implementations():
    rng = np.random.default_rng(0)
    present, classes = rng.random((200, 8)) < 0.4, rng.integers(3, size=200)
    members = np.eye(3, dtype=bool)[classes]
    targets = csr_array(members, dtype=np.float32)
    arguments = (
        term_selection.compute_class_frequencies(csr_array(present * np.float32(2)), targets),
        present.sum(0),
        targets,
    )
    gains = [mutual_info_score(term, classes) for term in present.T]
    assert term_selection.compute_information_gain(*arguments) == pytest.approx(gains)
    tables = [
        [np.histogram2d(term, membership, 2)[0] for membership in members.T * 1]
        for term in present.T * 1
    ]
    squares = [max(chi2_contingency(table, correction=False)[0] for table in row) for row in tables]
    assert term_selection.compute_chi_square(*arguments) == pytest.approx(squares)


def test_empty_row_gets_no_label_and_invalid_row_raises_with_its_index():
    model = train(make_dated_articles(4))
    records = model.classify(
        [{"id": "6", "body": "word1"}, "", {"id": "7", "title": " ", "body": None}]
    )
    assert [(r["id"], r["label"]) for r in records] == [("6", "b"), ("", None), ("7", None)]
    with pytest.raises(ArticleError, match="row 1"):
        model.classify(["word1", {"colour": "red"}])


def test_router_selects_by_declared_language_then_by_vocabulary(model_file, tmp_path):
    texts = "o time venceu a partida com um gol", "o governo perdeu a eleição com um voto"
    portuguese = train([make_article(n, str(n % 2), body=f"{texts[n % 2]} {n}") for n in range(10)])
    portuguese.save(tmp_path / "pt")
    router, english = serving.load(f"pt={tmp_path / 'pt'}", f"en={model_file}"), load(model_file)
    articles = [
        Article(body="the striker scored a goal in the final"),
        Article(body="o time perdeu a final com um gol"),
        Article(body="the striker scored", language="PT-br"),
        Article(body="um gol venceu a partida", language="und"),
    ]
    assert [r["model"] for r in router.predict(articles).records] == [english.id] + [
        portuguese.id
    ] * 3
    (record,) = router.predict([Article(body="the striker scored", language="de-AT")]).records
    assert record["label"] is None
    assert "de-AT" in record["reason"]


@pytest.mark.parametrize(
    ("trained", "declared", "labelled"),
    [("pt", "de", False), ("pt-BR", "PT_pt", True), ("pt", "por", True), (None, "de", True)],
)
def test_only_a_different_primary_language_gets_no_label(trained, declared, labelled):
    model = train(make_dated_articles(4), language=trained)
    (record,) = model.classify([Article(body="word1", language=declared)])
    assert bool(record["label"]) == labelled
