"""Checks that every classifier must pass, and comparisons with scikit-learn."""

import pickle
import random

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from newsdesk.articles import files
from newsdesk.articles.records import Article
from newsdesk.models import TrainingSettings, load, train
from newsdesk.models.classifiers.centroid import Centroid
from newsdesk.models.classifiers.examples import Fold, convert_to_vectors
from newsdesk.models.classifiers.fitting.solver import solve_rbf
from newsdesk.models.classifiers.knn import Knn
from newsdesk.models.classifiers.svm import Svm
from newsdesk.models.training.corpus import build_corpus
from newsdesk.models.training.dataset import count_terms

STEMMING_OPTIONS = {"language": "en", "stopwords": True, "normalise": "stem", "features": "words"}
# Training options, each with the minimum accuracy that it must reach on the sample.
MIN_ACCURACY_AND_OPTIONS = {
    "default": (0.93, {}),
    "centroid": (0.88, {"method": "centroid"}),
    "knn": (0.87, {"method": "knn"}),
    "beam 1": (0.87, {"beam": 1}),
    "hierarchical": (0.87, {"method": "hierarchical"}),
    "rbf": (0.87, {"kernel": "rbf"}),
    "sampled": (0.86, {"sample": "refined:150"}),
    "stems": (0.96, STEMMING_OPTIONS),
    "ig": (0.92, {"select": "ig", "max_terms": 2000, "weighting": "relative-tf-idf"}),
    "chi-square": (0.94, {"select": "chi2", "max_terms": 2000, "weighting": "tf-icf"}),
}
TRAINING_OPTIONS = {name: options for name, (_, options) in MIN_ACCURACY_AND_OPTIONS.items()}
parametrize_options = pytest.mark.parametrize(
    "options", TRAINING_OPTIONS.values(), ids=TRAINING_OPTIONS
)


@pytest.fixture(scope="module")
def articles(sample):
    return list(files.read([sample]))


@pytest.fixture(scope="module")
def unseen(articles):
    return articles[240:]


@pytest.fixture(scope="module", params=TRAINING_OPTIONS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, articles):
    return train(articles[:240], **TRAINING_OPTIONS[name])


def test_unseen_articles_get_accurate_labels_with_calibrated_confidence(name, model, unseen):
    records = model.classify(unseen)
    accuracy = np.mean([r["label"] == a.labels[0] for r, a in zip(records, unseen, strict=True)])
    assert accuracy >= MIN_ACCURACY_AND_OPTIONS[name][0]
    assert np.mean([record["confidence"] for record in records]) == pytest.approx(accuracy, abs=0.1)
    for record in records:
        confidences = [record["confidence"], *(a["confidence"] for a in record["alternatives"])]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) <= 1.001


def test_record_is_independent_of_batch_and_true_label(model, unseen):
    unseen = [replace(a, body=a.body[: 9 * n]) for n, a in enumerate(unseen)]
    single_records = [model.classify([replace(article, labels=("x",))])[0] for article in unseen]
    assert single_records == model.classify(unseen * 5)[-len(unseen) :]
    assert model.classify([]) == []


def test_saved_or_pickled_model_returns_identical_records(model, unseen, tmp_path):
    model.save(tmp_path / "model")
    texts = [*unseen, *(article.title for article in unseen)]
    for copy in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.classify(texts, explain=True) == model.classify(texts, explain=True)


def test_text_without_known_words_gets_no_label(model):
    for record in model.classify(
        ["qqqq zzzz", "?!", Article(title="striker", no_text="a picture")]
    ):
        assert (record["label"], record["confidence"], record["alternatives"]) == (None, 0, [])
        assert record["reason"]


def test_out_of_domain_text_gets_low_confidence(name, model):
    foreign = (
        "Der Stürmer erzielte in der zweiten Halbzeit zwei Tore, und die Mannschaft gewann das "
        "Derby vor ausverkauftem Haus. Nach dem Spiel lobte der Trainer seine junge Abwehr, die "
        "bis zur letzten Minute kaum eine Chance zuließ und nun auf den Aufstieg hoffen darf."
    )
    texts = [foreign, "of the and", "A a " * 2000]
    # With max_terms, a normal headline often has only one known word.
    if "max_terms" not in TRAINING_OPTIONS[name]:
        texts.append("striker")
    confidence = [record["confidence"] for record in model.classify(texts)]
    assert max(confidence) < 0.5, confidence


def test_evidence_lists_top_words_or_nearest_articles(model, articles):
    text = "Yesterday the striker and the goalkeeper met"
    (record,) = model.classify([text], explain=True)
    assert record["label"] == "sport/football"
    best = record["evidence"][0]
    if model.method == "knn":
        assert next(a for a in articles if a.id == best["article"]).labels == (best["label"],)
    else:
        assert best["word"] in ("striker", "goalkeeper")


@parametrize_options
def test_model_id_is_deterministic(options, articles):
    first, second, other = (train(articles[:n], **options).id for n in (60, 60, 61))
    assert first == second != other


