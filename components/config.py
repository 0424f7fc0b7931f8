"""Turns the config that Pulumi hands the program into a Spec."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pulumi

from gpurig.base.problems import Problem
from gpurig.base.secret import Place, Secret, is_secure, leaves, with_leaves
from gpurig.config import config_keys, stackfile
from gpurig.config.parse import parse_spec
from gpurig.config.secret_keys import kind_at
from gpurig.spec import Spec
from gpurig.spec.values import scalar_text
from gpurig.state.decryption import with_decrypted

from .pulumi_internals import is_secret_key, whole_config
from .secret_inputs import require_decrypted, secret_labels

_FOLDER_VARIABLE = "GPURIG_STACK_FOLDER"


def this_spec() -> Spec:
    decoded = {key: _decoded(value) for key, value in whole_config().items()}
    config, problems = config_keys.normalize_config(decoded, pulumi.get_project())
    # The file and the config both report a duplicate key, each in its own words, so report it once.
    in_file = _problems_in_file()
    problems = in_file + [one for one in problems if one.path not in {problem.path for problem in in_file}]
    for problem in problems:
        if problem.severity == "warning":
            pulumi.warn(str(problem))
    folder = Path(os.environ.get(_FOLDER_VARIABLE, "stacks"))
    return spec_to_deploy(with_leaves(config, _secrets_in(config)), folder, problems)


def spec_to_deploy(config: Mapping[str, Any], folder: Path | None = None, found: Iterable[Problem] = ()) -> Spec:
    """Returns the parsed Spec. Resources declared from now on get the secrets in place of their markers."""
    spec = parse_spec(with_decrypted(config), folder, found=found)
    require_decrypted(spec)
    for transformation in secret_labels(spec):
        pulumi.runtime.register_stack_transformation(transformation)
    return spec


def _own_file() -> Path:
    return Path("stacks", f"Pulumi.{pulumi.get_stack()}.yaml")


def _problems_in_file() -> list[Problem]:
    """Returns problems that Pulumi hides by dropping or changing keys. `gpurig` has checked any file it copied."""
    path = _own_file()
    if _FOLDER_VARIABLE in os.environ or not path.is_file():
        return []
    return stackfile.read(path, pulumi.get_project(), needs_config=False)[1]


def _decoded(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:
        return value


def _secrets_in(config: Mapping[str, Any]) -> dict[Place, Secret]:
    """Returns the config's secrets. Pulumi tells only which sections held one, so the stack file tells which values.

    A value that is not in the file, as from an ESC environment or --config-file, is secret wherever its key allows it.
    """
    marked = filter(is_secret_key, whole_config())
    keys = {config_keys.config_key(key, pulumi.get_project()) for key in marked}
    sections = {key: config[key] for key in keys if key.startswith(config_keys.PREFIX)}
    written = dict(leaves(_written_config())) if sections else {}
    found: dict[Place, Secret] = {}
    for place, value in leaves(sections):
        text = scalar_text(value)
        # A whole section may have been set as one secret.
        if secure := [place[:end] for end in range(1, len(place) + 1) if is_secure(written.get(place[:end]))]:
            found[secure[0]] = Secret(text)
        elif kind_at(place) and text not in ("", "auto", scalar_text(written.get(place))):
            found[place] = Secret(text)
    return found


def _written_config() -> Any:
    path = Path(os.environ.get("GPURIG_STACK_FILE") or _own_file())
    return stackfile.read(path, pulumi.get_project(), needs_config=False)[0].get("config", {}) if path.is_file() else {}
