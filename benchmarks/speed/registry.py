"""Worker CPU on Avro messages from a Schema Registry, compared with JSON."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import fastavro
import msgspec
import orjson

from newsdesk.articles.records import Article
from newsdesk.articles.registry.framing import build_prefix

from .context import BenchmarkContext
from .rounds import CPU, Row, run_interleaved
from .topics import BACKLOG_SIZE, create_newsdesk_harness, run_harnesses
from .workloads import build_workload

_FIELDS = [{"name": name, "type": "string"} for name in ("id", "title", "body")]
_SCHEMA = {"type": "record", "name": "Story", "fields": _FIELDS}


def measure_avro(context: BenchmarkContext) -> Iterator[Row]:
    """The same articles as Avro and as JSON."""
    test, count = context.get_corpus().test, context.scale_count(BACKLOG_SIZE)
    workloads = {
        "Avro": build_workload(test, count, _encode_avro),
        "JSON": build_workload(test, count),
    }
    with _run_stub_registry() as url:
        harnesses = {
            "Avro": create_newsdesk_harness(context, None, "--schema-registry", url),
            "JSON": create_newsdesk_harness(context),
        }
        with (
            run_harnesses({"Avro": harnesses["Avro"]}, workloads["Avro"]),
            run_harnesses({"JSON": harnesses["JSON"]}, workloads["JSON"]),
        ):
            trials = {
                name: partial(harnesses[name].measure_backlog, workloads[name])
                for name in harnesses
            }
            results = run_interleaved(trials, context.rounds)
    yield results.compare("Avro messages", CPU, "Avro", "JSON", 1 / 1.5)


def _encode_avro(article: Article) -> bytes:
    fastavro.schemaless_writer(payload := BytesIO(), _SCHEMA, msgspec.structs.asdict(article))
    return build_prefix(1) + payload.getvalue()


@contextmanager
def _run_stub_registry() -> Iterator[str]:
    """Serve one schema. A stub suffices: a worker fetches it once, before the measurement."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(orjson.dumps({"schema": orjson.dumps(_SCHEMA).decode()}))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
