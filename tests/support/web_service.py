"""A server that can behave as a model server does: bind every address, and spin a core and log while nobody asks."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name = self.path.lstrip("/")
        text = {"health": "ok", "pid": str(os.getpid()), "folder": os.path.realpath(".")}.get(name, os.getenv(name))
        body = (text or "").encode()
        self.send_response(404 if text is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def spin():
    while True:
        print("nothing to do")
        until = time.monotonic() + 1
        while time.monotonic() < until:
            pass


if __name__ == "__main__":
    print("tokens:", os.getenv("HF_TOKEN"), os.getenv("OWN_TOKEN"))
    if os.getenv("SPIN"):
        threading.Thread(target=spin, daemon=True).start()
    ThreadingHTTPServer((os.getenv("BIND", "127.0.0.1"), int(os.environ["PORT"])), Handler).serve_forever()
