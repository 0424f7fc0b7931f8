"""Diagnoses a log by matching it against the rules."""

import io
from collections.abc import Iterator, Mapping
from functools import cache
from typing import IO, get_args

from gpurig.base.problems import Severity
from gpurig.doctor.causes import Rule, Weight, causes
from gpurig.doctor.finding import BENIGN, Candidate, Finding
from gpurig.doctor.phrases import Finder, Sighting
from gpurig.doctor.text import windows


def diagnose(text: str) -> list[Finding]:
    """Returns the findings, with the likeliest root cause first. The list is empty if nothing is recognised."""
    return diagnose_stream(io.BytesIO(text.encode(errors="replace")))


def diagnose_stream(stream: IO[bytes]) -> list[Finding]:
    findings: dict[tuple[str, str], Finding] = {}
    for name, rule, sighting in sorted(_matches(_finder().first_sightings(windows(stream))), key=_rank):
        # Each cause is reported once, with its best evidence, but each kind of harmless line gets its own finding.
        findings.setdefault((name, rule.summary if name == BENIGN else ""), _finding(name, rule, sighting))
    return list(findings.values())


@cache
def _finder() -> Finder:
    return Finder(phrase for cause in causes().values() for rule in cause.rules for phrase in rule.phrases)


def _matches(seen: Mapping[str, Sighting]) -> Iterator[tuple[str, Rule, Sighting]]:
    for name, cause in causes().items():
        for rule in cause.rules:
            is_given = rule.given is None or any(phrase in seen for phrase in rule.given)
            if is_given and not any(phrase in seen for phrase in rule.unless or ()):
                yield from ((name, rule, seen[phrase]) for phrase in rule.says if phrase in seen)


def _rank(match: tuple[str, Rule, Sighting]) -> tuple[int, int, tuple[int, int]]:
    """Returns the sort key. The earlier match wins a tie, since later errors tend to be caused by earlier ones."""
    _, rule, sighting = match
    return get_args(Severity).index(rule.severity), get_args(Weight).index(rule.weight), sighting.place


def _finding(name: str, rule: Rule, sighting: Sighting) -> Finding:
    cause = causes()[name]
    candidates = [name, *rule.candidates] if rule.candidates else []
    return Finding(
        cause=name,
        severity=rule.severity,
        summary=rule.summary or cause.summary,
        evidence=sighting.line,
        fix=rule.fix or cause.fix,
        confirm=cause.confirm,
        candidates=tuple(Candidate(other, causes()[other].confirm) for other in candidates),
    )
