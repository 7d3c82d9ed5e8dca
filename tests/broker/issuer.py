"""A loopback OIDC issuer: signed tokens for client credentials, and the verification key."""

import json
import subprocess
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus


def encode_base64url(part):
    raw = part if isinstance(part, bytes) else json.dumps(part).encode()
    return urlsafe_b64encode(raw).rstrip(b"=").decode()


def run_openssl(*arguments, **options):
    return subprocess.run(
        ["openssl", *arguments], check=True, capture_output=True, **options
    ).stdout


class Issuer(ThreadingHTTPServer):
    def __init__(self, directory, secret):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.secret, self.lifetime_seconds = secret, 600
        self.failing_paths = set()
        """Token paths that respond with HTTP 503."""
        self.key = directory / "issuer.key"
        run_openssl("genrsa", "-out", self.key, "2048")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def get_keys(self):
        modulus = (
            run_openssl("rsa", "-in", self.key, "-noout", "-modulus").decode().partition("=")[2]
        )
        key = {
            "kty": "RSA",
            "kid": "1",
            "e": "AQAB",
            "n": encode_base64url(bytes.fromhex(modulus.strip())),
        }
        return {"keys": [key]}

    def issue_token(self, client, scope):
        now = time.time()
        expiry = int(now) + self.lifetime_seconds
        claims = {"sub": client, "aud": scope, "iss": self.url, "iat": int(now), "exp": expiry}
        text = f"{encode_base64url({'alg': 'RS256', 'kid': '1'})}.{encode_base64url(claims)}"
        signature = run_openssl("dgst", "-sha256", "-sign", self.key, input=text.encode())
        return {"access_token": f"{text}.{encode_base64url(signature)}", "expires_in": expiry - now}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_json(200, self.server.get_keys())

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client, secret = map(unquote_plus, login.split(":"))
        if self.path in self.server.failing_paths:
            self.send_json(503, {})
        elif secret != self.server.secret or form["grant_type"] != ["client_credentials"]:
            self.send_json(401, {"error": "invalid_client"})
        else:
            self.send_json(200, self.server.issue_token(client, form["scope"][0]))

    def send_json(self, status, document):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
