"""Parses a stack's config into a Spec, or into problems that each name a key and a remedy."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpurig.base import paths
from gpurig.base.problems import Code, Problem, Refused, refuse
from gpurig.base.secret import is_gpurig_key, leaves, without_tokens
from gpurig.clouds import REGISTRY, UNLISTED
from gpurig.config.config_keys import keys_at
from gpurig.config.defaults import with_defaults
from gpurig.config.secret_keys import parsed_with_markers
from gpurig.spec import Spec
from gpurig.spec.values import Invalid, shortened


def parse_spec(
    config: Mapping[str, Any], folder: Path | None = None, project: Path | None = None, found: Iterable[Problem] = ()
) -> Spec:
    """Returns the Spec for a config's `gpurig:` keys, or raises Refused with the errors in `found` and every mistake.

    Files that the config names are looked up in `folder`, which contains the stack file, and then in `project`.
    """
    errors = [problem for problem in found if problem.severity == "error"]
    try:
        spec = parsed_with_markers(config, lambda plain: _validated(plain, folder, project or paths.project_dir()))
    except Refused as refused:
        # A misread value may also fail validation, which should not be reported as a second mistake.
        reported = {problem.path for problem in errors}
        raise Refused([*errors, *(problem for problem in refused.problems if problem.path not in reported)]) from None
    if errors:
        raise Refused(errors)
    return spec


def _validated(config: Mapping[str, Any], folder: Path | None, project: Path) -> Spec:
    own = {key.removeprefix("gpurig:"): value for key, value in config.items() if is_gpurig_key((key,))}
    try:
        context = {"folders": [folder or project / "stacks", project], "clouds": REGISTRY, "unlisted": UNLISTED}
        spec = with_defaults(Spec.model_validate(own, context=context))
    except ValidationError as error:
        raise Refused(problems_from(error)) from None
    for place, value in leaves(own):
        # YAML and command lines can hold half of a character, which Pulumi cannot send.
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            path = ".".join(part for part in place if isinstance(part, str))
            raise refuse("invalid-value", shortened(path), "This text is not valid Unicode.", "Type it again.")
    return spec


def problems_from(error: ValidationError) -> list[Problem]:
    details = error.errors()
    # A list whose only item is wrong is also reported as empty.
    parents = {detail["loc"][:-1] for detail in details if detail["loc"] and isinstance(detail["loc"][-1], int)}
    return [_explain(detail) for detail in details if detail["loc"] not in parents]


def _explain(detail: ErrorDetails) -> Problem:
    location, given, context = detail["loc"], detail["input"], detail.get("ctx", {})
    path = ".".join(str(part) for part in location if isinstance(part, str))
    code: Code = "invalid-value"
    match detail["type"]:
        case "extra_forbidden" | "invalid_key":
            known = keys_at(location[:-1])
            close = difflib.get_close_matches(str(location[-1])[:100].lower(), known, n=1)
            fix = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
            return Problem("error", "unknown-key", shortened(path), "Unknown key.", fix)
        case "missing":
            code, message = "missing-key", "This key is required."
            first, *others, last = REGISTRY
            clouds = f"Add `cloud: {first}`, `{'`, `'.join(others)}` or `{last}` under gpurig:machine."
            fix = clouds if path in ("machine", "machine.cloud") else "Add it."
        case "value_error" if isinstance(error := context["error"], Invalid):
            code, message, fix = error.code, error.message, error.fix
        case "value_error":
            message, fix = "", str(context["error"])
        case "literal_error":
            message, fix = f"{given!r} is not supported.", f"Write {context['expected']}."
        case "model_type":
            message, fix = f"{given!r} is not a section.", f"Put keys under it: {', '.join(keys_at(location))}."
        case _:
            message, fix = f"{given!r} does not fit.", f"{detail['msg']}."
    return Problem("error", code, shortened(path), shortened(without_tokens(message), 500), shortened(fix, 1000))
