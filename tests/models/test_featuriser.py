"""Compares the featuriser with a pure Python reference implementation and with scikit-learn."""

import math
import unicodedata
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer

from newsdesk.articles import files
from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.features.texts import Texts
from newsdesk.models.features.tokeniser import split_words
from newsdesk.models.features.unicode import fold_text

WORDS = st.text("abAB1éÉe\u0301ßsİıжЖςΣक्षبَ", min_size=1, max_size=3)
TEXTS = st.lists(WORDS | st.sampled_from(" ,-\n_😀\0"), max_size=30).map(" ".join)
RUN_LENGTHS = st.integers(0, 4) | st.integers(0, 140) | st.integers(0, 1200)


def split_reference_words(text):
    runs = groupby(text, lambda character: unicodedata.category(character)[0] in "LMN")
    return [fold_text("".join(run)) for is_word, run in runs if is_word]


def compute_reference_vectors(texts, corpus, weight):
    frequencies = Counter(word for text in corpus for word in set(split_reference_words(text)))
    for text in texts:
        counts = Counter(word for word in split_reference_words(text) if word in frequencies)
        vector = {w: weight(f, frequencies[w], len(corpus)) for w, f in counts.items()}
        length = math.hypot(*vector.values()) or 1
        yield [value / length for value in vector.values()]


def build_matrix(model, texts):
    rows, terms, values = model.featuriser.transform(
        Texts([Article(body=t) for t in texts])
    ).vectors
    return csr_array((values, terms, rows), (len(texts), len(model.featuriser.keys)))


def train_model(texts, **options):
    articles = [Article(str(n), body=text, labels=("ab"[n % 2],)) for n, text in enumerate(texts)]
    return train(
        articles, **{"features": "words", "method": "centroid", "validate": False} | options
    )


@pytest.mark.parametrize(
    ("weighting", "weight"),
    [
        ("log-tf-idf", lambda f, df, n: (1 + math.log(f)) * math.log(n / df)),
        ("relative-tf-idf", lambda f, df, n: f * max(math.log(n / (1 + df)), 0)),
    ],
)
@given(st.lists(TEXTS, min_size=2, max_size=8), st.lists(TEXTS, max_size=4))
def test_vectors_match_reference_implementation(weighting, weight, corpus, others):
    assume(any(map(split_reference_words, corpus)))
    texts = corpus + others
    actual = build_matrix(train_model(corpus, weighting=weighting), texts)
    rows = np.split(actual.data, actual.indptr[1:-1])
    for row, expected in zip(rows, compute_reference_vectors(texts, corpus, weight), strict=True):
        assert row == pytest.approx(expected, abs=1e-5)


def test_cosines_match_scikit_learn(sample):
    texts = [article.body for article in files.read([sample])]
    vectorizer = TfidfVectorizer(
        sublinear_tf=True, smooth_idf=False, analyzer=split_reference_words
    )
    vectorizer.fit(texts).idf_ -= 1
    actual, expected = build_matrix(train_model(texts), texts), vectorizer.transform(texts)
    assert (actual @ actual.T).toarray() == pytest.approx(
        (expected @ expected.T).toarray(), abs=1e-5
    )


def test_cosines_match_worked_example_in_paper():
    counts = [(2, 3, 2), (3, 5, 3), (2, 1, 3)]
    d1, d2, d3 = ("x " * x + "y " * y + "z " * z for x, y, z in counts)
    # The example has raw frequencies and one idf for all terms.
    model = train_model(["x", "y", "z"], weighting="relative-tf-idf")
    cosines = (build_matrix(model, [d1, d2, d3]) @ build_matrix(model, [d1, d2, d3]).T).toarray()
    actual = cosines[0, 1], cosines[1, 2], cosines[0, 2]
    assert actual == pytest.approx((0.998, 0.815, 0.842), abs=1e-3)


def test_icf_is_zero_for_word_in_every_class():
    model = train_model(["both one", "both two", "one", "other"], weighting="tf-icf")
    assert build_matrix(model, ["both one"]).data == pytest.approx([0, 1])


