import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from os import environ
from time import sleep
from urllib.parse import parse_qs

from newsdesk.broker.clients.tokens import _sign_msk_token
from newsdesk.broker.connection import Connection

CREDENTIALS = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>MADEUP</AccessKeyId><SecretAccessKey>x</SecretAccessKey><SessionToken>x</SessionToken>
<Expiration>%b</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"""


def test_msk_role_session_name_is_stable_across_refreshes(monkeypatch, tmp_path):
    session_names = []

    class FakeSts(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            session_names.extend(form["RoleSessionName"])
            self.send_response(200)
            self.end_headers()
            expiry = datetime.now(UTC) + timedelta(minutes=1)  # Within botocore's refresh window.
            self.wfile.write(CREDENTIALS % expiry.isoformat().encode())

    (tmp_path / "config").write_text(
        "[default]\nrole_arn=arn:aws:iam::123456789012:role/desk\nsource_profile=base\n"
        "[profile base]\naws_access_key_id=MADEUP\naws_secret_access_key=x\n"
    )
    with HTTPServer(("127.0.0.1", 0), FakeSts) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in [name for name in environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "CONFIG_FILE": tmp_path / "config",
            "SHARED_CREDENTIALS_FILE": tmp_path / "none",
            "ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "DEFAULT_REGION": "eu-west-1",
            "REGION": "eu-west-1",
            "EC2_METADATA_DISABLED": "true",
        }.items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        connection = Connection("127.0.0.1:1", sasl="aws-msk-iam")
        _sign_msk_token(connection)
        first_count = len(session_names)
        sleep(1.1)  # botocore's default session name contains the time in seconds.
        _sign_msk_token(connection)
        server.shutdown()
    assert 0 < first_count < len(session_names)
    assert len(set(session_names)) == 1
