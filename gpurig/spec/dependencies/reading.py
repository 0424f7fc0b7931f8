"""What the readers share: the limits on files, a requirement's parts, markers and addresses."""

import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import tomli
from packaging import markers, requirements
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

from gpurig.spec.dependencies import EVERY_PYTHON, PYTHONS, Dependencies, Need, TorchIndex
from gpurig.spec.files import MAX_BYTES, read_text
from gpurig.spec.values import MAX_REQUIREMENT_LENGTH, MAX_REQUIREMENTS, Invalid

MAX_LOCK_BYTES = 10_000_000
MAX_FILES = 200
_LINUX = {
    "implementation_name": "cpython",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_python_implementation": "CPython",
    "platform_release": "6.1.0",
    "platform_system": "Linux",
    "platform_version": "",
    "sys_platform": "linux",
}


@dataclass
class Reader:
    """Reads the files of one project, and keeps the whole within limits."""

    root: Path
    # The files that are being read, outermost first, and all that have been.
    open: list[Path] = field(default_factory=list)
    seen: set[tuple[Path, str]] = field(default_factory=set)
    count: int = 0
    last: str = ""

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def text(self, path: Path, limit: int = MAX_BYTES) -> str:
        self.last = self.name(path)
        return read_text(path, self.last, limit).replace("\r\n", "\n").replace("\r", "\n")

    def is_new(self, path: Path, purpose: str) -> bool:
        """Returns whether the file has yet to be read for this purpose."""
        key = (path.resolve(), purpose)
        is_new = key not in self.seen
        self.seen.add(key)
        if len(self.seen) > MAX_FILES:
            raise Invalid(f"With {self.name(path)} there are over {MAX_FILES} files.", "Include fewer.", "too-large")
        return is_new

    def counted(self, more: int, name: str) -> None:
        self.count += more
        if self.count > MAX_REQUIREMENTS:
            message = f"With {name} there are over {MAX_REQUIREMENTS} requirements."
            raise Invalid(message, "Check that this is the right list.", "too-large")


def toml_in(text: str, name: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise Invalid(f"{name} is not valid TOML: {error}.", "Fix it, or restore it.", "bad-file") from None


def place_of(wanted: str, text: str, name: str) -> str:
    """Returns the file's name with the number of the first line that holds `wanted`, for a parser that gives none."""
    # In quotes first, since a description may mention a package too.
    starts = (f'"{wanted}"', f"'{wanted}'", f'"{wanted}', f"'{wanted}", wanted)
    at = next((found for start in starts if (found := text.find(start)) >= 0), -1)
    return name if at < 0 else f"{name}:{text.count(chr(10), 0, at) + 1}"


@cache
def pythons_for(
    marker: str, extras: frozenset[str] = frozenset(), groups: frozenset[str] = frozenset()
) -> frozenset[str]:
    """Returns the Pythons for which a marker holds on x86-64 Linux."""
    if not marker:
        return EVERY_PYTHON
    # The library knows `extra` only as one name, while Poetry tests it against all that are chosen.
    marker = re.sub(
        r"\bextra *([=!])= *(['\"][^'\"]*['\"])", lambda m: f"{m[2]} {'in' if m[1] == '=' else 'not in'} extras", marker
    )
    parsed = markers.Marker(marker)

    def holds(python: str) -> bool:
        # conda-forge has the last patch release of each series.
        versions = dict.fromkeys(("python_full_version", "implementation_version"), f"{python}.99")
        known = {**_LINUX, **versions, "python_version": python, "extras": extras, "dependency_groups": groups}
        return parsed.evaluate(known, "lock_file")  # type: ignore[arg-type]

    if "version" not in marker:
        return EVERY_PYTHON if holds(PYTHONS[0]) else frozenset()
    return frozenset(filter(holds, PYTHONS))


def public_url(url: str, where: str) -> str:
    """Returns the address, unless it holds a login. Errors never quote it."""
    if re.search(r"://(?!git@)[^/\s]*@|\$\{\w+\}|[?&]\w*(token|key|sig|signature)=", url, re.IGNORECASE):
        fix = "Use an address that needs none. For a private index, set mirrors.pypi as a secret."
        raise Invalid(f"{where}: a login in an address would be stored unencrypted in the state.", fix, "insecure")
    if not re.fullmatch(r"[a-z+]+://[!-~]+", url):
        raise Invalid(f"{where}: {url!r} is not an address.", "Write one such as https://example.com/simple.")
    return url


def need_of(text: str, where: str = "") -> Need:
    """Returns the parts of a requirement as PEP 508 writes it."""
    if len(text) > MAX_REQUIREMENT_LENGTH:
        message = f"{where}: a requirement is over {MAX_REQUIREMENT_LENGTH} characters long."
        raise Invalid(message, "Write one on each line.", "too-large")
    for url in re.findall(r"[a-z+]+://[^\s;]*", text):
        public_url(url, where)
    try:
        parsed = requirements.Requirement(text)
        pythons = pythons_for(str(parsed.marker or ""))
    except (ValueError, RecursionError):
        raise Invalid(f"{where}: {text!r} is not a requirement.", "Write one such as transformers>=5.") from None
    specifier, url = str(parsed.specifier), parsed.url or ""
    if wheel := wheel_parts(url):
        specifier = f"=={wheel[1]}" if is_version(wheel[1]) else ""
    return Need(text, canonicalize_name(parsed.name), where, specifier, frozenset(parsed.extras), url, pythons)


def is_version(text: str) -> bool:
    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))


