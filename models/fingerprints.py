"""Text hashes that are stable across machines and releases.

A sketch is an article's MinHash signature (Broder, 1997) over the word bigrams at its start, with
one byte per hash function. The fraction of equal bytes in two sketches estimates the Jaccard
similarity of their bigrams. Model files store sketches, so a change to the algorithm needs a new
format version.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from ..articles.records import Article
from .features.texts import iter_chunks
from .features.tokeniser import split_words
from .features.unicode import mix_bits
from .native.jit import Array, jit

SKETCH_BYTES = 32
_SKETCH_CHARACTERS = 1200
"""Only this prefix of the body is sketched: revisions of a story differ most at their ends."""
_MIN_DISTINCT_PAIRS = 6
"""A text with fewer distinct bigrams matches only its exact copies."""
_MIN_EQUAL_BYTES = 18


def hash_text(text: str) -> int:
    return int.from_bytes(_compute_sha256(text)[:8])


def compute_fingerprint(article: Article) -> int:
    return hash_text(_join_text(article))


def compute_sketches(articles: Sequence[Article]) -> Array:
    batches = [np.empty((0, SKETCH_BYTES), np.uint8)]
    for chunk in iter_chunks(articles):
        words = split_words(
            [f"{article.title}\n{article.body[:_SKETCH_CHARACTERS]}" for article in chunk]
        )
        signatures, has_enough_pairs = _compute_min_hashes(words.hashes, words.word_offsets)
        for row in np.flatnonzero(~has_enough_pairs).tolist():
            signatures[row] = np.frombuffer(_compute_sha256(_join_text(chunk[row])), np.uint8)
        batches.append(signatures)
    return np.concatenate(batches)


class NearDuplicateIndex:
    """Finds similar sketches as neighbours in sorted order, with one order per byte rotation."""

    def __init__(self, known: Array) -> None:
        self._known = known
        self._orders = [
            (np.sort(keys), np.argsort(keys, kind="stable")) for keys in _iter_sort_keys(known)
        ]

    def find_pairs(self) -> Array:
        """Return near-duplicate indices, shape (2, pairs): enough to link a story's revisions."""
        neighbours = (np.stack([order[:-1], order[1:]]) for _, order in self._orders)
        return np.hstack([pair[:, _is_similar(*self._known[pair])] for pair in neighbours])

    def contains(self, queries: Array) -> Array:
        """Return, for each sketch in `queries`, whether the index holds a near-duplicate."""
        has_match = np.zeros(len(queries), bool)
        for keys, (known_keys, order) in zip(_iter_sort_keys(queries), self._orders, strict=True):
            indices = np.searchsorted(known_keys, keys)
            for candidates in (indices - 1, indices) if len(order) else ():
                has_match |= _is_similar(queries, self._known[order.take(candidates, mode="clip")])
        return has_match


def _iter_sort_keys(signatures: Array) -> Iterator[Array]:
    for start in range(0, SKETCH_BYTES, 2):
        columns = np.arange(start, start + 8) % SKETCH_BYTES
        yield np.ascontiguousarray(signatures[:, columns]).view(">u8")[:, 0].astype(np.uint64)


def _is_similar(left: Array, right: Array) -> Array:
    return (left == right).sum(axis=1) >= _MIN_EQUAL_BYTES


def _join_text(article: Article) -> str:
    return f"{article.title}\n{article.body}"


def _compute_sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


@jit
def _compute_min_hashes(hashes: Array, word_offsets: Array) -> tuple[Array, Array]:
    """Return each text's signature, and whether it has `_MIN_DISTINCT_PAIRS` distinct bigrams."""
    signatures = np.empty((len(word_offsets) - 1, SKETCH_BYTES), np.uint8)
    has_enough_pairs = np.empty(len(signatures), np.bool_)
    minimums = np.empty(SKETCH_BYTES, np.uint64)
    for text in range(len(signatures)):
        minimums[:], seen_bits, distinct_count = ~np.uint64(0), np.uint64(0), 0
        for word in range(word_offsets[text], word_offsets[text + 1] - 1):
            pair = mix_bits(mix_bits(hashes[word]) + hashes[word + 1])
            bit = np.uint64(1) << (pair >> np.uint64(58))
            seen_bits, distinct_count = seen_bits | bit, distinct_count + (seen_bits & bit == 0)
            for function in range(SKETCH_BYTES):
                minimums[function] = min(minimums[function], mix_bits(pair + np.uint64(function)))
        for function in range(SKETCH_BYTES):
            signatures[text, function] = mix_bits(minimums[function]) >> np.uint64(56)
        has_enough_pairs[text] = distinct_count >= _MIN_DISTINCT_PAIRS
    return signatures, has_enough_pairs