@parametrize_options
def test_training_succeeds_with_two_articles(options):
    corpus = [{"body": "goal striker pitch", "label": "a"}, {"body": "vote ballot", "label": "b"}]
    if options.get("weighting") == "relative-tf-idf":  # log(N / (1 + df)) is zero for two.
        corpus.append({"body": "rain", "label": "c"})
    assert [r["label"] for r in train(corpus, **options).classify(["ballot", "goal"])] == ["b", "a"]


@parametrize_options
def test_multiple_labels_per_article_train_a_multilabel_model(options, articles):
    sample = random.Random(0).sample

    def join_articles(pool, count):
        groups = [sample(pool, 1 + n % 2) for n in range(count)]
        return [
            Article(body=" ".join(a.body for a in g), labels=tuple({a.labels[0]: 0 for a in g}))
            for g in groups
        ]

    model, test_articles = (
        train(join_articles(articles[:240], 300), **options),
        join_articles(articles[240:], 100),
    )
    records = model.classify(test_articles)
    assert model.multi_label
    assert all(record["labels"][0] == record["label"] for record in records)
    assert any(len(record["labels"]) > 1 for record in records)
    pairs = [(set(r["labels"]), set(a.labels)) for r, a in zip(records, test_articles, strict=True)]
    overlap = sum(2 * len(predicted & expected) for predicted, expected in pairs)
    micro_f1 = overlap / sum(len(predicted) + len(expected) for predicted, expected in pairs)
    assert micro_f1 > 0.55


@pytest.fixture(scope="module")
def fold(articles):
    counts = count_terms(build_corpus(articles, TrainingSettings()), TrainingSettings(), ["words"])
    vocabulary = counts.fit_vocabulary(np.arange(240), counts.corpus.targets[:240])
    return Fold(
        vocabulary.build_examples(),
        vocabulary.build_vectors(-1, np.arange(240, 320)),
        np.zeros(80, int),
    )


def test_solver_matches_linear_svc(fold):
    examples = fold.examples
    reference = LinearSVC(class_weight="balanced", tol=1e-8)
    reference.fit(examples.vectors, examples.targets.indices)
    scores = Svm.fit(examples, TrainingSettings()).score_matrix(fold.held_out, fold.length_buckets)
    assert scores == pytest.approx(reference.decision_function(fold.held_out), abs=0.02)


def test_rbf_solver_matches_linear_svc_in_kernel_feature_space(fold):
    vectors, targets = fold.examples.vectors, fold.examples.targets
    gram = rbf_kernel(vectors, gamma=0.7) - np.exp(-1.4)
    embedding = np.linalg.cholesky(gram)
    reference = LinearSVC(class_weight="balanced", C=2, tol=1e-8).fit(embedding, targets.indices)
    weights = solve_rbf(vectors, targets, cost=2, gamma=0.7)
    assert gram @ weights[:-1] + weights[-1] == pytest.approx(
        reference.decision_function(embedding), abs=0.03
    )


def test_centroid_scores_are_cosines_with_class_means(fold):
    means = normalize(fold.examples.targets.T.toarray() @ fold.examples.vectors)
    scores = Centroid.fit(fold.examples, TrainingSettings()).score_matrix(
        fold.held_out, fold.length_buckets
    )
    assert scores == pytest.approx(fold.held_out @ means.T, abs=1e-4)


@pytest.mark.parametrize("count", [1, 3, 80])
def test_neighbours_match_scikit_learn(fold, count):
    index = NearestNeighbors(n_neighbors=7, metric="cosine").fit(fold.examples.vectors)
    distances, expected = index.kneighbors(fold.held_out[:count])
    knn = Knn.fit(fold.examples, TrainingSettings(method="knn", k=7))
    nearest, cosines = knn.find_neighbours(convert_to_vectors(fold.held_out[:count]))
    assert nearest.tolist() == expected.tolist()
    assert cosines == pytest.approx(1 - distances, abs=1e-5)


@pytest.mark.parametrize("first", [0x4E00, 0x3041, 0x0E01], ids=["Chinese", "Japanese", "Thai"])
def test_accuracy_on_unspaced_scripts_reaches_scikit_learn_character_ngrams(first):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    rng = random.Random(1)
    letters = [chr(first + n) for n in range(400 if first == 0x4E00 else 45)]
    words = ["".join(rng.choices(letters, k=rng.randint(2, 4))) for _ in range(1200)]
    labels = [n % 4 for n in range(900)]
    texts = [
        "".join(
            rng.choice(words[:80][label::4] if rng.random() < 0.1 else words) for _ in range(30)
        )
        for label in labels
    ]
    model = train({"body": t, "label": str(n)} for t, n in zip(texts[:500], labels, strict=False))
    reference = make_pipeline(TfidfVectorizer(analyzer="char", ngram_range=(1, 3)), LinearSVC())
    reference_accuracy = reference.fit(texts[:500], labels[:500]).score(texts[500:], labels[500:])
    predicted = [int(record["label"]) for record in model.classify(texts[500:])]
    assert np.mean(np.equal(predicted, labels[500:])) >= reference_accuracy > 0.5
