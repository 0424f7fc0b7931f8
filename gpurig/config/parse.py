"""From a stack's config to a Spec, or to problems that each name a key and a remedy."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpurig.base import paths
from gpurig.base.problems import Problem, Refused
from gpurig.clouds import REGISTRY
from gpurig.config.config_keys import UnknownKey, keys_at
from gpurig.config.defaults import with_defaults
from gpurig.config.secret_keys import parsed_with_markers
from gpurig.spec import Spec
from gpurig.spec.values import Invalid, shortened


def parse_spec(
    config: Mapping[str, Any], folder: Path | None = None, project: Path | None = None, found: Iterable[Problem] = ()
) -> Spec:
    """Read the `gpurig:` keys of a stack's config, reporting every mistake at once, after the errors `found` so far.

    The files that it names are in `folder`, which is the stack file's, or else in `project`.
    """
    errors = [problem for problem in found if problem.severity == "error"]
    try:
        spec = parsed_with_markers(config, lambda plain: _validated(plain, folder, project or paths.project_dir()))
    except Refused as refused:
        # A value that is misread may not fit either, which is no second mistake.
        told = {problem.path for problem in errors}
        raise Refused([*errors, *(problem for problem in refused.problems if problem.path not in told)]) from None
    if errors:
        raise Refused(errors)
    return spec


def _validated(config: Mapping[str, Any], folder: Path | None, project: Path) -> Spec:
    own = {
        key.removeprefix("gpurig:"): value
        for key, value in config.items()
        if key.startswith("gpurig:") or ":" not in key
    }
    try:
        context = {"folders": [folder or project / "stacks", project], "clouds": REGISTRY}
        return with_defaults(Spec.model_validate(own, context=context))
    except ValidationError as error:
        details = error.errors()
        # A list whose only item is wrong is also reported as empty.
        parents = {detail["loc"][:-1] for detail in details if detail["loc"] and isinstance(detail["loc"][-1], int)}
        raise Refused(_explain(detail) for detail in details if detail["loc"] not in parents) from None


def _explain(detail: ErrorDetails) -> Problem:
    location, given, context = detail["loc"], detail["input"], detail.get("ctx", {})
    path = ".".join(str(part) for part in location if isinstance(part, str))
    match detail["type"]:
        case "extra_forbidden" | "invalid_key":
            known = keys_at(location[:-1])
            close = difflib.get_close_matches(str(location[-1])[:100].lower(), known, n=1)
            fix = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
            return UnknownKey("error", shortened(path), "Unknown key.", fix)
        case "missing":
            message = "This key is required."
            first, *others, last = REGISTRY
            clouds = f"Add `cloud: {first}`, `{'`, `'.join(others)}` or `{last}` under gpurig:machine."
            fix = clouds if path in ("machine", "machine.cloud") else "Add it."
        case "value_error":
            error = context["error"]
            message, fix = (error.message, error.fix) if isinstance(error, Invalid) else ("", str(error))
        case "literal_error":
            message, fix = f"{given!r} is not supported.", f"Write {context['expected']}."
        case "model_type":
            message, fix = f"{given!r} is not a section.", f"Put keys under it: {', '.join(keys_at(location))}."
        case _:
            message, fix = f"{given!r} does not fit.", f"{detail['msg']}."
    return Problem("error", shortened(path), shortened(message, 500), fix)