def test_log_weight_is_correct_beyond_lookup_table():
    repeated_weight, single_weight = build_matrix(train_model(["x", "y"]), ["x " * 1000 + "y"]).data
    assert repeated_weight / single_weight == pytest.approx(1 + math.log(1000), rel=1e-5)


def hash_text(text):
    return split_words([text]).hashes.tolist()


@pytest.mark.parametrize(
    "spellings",
    [
        ("Straße", "STRASSE", "STRAẞE"),
        ("İstanbul", "istanbul", "I\u0307STANBUL"),
        ("IŞIK", "ışık"),
        ("ΟΔΟΣ", "οδος"),
        ("ﬁnal", "fi\xadnal", "ｆｉｎａｌ"),
        ("كتاب", "كتـــاب"),
    ],
)
def test_equivalent_spellings_have_equal_hashes(spellings):
    assert len({tuple(hash_text(spelling)) for spelling in spellings}) == 1
    assert len(hash_text(spellings[0])) == 1


@pytest.mark.parametrize("word", ["हिन्दी", "தமிழ்", "مُحَمَّد", "שָׁלוֹם", "می\u200cخواهم"])
def test_combining_marks_do_not_split_words(word):
    assert len(hash_text(word)) == 1


def test_accents_and_vowel_signs_change_hash():
    assert len(set(hash_text("avó avô avo कल काल किल"))) == 6


@pytest.mark.parametrize(
    "text",
    [
        "Ação da Previdência é útil",
        "Tiếng Việt nghiêng",
        "대한민국의 경제가",
        "ガスで パンだ",
    ],
)
def test_composed_and_decomposed_text_have_equal_vectors(text):
    model = train_model([text, text[:4], "other"], features="prefixes,cased,lead,pairs")
    composed, decomposed = build_matrix(model, [text, unicodedata.normalize("NFD", text)]).toarray()
    assert composed.any()
    assert composed == pytest.approx(decomposed)


@given(st.text(max_size=40))
def test_unspaced_text_does_not_affect_other_texts_in_batch(text):
    batch = split_words([text, "日本"])
    assert batch.hashes[: batch.word_offsets[1]].tolist() == hash_text(text)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "É", "a ", " ", "\xad", "\0"]), RUN_LENGTHS), max_size=8
    )
)
def test_fast_path_matches_slow_path_for_any_word_length_and_offset(runs):
    text = "".join(piece * count for piece, count in runs)
    fast, slow = split_words(["x", text, text]), split_words(["x", text, text, "日"])
    assert fast.word_offsets.tolist() == slow.word_offsets[:-1].tolist()
    assert fast.hashes.tolist() == slow.hashes[:-1].tolist()
    assert fast.spans.tolist() == slow.spans[:-1].tolist()


def test_unspaced_scripts_are_split_into_character_ngrams():
    words = split_words(["東京都 iPhoneを ไทย"])
    actual = [words.text[start:end] for start, end in words.spans]
    assert actual == [
        "東",
        "東京",
        "京",
        "京都",
        "都",
        "iPhone",
        "を",
        "ไ",
        "ไท",
        "ไทย",
        "ท",
        "ทย",
        "ย",
    ]


@pytest.mark.parametrize("seen", ["abala", "abalada", "abalou-se"])
@pytest.mark.parametrize("normalise", ["lemma", "stem"])
def test_unseen_inflections_map_to_the_trained_term(seen, normalise):
    model = train_model([seen, "futebol"], language="pt-BR", stopwords=True, normalise=normalise)
    actual = build_matrix(model, ["Abala", "abalada", "abalou-se"]).toarray()
    assert actual.tolist() == [build_matrix(model, [seen]).toarray()[0].tolist()] * 3
    assert actual.sum() == pytest.approx(3)


def test_vocabulary_size_is_recorded_after_each_step(tmp_path):
    (tmp_path / "stop.txt").write_text("\ufeffREUTERS\r\n\r\n")
    model = train_model(
        ["the cats reuters", "a cat and dogs"],
        language="en",
        stopwords=True,
        stopword_file=tmp_path / "stop.txt",
        normalise="stem",
        max_terms=1,
    )
    expected = {"words": 7, "without stopwords": 3, "stems": 2, "selected": 1}
    assert model.history.vocabulary_sizes == expected
