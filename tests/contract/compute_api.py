"""A Compute API that holds each request to Google's discovery document, and otherwise only stores what it is sent.

`compute_api.py DOCUMENT RECORD COMMAND...` serves it while the command runs, in a network namespace with nothing but
loopback. RECORD keeps the resources between runs. It knows nothing of quotas, images or what a machine type allows.
It also serves Cloud Storage and IAM, whose documents lie beside DOCUMENT.
"""

import json
import re
import runpy
import socket
import struct
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

# Any port is free in a new namespace.
PORT = 8080
# By the provider's name for each. It reaches service accounts through the endpoint that it calls beta.
ENDPOINTS = {
    name: f"http://127.0.0.1:{PORT}/{name.removesuffix('_beta')}/v1/" for name in ("compute", "storage", "iam_beta")
}
_LINK = "https://www.googleapis.com/compute/v1/"
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "array": list, "object": dict}
# What Google provides, and the provider reads before it creates a VM or a disk. Every image name is a family's.
_PROVIDED = re.compile(r"projects/[^/]+(/zones/[^/]+(/(machine|disk)Types/[^/]+)?|/global/images/family/.+)?")
_LISTED = {
    "compute.regions.list": [{"name": "us-central1"}],
    "compute.zones.list": [{"name": f"us-central1-{letter}", "region": "/regions/us-central1"} for letter in "ab"],
}


def faults(value, shape, schemas, where):
    """Each field that the document does not have, and each value outside its type, enum or pattern."""
    shape = schemas[shape["$ref"]] if "$ref" in shape else shape
    # The provider sends some of the enums that are not set as empty text.
    if value is None or shape["type"] == "any" or (value == "" and "enum" in shape):
        return
    # The document calls a 64-bit number a string, and Google's JSON takes it in either form.
    if shape.get("format") in ("int64", "uint64") and type(value) is int:
        return
    if not isinstance(value, _TYPES[shape["type"]]):
        yield f"{where}: {value!r} is no {shape['type']}"
    elif isinstance(value, list):
        for item in value:
            yield from faults(item, shape["items"], schemas, where)
    elif isinstance(value, dict):
        for key, item in value.items():
            if inner := shape.get("properties", {}).get(key, shape.get("additionalProperties")):
                yield from faults(item, inner, schemas, f"{where}.{key}")
            else:
                yield f"{where}.{key} is not in the discovery document"
    elif "enum" in shape and value not in shape["enum"]:
        yield f"{where}: {value!r} is not one of {', '.join(shape['enum'])}"
    elif "pattern" in shape and not re.fullmatch(shape["pattern"], value):
        yield f"{where}: {value!r} does not match {shape['pattern']}"


def _methods(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from _methods(inner)


class Api:
    """Checks each request, and gives those that pass to `serve`."""

    def __init__(self, document, serve):
        self.document, self.serve = document, serve
        self.methods = [
            (method, re.compile(re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", method.get("flatPath", method["path"]))))
            for method in _methods(document)
        ]

    def answer(self, verb, path, query, body):
        path = path.removeprefix("/" + (self.document["servicePath"] or f"{self.document['name']}/"))
        matches = [
            (m, at) for m, pattern in self.methods if m["httpMethod"] == verb and (at := pattern.fullmatch(path))
        ]
        if not matches:
            return 400, f"{verb} {path} is not in the discovery document"
        (method, at), schemas = matches[0], self.document["schemas"]
        known = self.document["parameters"] | method["parameters"]
        found = [f"?{key} is not in the discovery document" for key in query if key not in known]
        parts = {key: part for key, part in at.groupdict().items() if key in known}
        found += [fault for key, part in parts.items() for fault in faults(part, known[key], schemas, key)]
        if "request" in method:
            found += faults(body, method["request"], schemas, method["request"]["$ref"])
        return (400, "; ".join(found)) if found else self.serve(method, path, body)


class Compute:
    def __init__(self, stored):
        self.stored = stored

    def serve(self, method, path, body):
        if method["id"].endswith(".insert"):
            return 200, self._done(self._store(f"{path}/{body['name']}", body))
        if method["httpMethod"] != "GET":
            return 200, self._done(path)
        if path in self.stored:
            return 200, self.stored[path]
        if listed := _LISTED.get(method["id"]):
            return 200, {"items": listed}
        if _PROVIDED.fullmatch(path):
            return 200, {"name": path.rpartition("/")[2], "selfLink": _LINK + path}
        return 404, f"The resource '{path}' was not found"

    def _done(self, path):
        return {"name": "operation", "status": "DONE", "targetLink": _LINK + path}

    def _store(self, path, body):
        """Adds what the provider needs in order to read the resource back."""
        place, collection, name = path.rsplit("/", 2)
        body |= {"selfLink": _LINK + path, "id": str(len(self.stored) + 1)}
        if collection == "addresses":
            body.setdefault("address", "203.0.113.9")
        if collection == "instances":
            body |= {"status": "RUNNING", "zone": _LINK + place}
            # The provider sends [null] for none, and crashes if that is sent back.
            body["scheduling"].pop("nodeAffinities", None)
            for disk in body["disks"]:
                if disk.get("boot"):
                    made = {"name": name, "sizeGb": disk["initializeParams"].get("diskSizeGb")}
                    disk["source"] = _LINK + self._store(f"{place}/disks/{name}", made)
        self.stored[path] = body
        return path


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api, path = self.server.apis[url.path.split("/")[1]], unquote(url.path)
        status, answer = api.answer(self.command, path, dict(parse_qsl(url.query)), json.loads(sent or "{}"))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps(answer if status == 200 else {"error": {"code": status, "message": answer}}).encode()
        )

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = respond

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main(document, record, *command, more=lambda stored: {}):
    """`more` returns further APIs, by the first part of their paths."""
    import fcntl  # collecting the tests must work on Windows

    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        sys.exit(f"Google's provider must run with nothing but loopback, and there is {interfaces}")
    with socket.socket() as control:
        set_flags, up = 0x8914, 1
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    server = Server(("127.0.0.1", PORT), Handler)
    stored, access = (
        json.loads(Path(record).read_bytes()),
        runpy.run_path(str(Path(__file__).with_name("access_api.py"))),
    )
    serving = {"compute": Compute(stored).serve} | {name: partial(access[name], stored) for name in ("storage", "iam")}
    server.apis = more(stored) | {
        name: Api(json.loads(Path(document).with_name(f"{name}.v1.json").read_bytes()), serve)
        for name, serve in serving.items()
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    status = subprocess.run(command, check=False).returncode
    Path(record).write_text(json.dumps(stored))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
