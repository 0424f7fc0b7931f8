"""A judgement in the words of whoever asked: a stack file's keys, or the flags of `gpurig check`."""

from collections.abc import Callable

from gpurig.base.problems import Problem
from gpurig.compat.judge import Judgement


def problems_of(
    judgement: Judgement, path: Callable[[str], str], advice: Callable[[str, str | None], str]
) -> list[Problem]:
    """`path` names a part of the request, and `advice` says how to change it or leave it out."""
    fix = f"The nearest that works: {'; '.join(advice(*change) for change in judgement.nearest.items())}."
    problems = []
    for finding in judgement.findings:
        where = path(finding.parts[0])
        if finding.verdict == "unknown":
            problems.append(Problem("warning", where, finding.message, "It may work or not."))
        elif judgement.solution:
            problems.append(
                Problem("warning", where, finding.message, "Going on, as the rule is ignored.", finding.rule)
            )
        else:
            # Point at something that the user is told to change.
            to_change = min(judgement.nearest, key=lambda part: part not in finding.parts, default=finding.parts[0])
            problems.append(Problem("error", path(to_change), finding.message, fix, finding.rule))
    return problems
