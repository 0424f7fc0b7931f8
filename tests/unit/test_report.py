import pytest

from bootstrap.tools.report import report
from gpurig.cli.output.report import Report


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["a library's chatter\n", "check|passed|a|x | y\n"], "verified"),
        (["check|passed|a|\n", "check|not verified|b|no GPU\n"], "not verified"),
        ([], "not verified"),
    ],
)
def test_a_machine_is_verified_only_when_checks_ran_and_all_passed(lines, status):
    assert report(lines)["status"] == status


@pytest.mark.parametrize(
    ("detail", "is_ready"), [("no GPU on this machine", True), ("the step was skipped", False)], ids=["no-gpu", "skip"]
)
def test_a_machine_without_a_gpu_is_called_ready(capsys, detail, is_ready):
    Report(False).verification(report(["check|passed|a|", f"check|not verified|b|{detail}"]))
    assert capsys.readouterr().out.splitlines()[-1].startswith("Ready.") == is_ready
