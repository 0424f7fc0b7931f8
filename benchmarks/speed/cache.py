"""A proxy that keeps every answer for good: all tools then get the same versions, at the same speed."""

import hashlib
import json
import shutil
import socket
import tempfile
import threading
import urllib.request
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .certificates import Authority

_ASKED = ("Accept", "Accept-Encoding", "Range")
_KEPT = (
    *("Accept-Ranges", "Cache-Control", "Content-Encoding", "Content-Range", "Content-Type"),
    *("ETag", "Last-Modified", "Location"),
)
_UNCHANGED = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
_CHUNK = 1 << 20


class _AsItCame(urllib.request.HTTPErrorProcessor):
    """Redirects and errors are the client's to handle."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


class Cache(ThreadingHTTPServer):
    def __init__(self, folder: Path, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.folder, self.authority = listener, folder, Authority()
        self.misses: list[str] = []
        folder.mkdir(parents=True, exist_ok=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up on downloads that they no longer need. One that lacks something says so itself."""

    def answer(self, method: str, url: str, headers: dict[str, str]) -> tuple[dict[str, Any], Path]:
        body = self.folder / hashlib.sha256(json.dumps([method, url, headers]).encode()).hexdigest()
        head = body.with_suffix(".json")
        if not head.exists():
            self.misses.append(url)
            request = urllib.request.Request(url, headers=headers, method=method)
            with tempfile.TemporaryDirectory(dir=self.folder) as name:
                with urllib.request.build_opener(_AsItCame).open(request, timeout=120) as response:
                    with Path(name, "body").open("wb") as file:
                        shutil.copyfileobj(response, file, _CHUNK)
                        length = response.headers.get("Content-Length", str(file.tell()))
                        is_whole = method == "HEAD" or int(length) == file.tell()
                    kept = {key: response.headers[key] for key in _KEPT if key in response.headers}
                if not is_whole or response.status >= HTTPStatus.TOO_MANY_REQUESTS:
                    raise OSError(f"{url} gave {response.status} or broke off")
                found = {"url": url, "status": response.status, "headers": kept | {"Content-Length": length}}
                Path(name, "head").write_text(json.dumps(found))
                Path(name, "body").replace(body)
                Path(name, "head").replace(head)
        return json.loads(head.read_text()), body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Cache
    origin = ""

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        self.send_response(HTTPStatus.OK)
        self.end_headers()
        self.origin = f"https://{self.path.removesuffix(':443')}"
        context = self.server.authority.context_for(self.path.rpartition(":")[0])
        self.request = context.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self) -> None:
        asked = {key: self.headers[key] for key in _ASKED if key in self.headers}
        try:
            head, body = self.server.answer(self.command, self.origin + self.path, asked)
        except OSError as error:
            self.send_error(HTTPStatus.BAD_GATEWAY, explain=str(error))
            return
        headers = head["headers"]
        is_known = any(headers.get(fact, "") == self.headers[question] for question, fact in _UNCHANGED.items())
        self.send_response(HTTPStatus.NOT_MODIFIED if is_known else head["status"])
        for key, value in headers.items():
            if not (is_known and key.startswith("Content-")):
                self.send_header(key, value)
        self.end_headers()
        if not is_known:
            with body.open("rb") as file:
                shutil.copyfileobj(file, self.wfile, _CHUNK)

    do_HEAD = do_GET
