"""Secrets where nothing can be decrypted, and what each step is sent."""

import json
import re

import pytest
import yaml
from support.plans import draft, refused_with
from typer.testing import CliRunner

from gpurig.base.problems import Refused
from gpurig.cli.app import app
from gpurig.plan.payload import build_payloads
from gpurig.planner import resolve

SECURE = {"secure": "v1:CIPHERTEXT:x"}
T4 = {"cloud": "gcp", "gpu": "T4"}
BUILD = {"repository": SECURE, "revision": "a" * 40, "env": {"A": SECURE}, "command": SECURE, "answers": [SECURE]}
EVERYWHERE = {
    "machine": T4 | {"labels": {"team": SECURE}},
    "network": {"sshFrom": ["auto", SECURE], "ssh_keys": [SECURE]},
    "software": {"frameworks": {"pytorch": "latest"}, "docker": True, "builds": {"mine": BUILD}},
    "steps": {"a": SECURE, "b": {"run": SECURE, "Env": {"HF_TOKEN": SECURE}}},
    "mirrors": dict.fromkeys(("pypi", "conda", "nvidia", "docker", "dockerKey", "caCertificates"), SECURE),
}


def write(folder, sections, name="mine"):
    path = folder / f"Pulumi.{name}.yaml"
    config = {"gcp:project": "p"} | {f"gpurig:{key}": value for key, value in sections.items()}
    path.write_text(yaml.safe_dump(json.loads(json.dumps({"config": config}))))
    return str(path)


def gpurig(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("command", [("plan",), ("plan", "--json"), ("diff", "--base", "BASE")], ids=" ".join)
def test_the_offline_commands_accept_a_secret_wherever_text_is(tmp_path, command):
    base = write(tmp_path, {"machine": T4}, "base")
    done = gpurig(command[0], write(tmp_path, EVERYWHERE), *(base if word == "BASE" else word for word in command[1:]))
    assert done.exit_code == 0, done.output
    assert "CIPHERTEXT" not in done.output


def test_diff_tells_that_a_changed_secret_runs_its_step_again(tmp_path):
    base = write(tmp_path, {"machine": T4, "steps": {"a": {"run": "x", "env": {"A": SECURE}}}}, "base")
    head = write(tmp_path, {"machine": T4, "steps": {"a": {"run": "x", "env": {"A": {"secure": "v1:other"}}}}})
    assert "`a`: changes `A`." in gpurig("diff", head, "--base", base).output


def test_a_lock_that_cannot_decrypt_its_mirror_keeps_the_versions_and_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr("gpurig.pulumi_cli.in_use", lambda: "false")
    monkeypatch.setattr(resolve, "pypi_pins", lambda *_: pytest.fail("another index was asked"))
    sections = {"machine": T4, "software": {"frameworks": {"pytorch": "latest"}}, "mirrors": {"pypi": SECURE}}
    done = gpurig("lock", write(tmp_path, sections))
    assert done.exit_code == 0, done.output
    assert "mirrors.pypi: This secret could not be decrypted" in done.output
    assert "pytorch are not frozen" in done.output
    assert "CIPHERTEXT" not in done.output + (tmp_path / "mine.lock.json").read_text()


@pytest.mark.parametrize(
    ("machine", "sections", "code", "told"),
    [
        (T4 | {"gpu": SECURE}, {}, "unsupported", "machine.gpu: This cannot be a secret. gpurig plans with this value"),
        ({"cloud": "host", "address": SECURE}, {}, "unsupported", "machine.address: .* ssh takes"),
        (T4, {"mirrors": SECURE}, "unsupported", "mirrors: .* which keys"),
        (T4, {"mirrors": {"pypy": SECURE}}, "unknown-key", "mirrors.pypy: .* pypi"),
    ],
)
def test_a_value_that_cannot_be_secret_is_refused_once_with_the_cause(machine, sections, code, told):
    with pytest.raises(Refused) as refused:
        draft(machine, **sections)
    [problem] = refused.value.problems
    assert problem.code == code and re.match(told, str(problem))


def payloads(**env):
    steps = {"a": {"run": "x", "env": env}, "b": {"run": "x", "after": "a"}, "c": "x"}
    return build_payloads(draft(T4, steps=steps).steps)


def test_a_plain_token_is_a_secret_and_no_plain_hash_depends_on_it():
    one, other = payloads(HF_TOKEN="abc"), payloads(HF_TOKEN="abd")
    assert [step.inputs_hash for step in one.values()] == [step.inputs_hash for step in other.values()]
    assert {name for name in one if one[name].stdin != other[name].stdin} == {"a", "b"}
    assert {name for name in one if "secrets" in json.loads(one[name].stdin)} == {"a", "b"}
    assert {name for name in one if one[name].seal != other[name].seal} == {"a", "b", "verify"}


@pytest.mark.parametrize("env", [{"USE_TOKEN": "false"}, {"TOKENIZERS_PARALLELISM": "some"}, {"GPG_KEY": "AB12"}])
def test_other_variables_stay_readable(env):
    assert not any("seal" in json.loads(step.stdin) for step in payloads(**env).values())


def test_a_ray_that_has_no_token_is_refused_unless_the_rule_is_ignored():
    software = {"environments": {"a": {"packages": ["ray[tune]==2.40.0"]}}}
    with refused_with("insecure", "software", r"Ray 2\.40"):
        draft(T4 | {"nodes": 2}, software=software)
    plan = draft(T4 | {"nodes": 2}, software=software, ignoreRules=["ray-token"])
    assert "ray-token" in [problem.rule for problem in plan.problems]
