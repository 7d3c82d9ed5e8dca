import dataclasses
import json
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy

from newsdesk.models import load, out_of_domain
from newsdesk.models.classifiers import hierarchical
from newsdesk.models.classifiers.linear import Linear
from newsdesk.models.errors import ModelError
from newsdesk.models.native.jit import Array
from newsdesk.models.storage import migrations
from newsdesk.models.storage import model_file as model_format
from newsdesk.models.storage.parts import NOT_IN_ID, Part, stored_as
from newsdesk.models.training import calibration

RELEASED_DIRECTORY = Path(__file__).with_name("released")
RELEASED_RECORDS = json.loads((RELEASED_DIRECTORY / "records.json").read_bytes())


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: content[:20], "truncated"),
        (lambda content: content[:5000] + bytes([content[5000] ^ 1]) + content[5001:], "checksum"),
        (lambda content: content.replace(b'{"version":2,', b'{"version":9,'), "version 9, newer"),
        (lambda content: pickle.dumps({"model": 1}), "not a newsdesk model"),
        (lambda content: safetensors.numpy.save({"w": np.zeros(3)}), "not a newsdesk model"),
    ],
)
def test_corrupt_file_error_names_path_and_cause(corrupt, message, model_file, tmp_path):
    (tmp_path / "bad").write_bytes(corrupt(model_file.read_bytes()))
    with pytest.raises(ModelError, match=f"{tmp_path / 'bad'}: .*{message}"):
        load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (OSError(28, "No space left"), ModelError, "cannot write .*model: No space left"),
        (KeyboardInterrupt("during fsync"), KeyboardInterrupt, "during fsync"),
    ],
)
def test_interrupted_save_leaves_only_the_old_file(
    error, expected_type, message, model_file, tmp_path, monkeypatch
):
    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=error))
    with pytest.raises(expected_type, match=message):
        load(model_file).save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_save_preserves_symlink_and_target_owner_and_mode(model_file, tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    target.touch()
    target.chmod(0o640)
    link.symlink_to(target)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(target, *owner)
    load(model_file).save(link)
    status = target.stat()
    assert link.is_symlink()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (*owner, 0o640)
    assert target.read_bytes() == model_file.read_bytes()


def test_model_is_saved_to_and_loaded_from_fifo(model_file, tmp_path):
    model, pipe = load(model_file), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=model.save, args=[pipe], daemon=True).start()
    assert load(pipe).id == model.id
    assert pipe.is_fifo()


def test_id_is_content_hash_without_time_and_sources(model_file):
    model = load(model_file)
    assert model_format.compute_model_id(model) == model.id
    model.history.trained, model.history.sources = "another day", ["another file"]
    assert model_format.compute_model_id(model) == model.id
    model.classifier.intercepts[0] += 1
    assert model_format.compute_model_id(model) != model.id


@pytest.mark.heavy
def test_fuzzing_with_bounds_checks_finds_no_crash(sample, tmp_path):
    # Bounds checks are compiled in, so they need a separate process and cache.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), sample, tmp_path]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def classify_with_released(name):
    return load(RELEASED_DIRECTORY / f"{name}.model").classify(RELEASED_RECORDS["articles"], top=9)


def check_records(name):
    for record, expected in zip(classify_with_released(name), RELEASED_RECORDS[name], strict=True):
        assert (record["label"], record["model"]) == (expected["label"], expected["model"])
        assert record["confidence"] == pytest.approx(expected["confidence"], abs=1e-3)


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED_DIRECTORY.glob("*.model")))
def test_released_file_records_are_independent_of_training_constants(name, monkeypatch):
    for module in hierarchical, out_of_domain, calibration:
        for constant, value in vars(module).items():
            if constant.isupper() and isinstance(value, float):
                monkeypatch.setattr(module, constant, value / 2)
    check_records(name)


@pytest.mark.parametrize(
    ("tag", "constant", "value"),
    [
        ("Tree", "sharpness", 1),
        ("OneLabel", "largest_gap", 0.5),
        ("OneLabel", "least_top", 0.999),
        ("OneLabel", "most_rival", 0.001),
        ("Familiarity", "few_words", 50),
        ("Familiarity", "least_surprise", 50),
        ("Familiarity", "least_variety", 1),
        ("Familiarity", "least_trust", 1),
    ],
)
def test_constant_is_read_from_file(tag, constant, value, monkeypatch):
    before = classify_with_released("v1-tree")
    monkeypatch.setitem(migrations._ADDED_IN_2[tag], constant, value)
    assert classify_with_released("v1-tree") != before


def test_released_file_loads_into_renamed_class_with_new_optional_field(monkeypatch):
    monkeypatch.setattr(Part, "by_tag", dict(Part.by_tag))

    @dataclasses.dataclass(eq=False)
    class Renamed(Linear, tag="Linear"):
        new_field: int = 7

    assert load(RELEASED_DIRECTORY / "v1-svm.model").classifier.new_field == 7
    check_records("v1-svm")


def test_field_renamed_with_stored_as_keeps_file_bytes_and_id(monkeypatch):
    monkeypatch.setattr(Part, "by_tag", dict(Part.by_tag))

    @dataclasses.dataclass
    class Original(Part, tag="Example"):
        values: Array
        size: int
        date: str = dataclasses.field(metadata=NOT_IN_ID)

    @dataclasses.dataclass
    class Renamed(Part, tag="Example"):
        weights: Array = dataclasses.field(metadata=stored_as("values"))
        count: int = dataclasses.field(metadata=stored_as("size"))
        created: str = dataclasses.field(metadata=NOT_IN_ID | stored_as("date"))

    original, renamed = Original(np.arange(3), 7, "today"), Renamed(np.arange(3), 7, "today")
    model_id = model_format.compute_model_id(original)
    content = model_format.encode(original, model_id)
    assert model_format.compute_model_id(renamed) == model_id
    assert model_format.encode(renamed, model_id) == content
    loaded, _ = model_format.decode(Renamed, content)
    assert (loaded.weights.tolist(), loaded.count, loaded.created) == ([0, 1, 2], 7, "today")


def test_released_file_is_reencoded_to_identical_bytes():
    path = RELEASED_DIRECTORY / "v2-svm.model"
    model = load(path)
    assert model_format.compute_model_id(model) == model.id
    assert model_format.encode(model, model.id) == path.read_bytes()


@pytest.mark.parametrize(
    ("unit", "intercepts", "message"),
    [
        (
            1.0,
            np.zeros(20),
            "Linear.intercepts must be float32 with shape (21,), got float64 with shape (20,)",
        ),
        (1.0, np.full(21, np.nan, np.float32), "Linear.intercepts must be finite, got nan"),
        (1e31, np.zeros(21, np.float32), "Linear.unit must have a magnitude below 1e30, got 1e+31"),
    ],
)
def test_validation_error_names_field_constraint_and_value(unit, intercepts, message):
    with pytest.raises(ModelError, match=f"^{re.escape(message)}$"):
        Linear(np.zeros((5, 21), np.int16), unit, intercepts)


def test_class_scales_of_the_wrong_length_are_rejected(model_file):
    model = load(model_file)
    typicality = dataclasses.replace(model.typicality, class_scales=[1.0])
    with pytest.raises(ModelError, match=f"class_scales must have {len(model.labels)} values"):
        dataclasses.replace(model, typicality=typicality)
