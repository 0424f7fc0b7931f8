"""Local servers that answer the clouds' real clients."""

import json
import os
import socket
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import botocore.session
import pytest
from googleapiclient import discovery_cache

# Reading the clients' models anew would take a fifth of a second in every test.
_BUNDLED, _LOADER = discovery_cache.get_static_doc, cache(botocore.session.create_loader)
_CALLED = {
    "projects": ["get"],
    "regions": ["get"],
    "zoneOperations": ["get", "list"],
    "instances": ["getGuestAttributes", "aggregatedList", "get", "list", "resume", "start", "stop"],
}
_CALLED |= {"disks": ["aggregatedList"], "addresses": ["aggregatedList"]}
_CALLED |= {kind: ["list"] for kind in ("snapshots", "images", "networks")}


@cache
def compute_document():
    """Compute's bundled discovery document, cut to what is called."""
    whole = json.loads(_BUNDLED("compute", "v1"))
    resources = {
        name: {"methods": {method: whole["resources"][name]["methods"][method] for method in methods}}
        for name, methods in _CALLED.items()
    }
    reply = {"id": "", "type": "object", "properties": {"nextPageToken": {"type": "string"}}}
    schemas = {method["response"]["$ref"]: reply for one in resources.values() for method in one["methods"].values()}
    return whole | {"resources": resources, "schemas": schemas | {"Quota": whole["schemas"]["Quota"]}}


def _document(name, version):
    return json.dumps(compute_document()) if name == "compute" else _BUNDLED(name, version)


class Request(NamedTuple):
    method: str
    path: str
    # Of the query, and of a form or JSON body.
    values: dict
    headers: dict


class Server:
    """`replies` maps the end of a path, or an AWS action, to a body, a (status, body), or a function of the request."""

    def __init__(self, url):
        self.url, self.replies, self.requests = url, {}, []

    def answer(self, request):
        self.requests.append(request)
        action = request.values.get("Action") or request.headers.get("x-amz-target") or request.path
        reply = next((reply for end, reply in self.replies.items() if action.endswith(end)), google_error(404, "No"))
        reply = reply(request) if callable(reply) else reply
        return reply if isinstance(reply, tuple) else (200, reply)


def google_error(status, message):
    return status, {"error": {"code": status, "message": message}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        values = dict(parse_qsl(url.query)) | (json.loads(body) if body.startswith("{") else dict(parse_qsl(body)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, reply = self.server.cloud.answer(Request(self.command, url.path, values, headers))
        data = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Meanwhile, a client that turns to any other host fails the test."""
    resolve, strays = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            strays.append(host)
            raise OSError(f"a test must not contact {host}")
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as http:
        patch.setattr(socket, "getaddrinfo", loopback_only)
        patch.setattr(discovery_cache, "get_static_doc", _document)
        patch.setattr(botocore.session, "create_loader", _LOADER)
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        http.cloud = Server(f"http://127.0.0.1:{http.server_port}")
        threading.Thread(target=http.serve_forever, args=(0.001,), daemon=True).start()
        try:
            yield http.cloud
        finally:
            http.shutdown()
    assert not strays


def gcp_settings(server):
    return {
        "gcp:project": "lab",
        "gcp:accessToken": "own-token",
        "gcp:computeCustomEndpoint": f"{server.url}/compute/v1/",
        "gcp:cloudQuotasCustomEndpoint": f"{server.url}/quotas/v1/",
        "gcp:iamCredentialsCustomEndpoint": f"{server.url}/iam/v1/",
    }


def aws_settings(server):
    endpoints = [dict.fromkeys(("ec2", "servicequotas", "sts"), server.url)]
    return {"aws:accessKey": "OWNKEY", "aws:secretKey": "secret", "aws:endpoints": json.dumps(endpoints)}
