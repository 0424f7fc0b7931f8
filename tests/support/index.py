"""A package index on loopback, with small packages that only have metadata, for the real uv to resolve."""

import hashlib
import io
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from uv import find_uv_bin


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Index:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url

    def wheel(self, name, version, *requires, tag="py3-none-any", under=""):
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", _metadata(name, version, requires))
            wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        return self._publish(self.folder / under / name, f"{stem}-{tag}.whl", data.getvalue())

    def source(self, name, version, *requires):
        stem, text = f"{name.replace('-', '_')}-{version}", _metadata(name, version, requires).encode()
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
            (entry := tarfile.TarInfo(f"{stem}/PKG-INFO")).size = len(text)
            archive.addfile(entry, io.BytesIO(text))
        return self._publish(self.folder / name, f"{stem}.tar.gz", data.getvalue())

    def _publish(self, folder, file, data):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(data)
        with (folder / "index.html").open("a") as page:
            page.write(f'<a href="{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>')
        return hashlib.sha256(data).hexdigest()

    def uv(self, folder, *arguments):
        command = [
            find_uv_bin(),
            "--quiet",
            "--no-cache",
            "--no-python-downloads",
            *arguments,
            "--default-index",
            self.url,
        ]
        subprocess.run(command, cwd=folder, check=True)


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {one}" for one in requires), ""])


@contextmanager
def serving(folder):
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Index(folder, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def repository(folder, name):
    """Returns the commit of a new repository with one package, which is tagged v1."""
    backend = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    write(folder, {"pyproject.toml": f'[project]\nname = "{name}"\nversion = "1"\n{backend}', f"{name}.py": ""})
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"], ["tag", "v1"]):
        subprocess.run([*git, *command], check=True)
    return subprocess.run([*git, "rev-parse", "HEAD"], check=True, capture_output=True, text=True).stdout.strip()
