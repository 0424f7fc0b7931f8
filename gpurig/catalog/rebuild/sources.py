"""Get a source's bytes, and turn any surprise in them into a refusal that names the source."""

import csv
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen
from zipfile import BadZipFile

import yaml

from gpurig.base.problems import refuse

_SURPRISES = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    OSError,
    BadZipFile,
    csv.Error,
    yaml.YAMLError,
    zlib.error,
)


@dataclass(frozen=True)
class Credit:
    name: str
    url: str
    revision: str
    date: str
    licence: str
    copyright: str


def read(location: str) -> bytes:
    """The contents of a URL or a file."""
    try:
        if location.startswith(("https://", "http://")):
            with urlopen(location, timeout=60) as response:
                return bytes(response.read())
        return Path(location).read_bytes()
    except (OSError, HTTPException, ValueError) as error:
        raise refuse(location, f"Cannot read this: {error}.", "Check the revision, or name a local copy.") from error


def download_wheel(requirement: str) -> bytes:
    """pip knows the maintainer's index and proxy. Taking only a wheel keeps it from running the package's code."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        done = subprocess.run(
            [*pip, "--no-deps", "--only-binary=:all:", "--dest", folder, requirement],
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            raise refuse(requirement, f"pip failed: {done.stderr.strip()}", "Check the version, or name a local copy.")
        return next(Path(folder).glob("*.whl")).read_bytes()


@contextmanager
def parsing(name: str, data: bytes) -> Iterator[None]:
    fix = "Get a whole copy. If its layout has changed, adapt gpurig/catalog/rebuild."
    if not data.strip():
        raise refuse(name, "This source is empty.", fix)
    try:
        yield
    except _SURPRISES as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise refuse(name, f"This source is truncated or reshaped: {detail}.", fix) from error


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def expect_licence(text: str, licence: str) -> None:
    expect(licence in text, f"it no longer names its licence, {licence}")
