"""A local HTTP server whose responses each test configures."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FeedServer(ThreadingHTTPServer):
    """`responses` maps a path to (status, headers, body), or to a function of the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FeedHandler)
        self.responses, self.requests = {}, []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def get_url(self, path):
        return f"http://127.0.0.1:{self.server_port}{path}"

    def serve_feed(self, path, *items, **headers):
        """Serve RSS `items`, each (guid, title, *extra XML), and return the feed's URL."""
        entries = "".join(
            f"<item><guid>{guid}</guid><title>{title}</title>{''.join(extra_xml)}</item>"
            for guid, title, *extra_xml in items
        )
        body = f'<rss version="2.0"><channel><title>News</title>{entries}</channel></rss>'
        self.responses[path] = (
            200,
            {name.replace("_", "-"): value for name, value in headers.items()},
            body.encode(),
        )
        return self.get_url(path)


class FeedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        page = self.server.responses.get(self.path, (404, {}, b""))
        with suppress(ConnectionError):
            page(self) if callable(page) else self.send_page(*page)

    def send_page(self, status, headers, body):
        if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
            status, body = 304, b""
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
