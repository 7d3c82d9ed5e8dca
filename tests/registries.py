"""Schema Registries for tests: an in-process fake, and Apicurio Registry."""

import base64
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import UUID

import httpx
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from platformdirs import user_cache_path

from tests.clusters import find_free_port, wait_until

APICURIO_VERSION = "2.3.1.Final"
VALUE_CONTEXT = SerializationContext("articles", MessageField.VALUE)


def build_avro_schema(name, **fields):
    """Return an Avro record schema as JSON. Fields with a union type default to null."""
    avro_fields = [
        {"name": key, "type": field_type}
        | ({"default": None} if isinstance(field_type, list) else {})
        for key, field_type in fields.items()
    ]
    return json.dumps({"type": "record", "name": name, "fields": avro_fields})


def create_avro_serializer(url, schema, context=VALUE_CONTEXT):
    """Return a function that serializes a value with Confluent's `AvroSerializer`."""
    serializer = AvroSerializer(SchemaRegistryClient({"url": url}), schema)
    return lambda value: serializer(value, context)


class FakeRegistry(ThreadingHTTPServer):
    """Implements the calls that serializers and newsdesk make. Set `status` to force an error."""

    daemon_threads = True

    def __init__(self, tls=None, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.login, self.status, self.request_count = login, None, 0
        self.schemas, self.subjects, self.statuses_by_path = [], {}, {}
        self.context_schemas = {}
        """By subject, the schema that any id has in that subject's context."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register_schema(self, subject, schema):
        if schema not in self.schemas:
            self.schemas.append(schema)
        if schema not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(schema)
        return self.describe_schema(subject, schema)

    def describe_schema(self, subject, schema):
        version = self.subjects[subject].index(schema) + 1
        return schema | {
            "id": self.schemas.index(schema) + 1,
            "guid": str(UUID(int=self.schemas.index(schema) + 1)),
            "subject": subject,
            "version": version,
        }

    def route_request(self, url, body):
        path, query = url.path, dict(parse_qsl(url.query))
        if path == "/schemas/types":
            return ["JSON", "PROTOBUF", "AVRO"]
        if match := re.fullmatch(r"/schemas/guids/(.+)", path):
            return self.schemas[UUID(match[1]).int - 1]
        if match := re.fullmatch(r"/schemas/ids/([1-9]\d*)", path):
            return self.context_schemas.get(query.get("subject")) or self.schemas[int(match[1]) - 1]
        if not (match := re.fullmatch(r"/subjects/([^/]+)(/versions)?(?:/(\d+|latest))?", path)):
            raise LookupError
        subject = unquote(match[1])
        if match[3]:
            index = -1 if match[3] == "latest" else int(match[3]) - 1
            return self.describe_schema(subject, self.subjects[subject][index])
        return (
            self.register_schema(subject, body) if match[2] else self.describe_schema(subject, body)
        )


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.request_count += 1
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
        credentials = base64.b64decode(self.headers.get("authorization", "Basic ")[6:]).decode()
        url = urlsplit(self.path)
        status = registry.status or registry.statuses_by_path.get(url.path)
        if status := status or (registry.login not in (None, credentials) and 401):
            response = {"error_code": status, "message": "Simulated error"}
        else:
            try:
                status, response = 200, registry.route_request(url, body)
            except LookupError, ValueError:
                status, response = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_POST = do_GET  # noqa: N815 (the name that http.server calls)

    def log_message(self, *_):
        pass


@contextmanager
def run_apicurio():
    """Run Apicurio Registry and yield its Confluent API's URL. Maven downloads it on first use."""
    install_directory = user_cache_path("newsdesk") / f"apicurio-{APICURIO_VERSION}"
    if not install_directory.is_dir():
        install_directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=install_directory.parent) as temporary_directory:
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"
            fetch_command = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
            subprocess.run(fetch_command, cwd=temporary_directory, check=True)
            with tarfile.open(next(Path(temporary_directory).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(temporary_directory, "home"), filter="data")
            shutil.move(Path(temporary_directory, "home"), install_directory)
    port = find_free_port()
    options = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    jar = next(install_directory.glob("*-runner.jar"))
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *options, "-jar", jar]
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"

    def is_ready():
        assert process.poll() is None
        try:
            return httpx.get(f"{url}/subjects", timeout=30).is_success
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready, 180)
            yield url
        finally:
            process.kill()
