import shutil
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.serving.metrics.collector import LabelMetrics
from newsdesk.serving.reloader import PipelineReloader
from newsdesk.serving.settings import FacetSettings
from newsdesk.serving.sources import FileSource


@pytest.fixture(scope="module")
def new_model(sample, tmp_path_factory):
    model = train(sample, method="centroid")
    model.save(path := tmp_path_factory.mktemp("newer") / "model")
    return SimpleNamespace(id=model.id, content=path.read_bytes())


@pytest.fixture
def harness(model_file, tmp_path):
    """Load the model through a symlink, as Kubernetes mounts it."""
    (link := tmp_path / "link").symlink_to(shutil.copy(model_file, tmp_path / "model"))
    registry = CollectorRegistry()
    reloader = PipelineReloader(FileSource([link], FacetSettings()), LabelMetrics(registry))

    def get_model_id():
        reloader.poll()
        return reloader.get_pipeline().predict([Article(title="Cup final")]).records[0]["model"]

    return SimpleNamespace(
        reloader=reloader,
        link=link,
        path=link.resolve(),
        get_model_id=get_model_id,
        initial_id=get_model_id(),
        get_failure_count=lambda: registry.get_sample_value("newsdesk_model_swap_failures_total"),
    )


def test_replaced_file_is_reloaded(harness, new_model, tmp_path):
    (tmp_path / "next").write_bytes(new_model.content)
    (tmp_path / "next").replace(harness.path)
    assert (harness.get_model_id(), harness.get_failure_count()) == (new_model.id, 0)


def test_retargeted_symlink_is_reloaded(harness, new_model, tmp_path):
    (tmp_path / "next").write_bytes(new_model.content)
    harness.link.unlink()
    harness.link.symlink_to(tmp_path / "next")
    assert harness.get_model_id() == new_model.id


def test_missing_or_partial_file_keeps_the_old_model_until_complete(harness, new_model, caplog):
    harness.path.unlink()
    assert harness.get_model_id() == harness.initial_id
    harness.path.write_bytes(new_model.content[:1000])
    assert (harness.get_model_id(), harness.get_model_id(), harness.get_failure_count()) == (
        harness.initial_id,
        harness.initial_id,
        2,
    )
    assert f"keeping model {harness.initial_id}" in caplog.text
    harness.path.write_bytes(new_model.content)
    assert harness.get_model_id() == new_model.id


def test_overwritten_file_keeps_the_old_model_until_forced_reload(harness, new_model, caplog):
    harness.path.write_bytes(new_model.content)
    assert (harness.get_model_id(), harness.get_failure_count()) == (harness.initial_id, 1)
    assert "overwritten in place" in caplog.text
    harness.reloader.request_reload()
    assert harness.get_model_id() == new_model.id
