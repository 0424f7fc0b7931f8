"""Values from `pulumi config set --secret`, on the real engine."""

import json

import pytest
from support.needs import need_sandbox
from support.project import STACK, Project

from gpurig.base.secret import reveal_secrets
from gpurig.state import State

pytestmark = pytest.mark.engine
SECRETS = {
    "mirrors.pypi": "https://me:pass@dl.example.com/t0ken-of-index/simple/",
    "steps.login.env.KEY": "t0ken-of-step",
    "machine.labels.team": "t0ken-of-label",
    "network.sshFrom[0]": "198.51.100.77",
}
STEPS = {"login": {"run": "true", "env": {"HF_TOKEN": "plain-t0ken", "MODE": "fast"}}, "other": "make"}


def set_secret(project, key, value):
    project.pulumi("config", "set", "--stack", "dev", "--secret", "--path", f"gpurig:{key}", value).ok()


def with_secrets(world, cloud, **machine):
    project = world.project("ours")
    project.write("dev", cloud, machine=machine, steps=STEPS)
    project.pulumi("stack", "init", "dev").ok()
    for key, value in SECRETS.items():
        set_secret(project, key, value)
    return project


def state_of(project, *flags):
    return State(project.pulumi("stack", "export", "--stack", "dev", *flags).ok().json["deployment"])


def shows_a_secret(text):
    return "t0ken" in text or "198.51.100.7" in text


@pytest.mark.parametrize("cloud", ["gcp", "aws"])
def test_secrets_reach_the_machine_and_no_preview_output_or_plain_state(world, cloud):
    project = with_secrets(world, cloud)
    preview = project.pulumi("preview", "--stack", "dev", "--json").ok().json
    assert not shows_a_secret(json.dumps([preview["steps"], preview.get("diagnostics")]))
    assert not shows_a_secret(project.bare_up("dev").ok().output)
    assert not shows_a_secret(json.dumps(state_of(project).deployment))
    assert state_of(project).parameters_of("gpurig-dev-other")

    jobs = {job["step"]: job for job in state_of(project, "--show-secrets").jobs.values()}
    assert sorted(jobs["login"]["secrets"].values()) == ["plain-t0ken", "t0ken-of-step"]
    assert "MODE=fast" in jobs["login"]["files"]["variables"]
    assert list(jobs["prepare"]["secrets"].values()) == [SECRETS["mirrors.pypi"].rstrip("/")]
    held = json.dumps([thing.inputs for thing in world.things()])
    assert ("t0ken-of-label" in held, "198.51.100.77/32" in held, "[secret" in held) == (True, True, False)

    again = project.gpurig("up", "dev", "--yes", "--json").ok()
    assert again.json["changes"] == 0
    assert "step" not in again.json["effect"]
    set_secret(project, "steps.login.env.KEY", "t0ken-anew")
    changed = project.pulumi("preview", "--stack", "dev", "--json").ok().json["steps"]
    assert {step["urn"].rpartition("-")[2] for step in changed if step["op"] == "replace"} == {"login", "verify"}
    for key, value in (("machine.labels.team", "t0ken-2"), ("network.sshFrom[0]", "198.51.100.78")):
        set_secret(project, key, value)
    told = project.gpurig("up", "dev", "--yes", "--verbose").ok().output
    assert ("`login`: changes `KEY`." in told, shows_a_secret(told)) == (True, False)
    down = project.gpurig("down", "dev", "--yes", "--delete-data", "--verbose").ok()
    assert not shows_a_secret(again.output + down.output + json.dumps(changed))


def test_a_secret_that_the_planner_needs_or_that_is_wrong_is_refused_unseen(world):
    project = with_secrets(world, "gcp")
    set_secret(project, "machine.gpu", "t0ken")
    set_secret(project, "mirrors.conda", "t0ken-but no address")
    output = project.pulumi("preview", "--stack", "dev").output
    assert "machine.gpu: This cannot" in output
    assert "mirrors.conda: This secret" in output
    assert not shows_a_secret(output)


def test_a_secret_from_a_file_that_the_program_does_not_know_stays_secret(world):
    project = with_secrets(world, "gcp")
    project.stack_file("dev").rename(project.folder / "elsewhere.yaml")
    preview = project.pulumi("preview", "--stack", "dev", "--config-file", "elsewhere.yaml", "--json").ok().json
    assert not shows_a_secret(json.dumps(preview["steps"]))


def test_each_node_gets_the_same_ray_token_which_stays_and_is_secret(world):
    project = world.project("ours")
    project.write("dev", machine={"nodes": 2})
    project.bare_up("dev").ok()
    shown = state_of(project, "--show-secrets")
    sent = [reveal_secrets(one["inputs"]["stdin"]) for one in shown.resources if one["urn"].endswith("-ray-start")]
    [first], [second] = (json.loads(stdin).get("secrets", {}).values() for stdin in sent)
    assert first == second
    assert len(first) == 64
    assert first not in json.dumps(state_of(project).deployment)
    assert "verify" in shown.steps
    assert project.pulumi("stack", "output", "--stack", "dev", "--json").json["cluster"]["verify"]["status"]
    again = project.gpurig("up", "dev", "--yes", "--json").ok().json
    assert (again["changes"], "step" in again["effect"]) == (0, False)


@pytest.mark.guest
@pytest.mark.more
def test_a_rehearsal_gets_the_stacks_secrets_or_says_why_not(tmp_path, new_home):
    need_sandbox("nspawn")
    project = Project(tmp_path)
    project.set("machine.backend=nspawn", 'steps.login.run=printf %s "$KEY" >got')
    project.pulumi("config", "set", "--secret", "--path", "gpurig:steps.login.env.KEY", "t0ken")
    project.script("prepare").write_text(
        project.script("prepare").read_text() + 'install -D /dev/null "$GPURIG/env.sh"\n'
    )
    try:
        project.environment["PULUMI_CONFIG_PASSPHRASE"] = "another"
        refused = project.gpurig("rehearse", STACK, "--keep", fails=True)
        assert "steps.login.env.KEY: " in refused and "decrypted" in refused
        project.environment["PULUMI_CONFIG_PASSPHRASE"] = "test"
        assert not shows_a_secret(project.gpurig("rehearse", STACK, "--keep"))
        assert project.gpurig("ssh", STACK, "--rehearsal", "--", "cat got") == "t0ken"
    finally:
        project.gpurig("down", STACK, "--rehearsal", "--yes", "--delete-data")
