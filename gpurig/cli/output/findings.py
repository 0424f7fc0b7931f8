"""Prints the doctor's findings."""

from collections.abc import Sequence
from dataclasses import asdict

from gpurig.base.problems import Problem
from gpurig.cli.output.report import Report, printable
from gpurig.doctor.finding import Finding

_MAX_CAUSES = 3


def show_findings(report: Report, findings: Sequence[Finding], fail: bool = True) -> None:
    """Prints the findings in order and sets the `findings` field. With `fail`, an error makes the exit status 1."""
    report.fields["findings"] = [asdict(finding) for finding in findings]
    if not report.as_json:
        for number, finding in enumerate(findings, 1):
            report.say(f"{number}. " + "\n   ".join(describe(finding)) + "\n")
    errors = dict.fromkeys(finding.cause for finding in findings if finding.severity == "error")
    if errors and fail:
        report.note([Problem("error", "machine-error", "", f"Found {', '.join(errors)}.")])


def show_causes(report: Report, findings: Sequence[Finding]) -> None:
    """Prints the likeliest causes of a failure that is reported separately, without the harmless findings."""
    if causes := [finding for finding in findings if finding.severity != "info"]:
        show_findings(report, causes[:_MAX_CAUSES], fail=False)


def describe(finding: Finding) -> list[str]:
    rows = [("seen", finding.evidence), ("fix", finding.fix), ("confirm", finding.confirm)]
    rows += [("could be", f"{candidate.cause}: {candidate.confirm}") for candidate in finding.candidates]
    lines = [f"{finding.cause} ({finding.severity}): {finding.summary}"]
    lines += [f"{label + ':':<9} {text}" for label, text in rows if text]
    return [printable(line) for line in lines]
