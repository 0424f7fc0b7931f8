"""How `plan` and `diff` show variables, buckets and services."""

import json

import pytest
from support.review import diff, write
from typer.testing import CliRunner

from gpurig.cli.app import app

STACK = """
config:
  gpurig:machine: {cloud: sandbox, gpu: none}
  gpurig:software: {driver: {source: preinstalled}, environments: {mine: {packages: [six]}}}
  gpurig:env: {MODE: planted-plain}
  gpurig:secrets: {HF_TOKEN: planted-secret}
  gpurig:buckets: {/mnt/in: s3://inputs/a, /mnt/out: {url: s3://outputs, writable: true}}
  gpurig:services: {llm: {run: [python, -m, http.server], port: 8000}}
"""


@pytest.fixture
def file(tmp_path):
    write(tmp_path, {"rig.yaml": STACK})
    return str(tmp_path / "rig.yaml")


def test_plan_names_them_without_any_value(file):
    text, as_json = (CliRunner().invoke(app, ["plan", file, *more]).stdout for more in ([], ["--json"]))
    lines = ["env: MODE", "secrets: HF_TOKEN", "bucket /mnt/in: s3://inputs/a, read-only", "service llm: port 8000"]
    assert set(lines) <= set(text.splitlines()) and "planted" not in text + as_json
    assert json.loads(as_json)["buckets"][1] == {"folder": "/mnt/out", "url": "s3://outputs", "writable": True}


@pytest.mark.parametrize(
    ("edit", "verdict", "detail"),
    [
        ("secrets.HF_TOKEN=planted-new", "Reinstalls nothing. Restarts service llm.", "changes `HF_TOKEN`."),
        ("env.NEW=planted-new", "Reinstalls nothing. Restarts service llm.", "adds `NEW`."),
        ("services.llm.env.API_KEY=planted-new", "Reinstalls nothing. Restarts service llm.", "adds `API_KEY`."),
        ("services.web={run: serve, port: 9000}", "Reinstalls nothing. Starts service web.", "| none | port 9000 |"),
        ("services={}", "Stops service llm.", "the service is stopped"),
        ("buckets={/mnt/in: s3://inputs/b}", "Restarts service llm.", "writable | none |"),
    ],
)
def test_diff_words_an_edit(file, edit, verdict, detail):
    said = diff(file, "--base", file, f"--set={edit}").stdout
    assert verdict in said.splitlines()[0] and detail in said and "planted" not in said, said


@pytest.mark.parametrize(("machine", "restarts"), [("gcp, gpu: L4", True), ("sandbox, gpu: none", False)])
def test_any_rerun_of_verify_restarts_the_services_of_a_machine_with_a_gpu(tmp_path, machine, restarts):
    services = "gpurig:services: {llm: {run: serve, port: 8000}}"
    write(tmp_path, {"rig.yaml": f"config:\n  gpurig:machine: {{cloud: {machine}}}\n  {services}\n"})
    said = diff(str(tmp_path / "rig.yaml"), "--base", str(tmp_path / "rig.yaml"), "--set=steps.mine=true").stdout
    assert "Reruns mine, verify." in said
    assert ("Restarts service llm." in said, "stopped while `verify` uses the GPU" in said) == (restarts, restarts)
