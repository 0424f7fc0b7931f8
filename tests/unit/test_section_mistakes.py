"""Mistakes in variables, buckets and services get one error with the key and the remedy, which quotes no secret."""

import json

import pytest
from typer.testing import CliRunner

from gpurig.cli.app import app

SECRET = "9081726354"


def plan(folder, section, *more):
    file = folder / "Pulumi.rig.yaml"
    text = f"config:\n  gcp:project: p\n  gpurig:machine: {{cloud: gcp, gpu: L4}}\n  gpurig:{section}\n"
    file.write_text(text.replace("$S", SECRET))
    done = CliRunner().invoke(app, ["plan", str(file), "--json", *more], catch_exceptions=False)
    assert SECRET not in done.output
    return [one for one in json.loads(done.stdout)["problems"] if one["severity"] == "error"]


def service(keys):
    return f"services: {{llm: {{port: 8000, {keys}}}}}"


@pytest.mark.parametrize(
    ("section", "path", "words"),
    [
        ("env: {HF_TOKEN=$S}", "env", "a colon and a space"),
        ("secrets: {HF_TOKEN:$S}", "secrets", "a colon and a space"),
        ("secrets: {export WANDB=a.$S}", "secrets", "a colon and a space"),
        ("secrets: {my-key=$S}", "secrets", "a colon and a space"),
        ("secrets: [HF_TOKEN=$S]", "secrets", "no dash and no ="),
        ("secrets: {PIN: $S.10}", "secrets.PIN", "in quotes"),
        ("secrets: {PIN: 0$S}", "secrets.PIN", "in quotes"),
        ("secrets: {PIN: *$S}", "line 4", "in quotes"),
        ("secrets: {PIN: !$S }", "line 4", "in quotes"),
        ("env: {A: 1, B: [$S]}", "env.B", "in quotes"),
        (f"env: {{{'A' * 250}: 1}}", "env", "up to 200"),
        ("buckets: {/mnt/a: {secure: x}}", "buckets./mnt/a", "without --secret"),
        ("services: {llm: HF_TOKEN=$S python a.py}", "services.llm", "Put keys under it"),
        (service("run: HF_TOKEN=$S python a.py"), "services.llm.run", "gpurig:secrets"),
        (service("run: a, environment: [WANDB=$S]"), "services.llm.environment", "under `env`"),
        (service("run: a, environment: WANDB=$S"), "services.llm.environment", "under `env`"),
        (service("run: a, health: none"), "services.llm.health", "leave it out"),
    ],
)
def test_a_mistake_gets_one_error(tmp_path, section, path, words):
    (error,) = plan(tmp_path, section)
    assert error["path"].endswith(path) and words in error["fix"], error


@pytest.mark.parametrize("override", [f"secrets.HF_TOKEN:{SECRET}", f"secrets.PIN=[{SECRET}"])
def test_a_mistake_in_set_quotes_no_secret(tmp_path, override):
    assert [one["code"] for one in plan(tmp_path, "env: {}", "--set", override)] == ["usage"]


@pytest.mark.parametrize("start", ["API_KEY=$MY_OWN_KEY", "MY_CREDENTIALS=/data/key.json", "PAD_TOKEN=eos"])
def test_a_command_may_name_a_secret(tmp_path, start):
    assert plan(tmp_path, service(f"run: {start} serve")) == []
