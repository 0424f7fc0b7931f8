"""Fetches a source's bytes, and turns any unexpected content into a refusal that names the source."""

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

_STRUCTURE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
_FORMAT_ERRORS = (EOFError, OSError, BadZipFile, csv.Error, yaml.YAMLError, zlib.error)


@dataclass(frozen=True)
class Credit:
    name: str
    url: str
    revision: str
    date: str
    licence: str
    copyright: str


def read(location: str) -> bytes:
    """Returns the contents of a URL or a file."""
    is_url = location.startswith(("https://", "http://"))
    try:
        if is_url:
            with urlopen(location, timeout=60) as response:
                return bytes(response.read())
        return Path(location).read_bytes()
    except (OSError, HTTPException, ValueError) as error:
        message, fix = f"Cannot read this: {error}.", "Check the revision, or name a local copy."
        raise refuse("download-failed" if is_url else "bad-file", location, message, fix) from error


def download_wheel(requirement: str) -> bytes:
    """Downloads with pip, which knows the maintainer's index and proxy. Unlike an sdist, a wheel runs no code."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        options = ["--no-deps", "--only-binary=:all:", "--dest", folder]
        done = subprocess.run([*pip, *options, requirement], capture_output=True, encoding="utf-8")
        if done.returncode:
            message = f"pip failed: {done.stderr.strip()}"
            raise refuse("download-failed", requirement, message, "Check the version, or name a local copy.")
        return next(Path(folder).glob("*.whl")).read_bytes()


@contextmanager
def parsing(name: str, data: bytes) -> Iterator[None]:
    fix = "Get a whole copy. If its layout has changed, adapt gpurig/catalog/rebuild."
    if not data.strip():
        raise refuse("bad-file", name, "This source is empty.", fix)
    try:
        yield
    except (*_STRUCTURE_ERRORS, *_FORMAT_ERRORS) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise refuse("bad-file", name, f"This source is truncated or reshaped: {detail}.", fix) from error


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def expect_licence(text: str, licence: str) -> None:
    expect(licence in text, f"it no longer names its licence, {licence}")
