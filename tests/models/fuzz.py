"""Seeded fuzzing of the featuriser and the model loader.

Usage: fuzz.py CORPUS OUTPUT_DIRECTORY [ROUNDS]
"""

import random
import sys
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.numpy

from newsdesk.articles import files
from newsdesk.articles.records import Article
from newsdesk.models import load, train
from newsdesk.models.errors import ModelError
from newsdesk.models.native.hash_table import find_keys
from newsdesk.models.settings import FEATURES
from newsdesk.models.storage import model_file

PIECES = [
    *"aZ9 \n\0é\u0301\xad\ufeffßİﬃ\ufdfa日本ガ\u3099ไ\u0e31한\u1161",
    *"😀\ud800\udfff\U0010ffff\U000323af",
    *("striker ", "The ", "election", "x" * 300, "a " * 300),
]
INVALID_VALUES = [0, -1, 1, 2**31, 2**63, 2**70, 1e308, -1e308, "", "x", None, [], {}, [[]], True]
rng = random.Random(0)


def generate_text():
    any_character = chr(rng.randrange(0x110000))
    return "".join(rng.choices([*PIECES, any_character], k=rng.choice([0, 1, 2, 5, 40])))


def check_predictions(model):
    batch = [
        Article("id", generate_text(), generate_text(), (generate_text(),))
        for _ in range(rng.randrange(4))
    ]
    batch.append(Article(body="The striker scored in the election"))
    records = model.classify(batch, explain=True, min_confidence=rng.choice([0, 0.9]))
    assert len(records) == len(batch)
    assert all(0 <= record["confidence"] <= 1 for record in records)


def corrupt_array(array):
    if not array.size or rng.random() < 0.3:
        return rng.choice([array[1:], array[:0], array.ravel(), array.astype(np.int8), array.T])
    corrupted = array.copy()
    value = np.array(rng.choice([0, -1, 1, 7, 2**20, 2**62])).astype(array.dtype)
    corrupted.flat[rng.choice([0, -1, rng.randrange(array.size)])] = value
    return corrupted


def corrupt_field(fields):
    key = rng.choice(list(fields) if isinstance(fields, dict) else range(len(fields)))
    if fields[key] and isinstance(fields[key], dict | list) and rng.random() < 0.9:
        corrupt_field(fields[key])
    else:
        fields[key] = rng.choice(INVALID_VALUES)


def encode_corrupted(model):
    """Return a file with one corrupt value and a valid checksum, so that validation is reached."""
    description, arrays = model_file._serialise(model)
    fields = msgspec.json.decode(description)
    if rng.random() < 0.5:
        corrupt_field(fields)
    else:
        name = rng.choice(sorted(arrays))
        arrays[name] = np.ascontiguousarray(corrupt_array(arrays[name]))
    checksum = model_file._hash_content(msgspec.json.encode(fields), arrays)
    description_bytes = msgspec.json.encode(
        {"version": 2, "id": "", "checksum": checksum, "model": fields}
    )
    return safetensors.numpy.save(arrays | {"newsdesk": np.frombuffer(description_bytes, np.uint8)})


def main(corpus, output_directory, rounds="400"):
    with pytest.raises(IndexError, match="out of bounds"):  # Confirms that bounds checks are on.
        find_keys(np.zeros(0, np.uint64), 0, np.ones(1, np.uint64))
    articles = list(islice(files.read([corpus]), 120))
    random_articles = [
        Article(title=generate_text(), body=generate_text(), labels=("x", "y")[: 1 + n % 2])
        for n in range(20)
    ]
    models = [
        train(articles + random_articles, features=",".join(FEATURES)),
        train(articles[:40], method="knn", language="en", stopwords=True, normalise="stem"),
        train(articles[:40], beam=2),
        train(articles[:40], kernel="rbf"),
    ]
    names = Path(output_directory, "names.csv")
    names.write_text("name,id,parent\nstriker,1,\nThe striker,2,1\nstriker,3,\n日本,4,1\nZ+,5,\n")
    models += train(names=names), train(list(files.read([corpus])) + random_articles, names=names)
    assert models[-1].reranker
    path, rejected_count = Path(output_directory, "corrupted"), 0
    for model in models * int(rounds):
        check_predictions(model)
        path.write_bytes(encode_corrupted(model))
        try:
            check_predictions(load(path))
        except ModelError:
            rejected_count += 1
    assert 0 < rejected_count < len(models) * int(rounds)


if __name__ == "__main__":
    main(*sys.argv[1:])
