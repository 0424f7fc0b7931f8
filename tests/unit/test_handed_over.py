"""Problems on their way from the Pulumi program to `gpurig`."""

import pytest

from gpurig.base.problems import JSON_VARIABLE, refuse
from gpurig.state.pulumi_errors import explain


@pytest.mark.parametrize(
    ("secret", "code"), [("absent", "data-loss"), ('"error"', "data-loss"), ("data-", "pulumi-error")]
)
def test_a_refusal_stays_an_error_whatever_pulumi_masks_in_it(secret, code, monkeypatch):
    monkeypatch.setenv(JSON_VARIABLE, "1")
    printed = refuse("data-loss", "machine.type", "It is lost.", "Undo it.").handed_over()
    masked = printed.replace(secret, secret.replace(secret.strip('"'), "[secret]"))
    [problem] = explain(f"error: {masked}")
    assert (problem.severity, problem.code, problem.path, problem.fix) == ("error", code, "machine.type", "Undo it.")
