"""End-to-end tests of the `newsdesk serve` process over HTTP."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import jsonschema
import openapi_spec_validator
import pytest
from prometheus_client.parser import text_string_to_metric_families

from newsdesk.articles.limits import MAX_RECORD_BYTES
from newsdesk.models import load, train
from newsdesk.server.settings import MAX_ARTICLES_PER_REQUEST
from tests.clusters import wait_until
from tests.registries import FakeRegistry, build_avro_schema, create_avro_serializer

TOKEN = "a token of enough length"
TEXT = "The striker scored twice in the cup final, olé."


@contextmanager
def run_server(*options, **environment):
    command = [sys.executable, "-m", "newsdesk.cli", "serve", "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            urls = (re.search(r"http://\S+:\d+", line) for line in process.stderr)
            with httpx.Client(base_url=next(filter(None, urls))[0], timeout=60) as client:
                yield SimpleNamespace(process=process, client=client)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def registry():
    with FakeRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def client(model_file, registry):
    with run_server(
        "--model", model_file, "--top", "2", "--schema-registry", registry.url
    ) as server:
        yield server.client


@pytest.fixture(scope="module")
def stories(sample):
    return [json.loads(line) for line in sample.read_text().splitlines()]


@pytest.fixture(scope="module")
def classify_locally(model_file):
    model = load(model_file)
    return lambda articles: model.classify(articles, top=2)


def send_raw_request(client, request):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
        connection.sendall(request)
        return connection.makefile("rb").readline()


def test_concurrent_requests_receive_their_own_records(client, stories, classify_locally):
    bodies = [*stories[:60], stories[:3], [], stories * 3, stories[5:6]]
    with ThreadPoolExecutor(8) as threads:
        responses = list(
            threads.map(lambda body: client.post("/classify", json=body).json(), bodies)
        )
    assert responses == [
        classify_locally(body) if isinstance(body, list) else classify_locally([body])[0]
        for body in bodies
    ]


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/x-www-form-urlencoded", TEXT.encode()),  # As curl -d sends it.
        ("application/x-www-form-urlencoded", urlencode({"title": "", "text": TEXT}).encode()),
        ("text/plain; charset=ISO-8859-1", TEXT.encode("cp1252")),
        ("text/html", f"<p>{TEXT}</p>".encode()),
        ("application/xml", f"<nitf><body><p>{TEXT}</p></body></nitf>".encode()),
        ("application/json; charset=latin1", b'\xef\xbb\xbf {"text": "%b"}' % TEXT.encode()),
    ],
)
def test_body_accepts_every_message_format(client, classify_locally, content_type, body):
    response = client.post("/classify", content=body, headers={"Content-Type": content_type}).json()
    assert response == classify_locally([TEXT])[0]


def test_text_starting_with_a_bracket_is_not_parsed_as_an_array(client):
    assert client.post("/classify", content=f"[Video] {TEXT}").json()["label"] == "sport/football"


def test_avro_request_returns_503_until_the_registry_is_available(
    client, registry, classify_locally
):
    message = create_avro_serializer(registry.url, build_avro_schema("Story", body="string"))(
        {"body": TEXT}
    )
    registry.status = 500
    assert client.post("/classify", content=message).status_code == 503
    registry.status = None
    assert client.post("/classify", content=message).json() == classify_locally([TEXT])[0]


@pytest.mark.parametrize(
    ("request_options", "status", "message"),
    [
        ({"content": b""}, 422, "neither a title nor a body"),
        ({"content": b'{"title": "cut'}, 400, "invalid JSON"),
        ({"content": b'[{"title": "a"}, {"title"'}, 400, "malformed JSON array"),
        ({"content": b"[" * 100_000}, 400, "malformed JSON array"),
        ({"content": b'[{"title": "\xff"}]'}, 400, "not UTF-8"),
        ({"json": [{"title": "a"}, {"title": 7.5}]}, 422, "item 2: the field `title"),
        ({"json": [{"title": "a"}] * (MAX_ARTICLES_PER_REQUEST + 1)}, 413, "maximum is 10,000"),
        ({"content": iter([b"a" * 2**20] * (MAX_RECORD_BYTES // 2**20 + 1))}, 413, "larger than"),
        ({"content": TEXT, "params": {"top": 5}}, 400, "takes no options"),
        ({"json": {"articles": [{"title": "a"}, {"title": "b"}]}}, 422, "as a JSON array"),
        (
            {"content": b"// {}", "headers": {"Content-Type": "application/json"}},
            400,
            "invalid JSON",
        ),
        ({"files": {"story": TEXT.encode()}}, 415, "multipart form"),
        ({"content": b"a", "headers": {"Content-Encoding": "gzip"}}, 415, "compressed"),
        ({"content": b"a", "headers": {"Content-Type": "text/plain; charset=zip"}}, 415, "unknown"),
    ],
)
def test_invalid_request_returns_status_and_cause(client, request_options, status, message):
    response = client.post("/classify", **request_options)
    assert response.status_code == status, response.text
    assert message in response.json()["error"]


def test_error_in_an_array_gives_the_item_number(client):
    response = client.post("/classify", json=[{"title": "a"}, {"title": 7.5}])
    assert response.json()["item"] == 2


def test_oversized_request_is_rejected_before_it_is_complete(client):
    start = b"POST /classify HTTP/1.1\r\nHost: localhost\r\n"
    assert b" 413 " in send_raw_request(client, start + b"Content-Length: 9999999999\r\n\r\n")
    assert b" 400 " in send_raw_request(client, (start + b"Cookie: ").ljust(2**16 + 1, b"a"))


def test_h2c_upgrade_header_does_not_drop_the_body(client):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "HTTP2-Settings": "AAE", "Upgrade": "h2c"}
    response = client.post("/classify", content=TEXT, headers=headers)
    assert response.json()["label"] == "sport/football"


def test_cross_site_requests_are_rejected_without_a_token(client):
    for headers in {"Origin": "https://example.org"}, {"Host": "example.org"}:
        assert client.post("/classify", content=TEXT, headers=headers).status_code == 403


def test_openapi_document_is_valid_and_matches_responses(client, stories):
    document = client.get("/openapi.json").json()
    openapi_spec_validator.validate(document)
    responses = document["paths"]["/classify"]["post"]["responses"]
    for body in stories[0], stories[:2], [1], {"uri": "u", "type": "picture"}:
        response = client.post("/classify", json=body)
        schema = responses[str(response.status_code)]["content"]["application/json"]["schema"]
        jsonschema.validate(response.json(), document | schema)
    assert [client.get(path).status_code for path in ("/classify", "/")] == [405, 404]


def test_non_loopback_address_requires_a_token(newsdesk, model_file):
    result = newsdesk("serve", "--model", model_file, "--listen", "192.0.2.1:9110", status=2)
    assert "NEWSDESK_TOKEN" in result.stderr


def test_server_with_a_token_swaps_models_counts_requests_and_exits_on_sigterm(
    model_file, sample, tmp_path
):
    path = shutil.copy(model_file, tmp_path / "model")
    new_model = train(sample, method="centroid")
    options = "--model", path, "--output-format", "enriched"
    with run_server(*options, NEWSDESK_TOKEN=TOKEN) as server:
        client = server.client

        def get_served_model_id():
            response = client.post("/classify", json={"desk": 7, "title": TEXT}).json()
            assert response["desk"] == 7
            return response["newsdesk"]["model"]

        unauthorized = client.post("/classify", content=TEXT), client.get("/metrics")
        assert [response.status_code for response in unauthorized] == [401, 401]
        assert client.get("/healthz").text == client.get("/readyz").text == "ok\n"
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert get_served_model_id() == load(model_file).id
        new_model.save(path)
        wait_until(lambda: get_served_model_id() == new_model.id)
        path.write_bytes(model_file.read_bytes())
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: get_served_model_id() == load(model_file).id)

        families = text_string_to_metric_families(client.get("/metrics").text)
        counts = {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }
        assert counts["newsdesk_http_requests_total", "401"] == 1
        labelled_count = counts["newsdesk_articles_total", "labelled", "live"]
        assert counts["newsdesk_http_requests_total", "200"] == labelled_count >= 3
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_stalled_uploads_are_bounded_and_timed_out(client):
    address = client.base_url.host, client.base_url.port
    head = f"POST /classify HTTP/1.1\r\nHost: {address[0]}\r\nContent-Length: {MAX_RECORD_BYTES}"
    with ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(6)]
        for upload in uploads:
            upload.sendall(f"{head}\r\n\r\n".encode() + b"a" * (MAX_RECORD_BYTES - 1))
        assert client.post("/classify", content=TEXT).status_code == 200
        # Four fit in the buffer, and are closed without a response when they time out.
        assert sorted(upload.recv(12) for upload in uploads) == [b""] * 4 + [b"HTTP/1.1 503"] * 2
    assert client.post("/classify", content=TEXT * 5000).status_code == 200


def test_array_with_too_many_html_elements_is_rejected(client):
    response = client.post("/classify", json=[{"body": "<div>" * 99_000 + TEXT}] * 11)
    assert (response.status_code, "HTML elements" in response.json()["error"]) == (413, True)
