"""The feedback API and the monitor's subcommands, against a worker and a running monitor."""

import openapi_spec_validator
import orjson
import pytest
from jsonschema import validate

from newsdesk.models import train
from tests.clusters import build_connection_flags, send_messages, wait_until
from tests.monitor.harness import MonitorHarness
from tests.monitor.test_with_worker import run_worker

TOKEN = "a token that is long enough"


@pytest.fixture(scope="module")
def articles(sample):
    return list(map(orjson.loads, sample.read_bytes().splitlines()))[:20]


@pytest.fixture(scope="module")
def monitor(any_cluster, tmp_path_factory, newsdesk, model_file, articles):
    monitor = MonitorHarness(any_cluster, tmp_path_factory.mktemp("monitor"))
    stories = [*articles, articles[0] | {"id": "urn:a/1?", "status": "draft"}]
    send_messages(
        any_cluster, monitor.articles, [(s["id"].encode(), orjson.dumps(s)) for s in stories]
    )
    run_worker(newsdesk, monitor, model_file)
    with monitor.run_process("--final", monitor.final, token=TOKEN):
        monitor.http.headers["Authorization"] = f"Bearer {TOKEN}"
        wait_until(lambda: len(monitor.read_final_labels()) == len(stories))
        yield monitor


def call_api(monitor, method, path, **request):
    """Return (status, body), after checking them against the OpenAPI document."""
    response = monitor.http.request(method, f"/api/v1/{path}", **request)
    document = monitor.http.get("/openapi.json").json()
    responses = document["paths"][f"/api/v1/{path}"][method]["responses"]
    if content := responses[str(response.status_code)].get("content"):
        schema = content["application/json"]["schema"]
        validate(response.json(), schema | {"components": document["components"]})
    return response.status_code, content and response.json()


def test_openapi_document_is_valid(monitor):
    openapi_spec_validator.validate(monitor.http.get("/openapi.json").json())


def test_correction_and_its_retraction_change_the_final_label(monitor):
    correction, query = {"id": "s001", "label": "Sport › Football"}, {"params": {"id": "s001"}}
    assert call_api(monitor, "post", "corrections", json=correction)[0] == 200
    _, record = call_api(monitor, "get", "labels", **query)
    assert (record["label"], record["decided_by"]) == ("sport/football", "editor")
    wait_until(lambda: monitor.read_final_labels()["s001"] == record)
    assert call_api(monitor, "delete", "corrections", **query)[0] == 204
    assert call_api(monitor, "get", "labels", **query)[1]["decided_by"] == "model"


def test_held_correction_is_reported_with_the_nearest_labels(monitor):
    status, receipt = call_api(
        monitor, "post", "corrections", json={"id": "s002", "label": "poltics"}
    )
    assert (status, receipt["status"], receipt["reason"]) == (202, "held", "label")
    assert receipt["unknown_labels"]["poltics"][0] == "politics"
    assert monitor.get_metric("held_corrections", reason="label") == 1


def test_hidden_story_is_redacted(monitor):
    _, record = call_api(monitor, "get", "labels", params={"id": "urn:a/1?"})
    assert (record["status"], record["title"]) == ("draft", "")


@pytest.mark.parametrize(
    ("method", "path", "arguments", "expected_status"),
    [
        ("get", "labels", {"params": {"id": "unknown"}}, 404),
        ("get", "labels", {}, 400),
        ("get", "labels", {"headers": {"Authorization": ""}}, 401),
        ("post", "corrections", {"json": {"id": "s001"}}, 400),
        ("post", "corrections", {"content": b"id=s001"}, 415),
        ("post", "corrections", {"headers": {"Authorization": ""}}, 401),
        ("delete", "corrections", {"headers": {"Authorization": ""}}, 401),
    ],
)
def test_invalid_request_is_rejected(monitor, method, path, arguments, expected_status):
    assert call_api(monitor, method, path, **arguments)[0] == expected_status


@pytest.mark.parametrize("has_database", [True, False])
def test_correct_names_the_held_rows(monitor, newsdesk, tmp_path, has_database):
    sheet = "id,label,facet\ns003,sport,\ns004,sport/fotball,\nunknown,sport,\ns005,x,tags\n"
    (tmp_path / "sheet.csv").write_text(sheet)
    options = ["--corrections", monitor.corrections, "--labels", monitor.labels]
    options += ["--db", monitor.db] * has_database + build_connection_flags(
        monitor.cluster.connection
    )
    report = newsdesk("monitor", "correct", "sheet.csv", *options, cwd=tmp_path).stderr
    label_line, *other_lines = (line.strip() for line in report.splitlines()[2:])
    assert label_line.startswith(
        "sheet.csv:3: unknown label 'sport/fotball'; nearest: sport/football"
    )
    assert other_lines == [
        *["sheet.csv:4: unknown story 'unknown'"] * has_database,
        "sheet.csv:5: unknown facet 'tags'",
    ]


def test_retag_previews_and_then_publishes(monitor, newsdesk, articles, tmp_path):
    train([a | {"label": f"desk {n % 2}"} for n, a in enumerate(articles)]).save(tmp_path / "model")
    arguments = ["monitor", "retag", "--model", tmp_path / "model", "--db", monitor.db]
    arguments += build_connection_flags(monitor.cluster.connection)
    previous = monitor.read_final_labels()["s010"]
    assert "Nothing was published" in newsdesk(*arguments).stdout
    assert monitor.read_final_labels()["s010"] == previous
    assert "Stories retagged: " in newsdesk(*arguments, "--apply").stdout
    wait_until(lambda: monitor.read_final_labels()["s010"]["label"].startswith("desk"))
    assert monitor.read_final_labels()["s010"]["previous_label"] == previous["label"]
