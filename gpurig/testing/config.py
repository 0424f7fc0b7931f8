"""Builds the config that Pulumi would hand a program, with no passphrase."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpurig.base.problems import refuse
from gpurig.base.secret import is_secure, leaves, marker_of, name_of, with_leaves
from gpurig.config import bounded_yaml
from gpurig.config.secret_keys import kind_at
from gpurig.testing.mocks.gcp import PROJECT


class Config(NamedTuple):
    texts: dict[str, str]
    secret_keys: list[str]
    # The marker of each encrypted value, by the value that stands in for it.
    hidden: dict[str, str]


def document_in(path: Path) -> dict[str, Any]:
    """Returns the content of Pulumi.yaml or of a stack's file, or nothing if there is no such file."""
    document = (bounded_yaml.load(path.read_bytes()) if path.is_file() else None) or {}
    if not isinstance(document, dict) or not isinstance(document.get("config") or {}, dict):
        raise refuse("bad-file", str(path), "This is not one of Pulumi's files.", "Check the path.")
    return document


def namespaced(config: Mapping[str, Any], project: str) -> dict[str, Any]:
    return {key if ":" in key else f"{project}:{key}": value for key, value in config.items()}


def defaults_in(project_file: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config that Pulumi.yaml gives every stack."""
    entries = (project_file.get("config") or {}).items()
    return {key: one.get("value", one.get("default")) if isinstance(one, dict) else one for key, one in entries}


def config_of(values: Mapping[str, Any], secrets: Mapping[str, str], project: str) -> Config:
    """Returns the config as text. An encrypted value is taken from `secrets` by its path, or else made up."""
    values = {"gcp:project": PROJECT} | {key: value for key, value in values.items() if value is not None}
    revealed, hidden = {}, {}
    for place in (place for place, value in leaves(values) if is_secure(value)):
        name = name_of(place)
        if (text := secrets.get(name, secrets.get(name.removeprefix(f"{project}:")))) is None:
            digest, kind = hashlib.sha256(name.encode()).digest(), kind_at(place)
            text = kind.stand_in(digest) if kind else f"secret-{digest.hex()[:8]}"
            hidden[text] = marker_of(place)
        revealed[place] = text
    values = with_leaves(values, revealed)
    texts = {key: value if isinstance(value, str) else json.dumps(value, default=str) for key, value in values.items()}
    return Config(texts, sorted({str(place[0]) for place in revealed}), hidden)


def with_secret(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Returns the config with an encrypted value at this path, as after `pulumi config set --secret --path`."""
    if any(name_of(place) == key.removeprefix("gpurig:") for place, value in leaves(values) if is_secure(value)):
        return dict(values)
    first, dot, rest = key.partition(".")
    inner = values.get(first)
    return {**values, first: with_secret(inner if isinstance(inner, dict) else {}, rest) if dot else {"secure": ""}}
