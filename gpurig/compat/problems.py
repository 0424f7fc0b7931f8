"""Turns a judgement into problems that name a stack file's keys, or the flags of `gpurig check`."""

from collections.abc import Callable

from gpurig.base.problems import Code, Problem
from gpurig.compat.judge import Judgement


def problems_of(
    judgement: Judgement, path: Callable[[str], str], advice: Callable[[str, str | None], str]
) -> list[Problem]:
    """Returns the problems. `path` names a part of the request, and `advice` says how to change or omit it."""
    fix = f"The nearest that works: {'; '.join(advice(*change) for change in judgement.nearest.items())}."
    problems = []
    for finding in judgement.findings:
        where = path(finding.parts[0])
        if finding.verdict == "unknown":
            code: Code = "not-in-catalog" if finding.rule == "not-in-catalog" else "not-checked"
            problems.append(Problem("warning", code, where, finding.message, "It may or may not work."))
        elif judgement.solution:
            note = "Continuing, because the rule is ignored."
            problems.append(Problem("warning", "incompatible", where, finding.message, note, finding.rule))
        else:
            # Name a part that the fix tells the user to change.
            to_change = min(judgement.nearest, key=lambda part: part not in finding.parts, default=finding.parts[0])
            problems.append(Problem("error", "incompatible", path(to_change), finding.message, fix, finding.rule))
    return problems