def wheel_parts(url: str) -> list[str]:
    """Returns the name, version and tags in a wheel's address, or nothing if it is not a wheel's."""
    name = unquote(re.split("[?#]", url)[0].rpartition("/")[2])
    parts = name.removesuffix(".whl").split("-")
    return parts if name.endswith(".whl") and len(parts) >= 5 else []


def pythons_of_wheel(url: str) -> frozenset[str]:
    """Returns the Pythons that can install this wheel on x86-64 Linux."""
    tags = wheel_parts(url)[-3:]
    return _pythons_of_tags(*tags) if tags else frozenset()


@cache
def _pythons_of_tags(interpreters: str, abi: str, platforms: str) -> frozenset[str]:
    if not re.search(r"(^|\.)(any|(many)?linux\w*_x86_64)($|\.)", platforms):
        return frozenset()
    fitting: set[str] = set()
    for kind, minor in re.findall(r"(?:^|\.)(cp|py)3(\d*)", interpreters):
        if kind == "py" or abi == "abi3":
            fitting |= {python for python in PYTHONS if int(python[2:]) >= int(minor or 0)}
        elif abi in ("none", f"cp3{minor}", f"cp3{minor}m"):
            fitting.add(f"3.{minor}")
    return EVERY_PYTHON & fitting


def index_at(url: str, where: str, options: tuple[str, ...], is_only: bool = False) -> Dependencies:
    """Returns what an index adds. PyTorch's only name a variant, since the plan picks the index for that itself."""
    public_url(url, where)
    if "/nightly/cpu" in url:
        return Dependencies(torch_indexes=(TorchIndex("cpu", where, is_only),), options=(f"{options[0]}={url}",))
    if "nightly" not in url and "/test/" not in url:
        if found := re.search(r"pytorch[^+]*/(cu\d+|cpu|xpu|rocm[\d.]+)(/|/torch_stable\.html|/torch/?)?$", url):
            return Dependencies(torch_indexes=(TorchIndex(found[1], where, is_only),))
        if re.search(r"pytorch\.org/whl(/|/torch_stable\.html|/torch/?)?$", url):
            return Dependencies()
    return Dependencies(options=(f"{options[0]}={url}", *options[1:]))
