"""What `up` says of the clouds' refusals, in the providers' own layout."""

import json
import re
from dataclasses import asdict
from textwrap import indent
from types import SimpleNamespace

import pytest

from gpurig.base.problems import JSON_MARK, JSON_VARIABLE, Problem, Refused
from gpurig.cli.output.failed import explain_failed_update
from gpurig.cli.output.report import Report
from gpurig.state import pulumi_errors
from gpurig.state.target import Kind

STOCK_OUT = (
    "Error waiting for instance to create: The zone 'projects/lab/zones/us-central1-b' does not have enough resources"
    " available to fulfill the request.  '(resource type:compute)'."
)
WHERE_ELSE = (
    "A n1-standard-8 VM instance with 1 nvidia-tesla-t4 accelerator(s) is currently unavailable in the us-central1-b"
    " zone. Consider trying your request in the us-central1-f zone(s)."
)


def failed(*paragraphs):
    text = "\n    \n    \n    ".join(paragraphs)
    return f"Diagnostics:\n    error: 1 error occurred:\n    \t* {text}\n\n    error: update failed\n"


def test_a_stock_out_keeps_the_paragraph_that_names_zones_with_stock():
    [problem] = pulumi_errors.explain(failed(STOCK_OUT, WHERE_ELSE, "Troubleshooting documentation"))
    assert (problem.code, problem.path, problem.message) == ("stock-out", "machine.zones", f"{STOCK_OUT} {WHERE_ELSE}")
    assert [problem.message for problem in pulumi_errors.explain(failed(WHERE_ELSE))] == [WHERE_ELSE]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 0.0 globally.", "machine.gpu"),
        ("Quota 'PREEMPTIBLE_NVIDIA_T4_GPUS' exceeded.  Limit: 0.0 in region us-central1.", "machine.gpu"),
        ("The GPUS-ALL-REGIONS-per-project quota maximum has been exceeded", "machine.gpu"),
        ("Quota 'N2_CPUS' exceeded.  Limit: 8.0 in region us-central1.", "machine.type"),
        ("Quota 'SSD_TOTAL_GB' exceeded.  Limit: 250.0 in region us-central1.", "disks"),
        ("Quota 'NETWORKS' exceeded.  Limit: 5.0 globally.", "network.subnet"),
        ("Quota 'IN_USE_ADDRESSES' exceeded.  Limit: 4.0 in region us-central1.", "network.publicAddress"),
        ("Quota 'SNAPSHOTS' exceeded.  Limit: 1000.0 globally.", ""),
        ("api error VcpuLimitExceeded: You have requested more vCPU capacity", "machine.type"),
        ("api error MaxSpotInstanceCountExceeded: Max spot instance count exceeded", "machine.provisioning"),
        ("api error AddressLimitExceeded: The maximum number of addresses has been reached.", "network.publicAddress"),
        ("api error VpcLimitExceeded: The maximum number of VPCs has been reached.", "network.subnet"),
        ("api error InternetGatewayLimitExceeded: The maximum number has been reached.", "network.subnet"),
    ],
)
def test_a_quota_error_is_put_down_to_the_key_that_draws_on_that_quota(text, key):
    [problem] = pulumi_errors.explain(failed(text))
    assert pulumi_errors.is_over_quota(text)
    assert (problem.code, problem.path, "docs/planning.md#quota" in problem.fix) == ("quota", key, True)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("api error InvalidParameterCombination: The specified instance type is not eligible for Free Tier.", "paid"),
        (
            "googleapi: Error 403: Compute Engine API has not been used in project lab before or it is disabled.",
            "gcloud services enable compute.googleapis.com --project lab`",
        ),
        (
            "googleapi: Error 403: Kubernetes Engine API has not been used in project lab before or it is disabled.",
            "gcloud services enable container.googleapis.com --project lab`",
        ),
    ],
)
def test_a_new_account_is_told_what_it_lacks(text, remedy):
    [problem] = pulumi_errors.explain(failed(text))
    assert (problem.code, remedy in problem.fix) == ("cloud-error", True)


OWN = (
    Problem("error", "over-budget", "limits.hourlyCost", "It costs $3. That is too much.", "Raise the limit.", "cost"),
    Problem("error", "conflict", "", 'Another "one",\nof two lines.'),
)


def test_a_refusal_of_our_own_arrives_whole_beside_a_clouds_error(monkeypatch):
    monkeypatch.setenv(JSON_VARIABLE, "1")
    output = indent(f"error: {Refused(OWN).handed_over()}\nerror: no route\n", "    ") + "error: update failed"
    assert pulumi_errors.explain(output) == [*OWN, Problem("error", "pulumi-error", "", "no route")]


def test_under_bare_pulumi_a_refusal_is_only_text():
    assert Refused(OWN).handed_over() == str(Refused(OWN))


DENIED = "googleapi: Error 403: Required 'compute.instances.create' permission for 'projects/lab/zones/a', forbidden"
LOOKUP = Problem("error", "cloud-error", "gcp:project", "Could not look up x: oauth2: cannot fetch token", "See docs.")
NO_FUNDS = "api error InvalidParameterCombination: The specified instance type is not eligible for Free Tier."


@pytest.mark.parametrize(
    ("output", "causes"),
    [
        (failed(DENIED), ["cloud-permission-denied"]),
        ('    error: resource "vm" cannot be deleted\n    because it is protected.', ["pulumi-resource-protected"]),
        ("code: 255\n stdout: \n stderr: error: Missing required configuration key", ["pulumi-config-missing"]),
        (f"    error: {LOOKUP}\n    {JSON_MARK}{json.dumps([asdict(LOOKUP)])}", ["cloud-credentials"]),
        # What gpurig explains is not explained again.
        (failed(STOCK_OUT, WHERE_ELSE), []),
        (failed(NO_FUNDS), []),
        (failed(STOCK_OUT) + failed(DENIED), ["cloud-permission-denied"]),
        # Progress and warnings are not the failure's cause.
        (f"  vm creating: No space left on device\n{failed('odd')}    warning: {DENIED}\n", []),
    ],
)
def test_the_doctor_names_the_cause_of_an_error_that_gpurig_only_passes_on(output, causes, capsys):
    report = Report(as_json=False)
    refused = explain_failed_update(SimpleNamespace(kind=Kind.SANDBOX), report, output)
    assert [finding["cause"] for finding in report.fields.get("findings", [])] == causes
    assert re.findall(r"(?m)^\d\. (\S+)", capsys.readouterr().out) == causes
    assert list(refused.problems) == pulumi_errors.explain(output)
