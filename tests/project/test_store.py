"""The same checks on a directory and on a bucket of a real S3-compatible server."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from newsdesk.articles.errors import NewsdeskError
from newsdesk.broker.local.kafka import find_free_ports, is_port_free
from newsdesk.serving.store import (
    ModelStore,
    PromotionConflictError,
    StoreError,
    StoreUnavailableError,
)
from tests.clusters import find_free_port, make_unique_name, wait_until


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory):
    """SeaweedFS on loopback, with the bucket `desk`."""
    if not (program := shutil.which("weed")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs SeaweedFS (weed)")
    directory = tmp_path_factory.mktemp("seaweedfs")
    names = [
        f"{part}.port{api}" for part in ("s3", "master", "volume", "filer") for api in ("", ".grpc")
    ]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    command = [program, "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=64", "-volume.minFreeSpace=0"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    credentials = [{"accessKey": "test", "secretKey": "test"}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"

    def is_listening():
        assert server.poll() is None, (directory / "log").read_text()[-2000:]
        return not is_port_free(ports["s3.port"])

    with (
        (directory / "log").open("wb") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(is_listening)
            script = b"s3.bucket.create -name desk"
            subprocess.run([program, "shell", master], input=script, check=True, timeout=60)
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


def set_s3_variables(monkeypatch, endpoint):
    """With a key in the environment, obstore looks for credentials nowhere else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture(params=["directory", pytest.param("bucket", marks=pytest.mark.heavy)])
def location(request, tmp_path, monkeypatch):
    if request.param == "directory":
        return str(tmp_path / "store")
    set_s3_variables(monkeypatch, request.getfixturevalue("s3_endpoint"))
    return f"s3://desk/{make_unique_name()}"


def promote_all(store, models):
    return [store.promote("section", store.add_model(model), "test") for model in models]


def test_empty_store_has_no_current_model_or_document(location):
    store = ModelStore(location)
    assert (store.get_current("section"), store.read_document("rules.json")) == (None, None)


def test_promoted_model_is_loaded_by_another_instance(location, model):
    reader = ModelStore(location)
    assert reader.read_log("section") == []
    [promotion] = promote_all(ModelStore(location), [model])
    assert reader.get_current("section") == promotion
    texts = ["The striker scored"]
    assert reader.load_model(promotion.model_id).classify(texts) == model.classify(texts)


def test_repeated_rollback_goes_back_further_and_is_logged(location, small_models):
    store = ModelStore(location)
    first, second, _ = promote_all(store, small_models[:3])
    assert store.rollback("section", "worse", author="desk").model_id == second.model_id
    assert store.rollback("section").model_id == first.model_id
    with pytest.raises(StoreError, match="no previous model"):
        store.rollback("section")
    entry = store.read_log("section")[3]
    assert (entry.sequence, entry.action, entry.author, entry.reason) == (
        4,
        "rollback",
        "desk",
        "worse",
    )


def test_rollback_drops_the_update(location, small_models):
    store = ModelStore(location)
    [promotion] = promote_all(store, small_models[:1])
    store.write_update(promotion, b"update")
    assert store.read_update(promotion) == b"update"
    assert store.read_update(store.rollback("section")) is None
    assert store.read_update(promotion) is None


def test_exactly_one_concurrent_conditional_promotion_succeeds(location, small_models):
    store = ModelStore(location)
    [expected] = promote_all(store, small_models[:1])

    def try_promotion(model_id):
        with suppress(PromotionConflictError):
            return ModelStore(location).promote("section", model_id, "race", expected)

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(try_promotion, [*map(store.add_model, small_models[1:])])
    assert store.read_log("section") == [expected, *filter(None, results)]
    assert store.get_current("section").sequence == 2


def test_concurrent_modifications_lose_no_update(location):
    def append(number):
        ModelStore(location).modify_document(
            "numbers.json", lambda old: json.dumps([*json.loads(old or "[]"), number]).encode()
        )

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, range(24)))
    assert sorted(json.loads(ModelStore(location).read_document("numbers.json"))) == [*range(24)]


def test_old_models_are_pruned_but_candidates_evict_no_rollback_target(location, small_models):
    store = ModelStore(location, keep_models=2)
    first, second, _ = promote_all(store, small_models[:3])
    for candidate in small_models[3:]:
        store.add_model(candidate)
    assert [stored.id for stored in store.list_models()] == [m.id for m in small_models[1:]]
    with pytest.raises(StoreError, match="pruned"):
        store.load_model(first.model_id)
    assert store.load_model(store.rollback("section").model_id).id == second.model_id
    with pytest.raises(StoreError, match="pruned"):
        store.rollback("section")


def test_document_version_changes_with_its_content(location):
    store = ModelStore(location)
    versions = {store.get_document_version("learning/a.json")}
    for content in b"1", b"2":
        store.write_document("learning/a.json", content)
        versions.add(store.get_document_version("learning/a.json"))
    assert len(versions) == 3


@pytest.mark.heavy
def test_unreachable_bucket_is_a_retriable_error(monkeypatch):
    set_s3_variables(monkeypatch, f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(StoreUnavailableError, match=r"cannot read s3://desk/a/index\.json"):
        ModelStore("s3://desk/a").get_current("section")


@pytest.mark.parametrize("content", ["", "[]", '{"version": 2}', '{"version": 1, "logs": 3}'])
def test_unreadable_index_is_reported_and_never_overwritten(tmp_path, model, content):
    (index := tmp_path / "index.json").write_text(content)
    with pytest.raises(StoreError, match=r"index\.json"):
        ModelStore(tmp_path).add_model(model)
    assert index.read_text() == content


def test_damaged_model_is_reported_with_its_path(tmp_path, model):
    ModelStore(tmp_path).add_model(model)
    (path := tmp_path / "models" / f"{model.id}.model").write_bytes(path.read_bytes()[:-9])
    with pytest.raises(NewsdeskError, match=f"{model.id}.model: it is truncated"):
        ModelStore(tmp_path).load_model(model.id)


@pytest.mark.parametrize("name", ["../outside", "/absolute", "", ".lock"])
def test_document_name_cannot_leave_the_store(tmp_path, name):
    with pytest.raises(StoreError, match="must match"):
        ModelStore(tmp_path).write_document(name, b"")
