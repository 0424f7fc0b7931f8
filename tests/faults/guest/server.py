"""Serves one package for curl, apt, uv and conda on the guest's loopback, badly: server.py FOLDER NAME

FOLDER/mode says how: truncated, corrupt or stalled, then `once` or `always`. A corrupt package is a well-formed one
with other content, so that only a checksum can tell.
"""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER, NAME = Path(sys.argv[1]), sys.argv[2]
CONTROL = f"Package: {NAME}\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"
INDEX = {"name": NAME, "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
DEB, WHEEL, CONDA = f"{NAME}.deb", f"{NAME}-1-py3-none-any.whl", f"{NAME}-1-0.tar.bz2"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def deb(content):
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {"DEBIAN/control": CONTROL.encode(), f"usr/share/{NAME}": content}.items():
            Path(folder, "root", name).parent.mkdir(parents=True)
            Path(folder, "root", name).write_bytes(data)
        subprocess.run(["dpkg-deb", "-Znone", "--build", "root", DEB], cwd=folder, check=True)
        return Path(folder, DEB).read_bytes()


def wheel(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(f"{NAME}.txt", content)
        archive.writestr(f"{NAME}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1\n")
        archive.writestr(f"{NAME}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{NAME}-1.dist-info/RECORD", f"{NAME}.txt,,\n")
    return packed.getvalue()


def conda(content):
    path = {"_path": f"{NAME}.txt", "path_type": "hardlink", "sha256": sha256(content), "size_in_bytes": len(content)}
    listed = json.dumps({"paths_version": 1, "paths": [path]}).encode()
    files = {"info/index.json": json.dumps(INDEX).encode(), "info/paths.json": listed, f"{NAME}.txt": content}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:bz2") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def packages(content):
    return {f"{NAME}.run": content, DEB: deb(content), WHEEL: wheel(content), CONDA: conda(content)}


def indexes(good):
    listing = f"{CONTROL}Filename: ./{DEB}\nSize: {len(good[DEB])}\nSHA256: {sha256(good[DEB])}\n"
    record = INDEX | {"sha256": sha256(good[CONDA]), "size": len(good[CONDA])}
    return {
        "/apt/./Packages": listing,
        f"/simple/{NAME}/": f'<a href="/{WHEEL}#sha256={sha256(good[WHEEL])}" data-core-metadata="true">{WHEEL}</a>',
        f"/{WHEEL}.metadata": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 1\n",
        "/conda/noarch/repodata.json": json.dumps({"packages": {CONDA: record}}),
        "/conda/linux-64/repodata.json": '{"packages": {}}',
    }


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(INDEXES.get(self.path, "").encode() or GOOD.get(self.path.rpartition("/")[2]), sent=0)

    def do_GET(self):
        name = self.path.rpartition("/")[2]
        if name not in GOOD:
            return self.answer(INDEXES.get(self.path, "").encode())
        how, _, times = (FOLDER / "mode").read_text().partition(" ")
        if how == "well" or (times == "once" and (FOLDER / "spoiled").exists()):
            return self.answer(GOOD[name])
        (FOLDER / "spoiled").touch()
        if how == "corrupt":
            return self.answer(CORRUPT[name])
        self.answer(GOOD[name], sent=len(GOOD[name]) // 2)
        if how == "stalled":
            # Until the client hangs up.
            self.rfile.read()
        return None

    def answer(self, body, sent=None):
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream")
        self.end_headers()
        self.wfile.write((body or b"")[:sent])


CONTENT = os.urandom(3000)
GOOD, CORRUPT = packages(CONTENT), packages(CONTENT[::-1])
INDEXES = indexes(GOOD)
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
url = f"http://127.0.0.1:{server.server_port}"
(FOLDER / "content").write_bytes(CONTENT)
(FOLDER / "sha256").write_text(sha256(CONTENT))
(FOLDER / "sources.list").write_text(f"deb [trusted=yes] {url}/apt ./\n")
(FOLDER / "apt.conf").write_text(
    f'Dir::Etc::SourceList "{FOLDER}/sources.list"; Dir::Etc::SourceParts "-";\n'
    'Acquire::http::Timeout "1"; Acquire::Retries::Delay "false"; Acquire::http::Proxy "DIRECT";\n'
)
(FOLDER / "url").write_text(url)
server.serve_forever()
