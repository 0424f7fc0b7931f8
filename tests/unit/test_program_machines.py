"""Naming a machine in the user's own Pulumi program, narrowing the state to it, and starting its VM."""

import json
import os

import pytest
from support.cloud_servers import aws_settings, gcp_settings, serving
from typer.testing import CliRunner

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused
from gpurig.cli.app import app
from gpurig.cli.targets import target_of
from gpurig.clouds import api_calls, providers
from gpurig.clouds.api_calls import CloudApiError
from gpurig.clouds.provider import RecordedVm
from gpurig.config.default_stack import default_stack, is_stack
from gpurig.config.program import Program, program_of
from gpurig.engine import component_vms, deployed, workspace
from gpurig.machine.spending import ledger_path
from gpurig.state import State
from gpurig.state.backend import Backend
from gpurig.state.component import find_component, require_stack_files_state
from gpurig.state.holdings import recorded_vm
from gpurig.state.pulumi_errors import explain
from gpurig.state.target import Target

VM = "gcp:compute/instance:Instance"
SECTIONS = {"machine": {"cloud": "gcp", "gpu": "T4"}, "secrets": {"HF_TOKEN": "[secret:secrets.HF_TOKEN]"}}


def secret(value):
    return {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "plaintext": json.dumps(value)}


def resource(kind, name, parent=None, **fields):
    types = f"{parent['urn'].split('::')[2]}${kind}" if parent else kind
    return {"urn": f"urn:pulumi:dev::lab::{types}::{name}", "type": kind, "parent": parent and parent["urn"], **fields}


def machine(name, project="research", kind="GpuMachine", sections=SECTIONS, **settings):
    provider = resource("pulumi:providers:gcp", project, id="1", custom=True, inputs={"project": project, **settings})
    top = resource(f"gpurig:index:{kind}", name, outputs={"sections": sections and secret(json.dumps(sections))})
    rig = resource("gpurig:index:Rig", own := resource_name(f"lab/dev/{name}"), top)
    node = resource("gpurig:gcp:Machine", own, rig, outputs={"identity": own, "access": {"address": "203.0.113.7"}})
    outputs = {"name": own, "project": project, "zone": "us-central1-a", "instanceId": own, "currentStatus": "RUNNING"}
    vm = resource(VM, f"{own}-vm", node, id=own, custom=True, provider=f"{provider['urn']}::1", outputs=outputs)
    return [provider, top, rig, node, vm if kind == "GpuMachine" else resource("command:remote:Command", own, node)]


def state_of(*machines):
    others = [resource("pulumi:pulumi:Stack", "lab-dev"), resource(VM, "web", id="web", custom=True)]
    return State({"resources": [*others, *(one for resources in machines for one in resources)]})


TWO = state_of(machine("trainer"), machine("team/evaluator", "product"))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def program(tmp_path, monkeypatch):
    write(tmp_path / "lab", {"Pulumi.yaml": "name: lab", "Pulumi.dev.yaml": "config: {}", "src/train.py": ""})
    write(tmp_path / "lab", {"__main__.py": "from gpurig.components import GpuMachine"})
    monkeypatch.chdir(tmp_path / "lab/src")
    monkeypatch.delenv("PULUMI_STACK", raising=False)
    return Program(tmp_path / "lab/Pulumi.yaml")


def find(program, word, state=TWO):
    return find_component(program, word, lambda stack: state if stack in ("dev", "acme/dev", "acme/lab/dev") else None)


def gpurig(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def problem_of(*words):
    return json.loads(gpurig(words[0], "--json", *words[1:]).stdout)["problems"][0]


@pytest.mark.parametrize("stack", ["dev", "acme/dev", "acme/lab/dev"])
@pytest.mark.parametrize("name", ["trainer", "team/evaluator"])
def test_a_stack_and_a_name_may_both_have_slashes(program, stack, name):
    assert program_of(f"{stack}/{name}") == program
    target = Target.of_component(component := find(program, f"{stack}/{name}"))
    assert (target.arguments, target.up_command) == (f"{stack}/{name}", f"pulumi up --stack {stack}")
    assert resource_name(target.name) == component.state.nodes[0].name


def test_a_bare_stack_means_its_only_machine(program):
    assert find(program, "dev", state_of(machine("trainer"))).name == "dev/trainer"
    assert find(program, "../Pulumi.dev.yaml", state_of(machine("trainer"))).name == "dev/trainer"


@pytest.mark.parametrize(
    ("word", "state", "code", "fix"),
    [
        ("dev", TWO, "usage", "dev/team/evaluator, dev/trainer"),
        ("acme/dev/trianer", TWO, "not-found", "acme/dev/team/evaluator, acme/dev/trainer"),
        ("dev/trainer", state_of(), "no-machine", "pulumi up --stack dev"),
        ("prod/trainer", TWO, "not-found", "pulumi stack ls"),
        ("acme/other/dev/trainer", TWO, "not-found", "pulumi stack ls"),
    ],
)
def test_a_wrong_name_leads_to_the_right_ones(program, word, state, code, fix):
    with pytest.raises(Refused) as refused:
        find(program, word, state)
    assert refused.value.problems[0].code == code and fix in refused.value.problems[0].fix


def test_the_state_holds_one_machine_and_its_own_provider(program):
    state = find(program, "dev/team/evaluator").state
    assert [one["urn"] for one in state.resources] == [one["urn"] for one in machine("team/evaluator", "product")]
    assert recorded_vm(state).outputs["project"] == "product"


def test_the_providers_secrets_and_files_are_found_from_any_folder(program):
    write(program.folder, {"key.json": "{}"})
    own = machine("trainer", credentials=secret("key.json"), accessToken=secret("token" * 100))
    assert component_vms.settings_of(find(program, "dev/trainer", state_of(own, machine("other", "product")))) == {
        "gcp:project": "research",
        "gcp:credentials": str(program.folder / "key.json"),
        "gcp:accessToken": "token" * 100,
    }
    inputs = providers()["aws"].with_full_paths({"sharedConfigFiles": '["key.json", "~/config"]'}, program.folder)
    assert json.loads(inputs["sharedConfigFiles"]) == [str(program.folder / "key.json"), "~/config"]


def test_an_aws_provider_is_tied_to_the_account_of_its_vm(program):
    provider, *parents, vm = machine("box")
    provider |= {"type": "pulumi:providers:aws", "inputs": {"profile": "other"}}
    vm |= {"type": "aws:ec2/instance:Instance", "outputs": {"arn": "arn:aws:ec2:us-west-2:123456789012:instance/i-1"}}
    settings = component_vms.settings_of(find(program, "dev", state_of([provider, *parents, vm])))
    assert settings == {"aws:profile": "other", "aws:allowedAccountIds": '["123456789012"]'}


def test_a_terminal_is_asked_for_the_passphrase_once(program, monkeypatch):
    def export(*_, **__):
        if os.environ.get("PULUMI_CONFIG_PASSPHRASE") != "right":
            raise Refused(explain("stderr: error: incorrect passphrase"))
        return TWO

    monkeypatch.setattr(Backend, "state_if_any", export)
    monkeypatch.setattr("gpurig.pulumi_cli.in_use", lambda: "pulumi")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("typer.prompt", lambda *_, **__: "right")
    assert target_of("dev/trainer", None, False).name == "dev/trainer"
    os.environ["PULUMI_CONFIG_PASSPHRASE"] = "wrong"
    with pytest.raises(Refused):
        target_of("dev/trainer", None, False)


def test_another_vm_of_the_same_name_counts_as_gone(program):
    state = find(program, "dev/trainer").state
    [vm] = state.of_type(VM)

    def after(**outputs):
        now = State({"resources": [vm | {"outputs": vm["outputs"] | outputs}]})
        return recorded_vm(component_vms.with_vms_from(state, now))

    assert after(currentStatus="TERMINATED").power == "stopped"
    assert after(instanceId="someone else's") is None


def test_the_recorded_sections_serve_as_the_stack_file(program):
    assert list(find(program, "dev/trainer").file.spec.secrets) == ["HF_TOKEN"]
    earlier = Target.of_component(find(program, "dev", state_of(machine("trainer", sections=None))))
    assert earlier.cloud.name == "gcp" and [one.code for one in earlier.file.problems] == ["not-as-deployed"]


def test_local_files_differ_by_machine_and_by_project_but_not_by_spelling(program, tmp_path):
    write(tmp_path / "other", {"Pulumi.yaml": "name: lab"})
    named = [(program, "dev/trainer"), (program, "acme/dev/trainer"), (program, "dev/team/evaluator")]
    named.append((Program(tmp_path / "other/Pulumi.yaml"), "dev/trainer"))
    first, *others = (ledger_path(Target.of_component(find(*one))) for one in named)
    assert [path == first for path in others] == [True, False, False]
    assert {path.parent for path in others} == {first.parent}


def test_the_only_stack_is_the_default_and_a_path_is_no_machine(program):
    assert default_stack() == "dev"
    assert [is_stack(word) for word in ("dev/trainer", "acme/dev/trainer", "runs/1", "./dev/x")] == [1, 1, 0, 0]


@pytest.mark.parametrize("own", ["stacks", ".gpurig/stacks", "../stacks"])
def test_a_gpurig_projects_stack_files_keep_their_names(program, own):
    stacks = program.folder / own
    write(stacks, {"Pulumi.train.yaml": "config: {gpurig:machine: {}}", "../Pulumi.yaml": "name: lab"})
    assert [program_of(word) for word in ("train", "deleted", str(stacks / "Pulumi.train.yaml"))] == [None] * 3
    assert program_of("dev/trainer") == program


def test_a_shipped_stack_works_from_a_programs_folder(program):
    assert program_of("sandbox") is None


@pytest.mark.parametrize("has_stacks_folder", [False, True])
@pytest.mark.parametrize("command", ["up", "down", "bake", "allow", "lock", "plan", "diff", "rehearse"])
def test_what_would_change_the_stack_is_left_to_pulumi(program, monkeypatch, command, has_stacks_folder):
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a program was started"))
    if has_stacks_folder:
        write(program.folder, {"Pulumi.yaml": "{name: lab, stackConfigDir: stacks}", "stacks/Pulumi.dev.yaml": ""})
    for word in ("dev", "dev/trainer"):
        result = gpurig(command, word, *["--base", "main"] * (command == "diff"))
        assert result.exit_code == 1 and " --stack dev`" in result.stderr


@pytest.mark.parametrize("state", [TWO, state_of()])
def test_down_refuses_a_programs_state_even_where_it_looks_like_a_stack_file(program, monkeypatch, state):
    write(program.folder, {"stacks/Pulumi.dev.yaml": "config: {gpurig:machine: {cloud: gcp, gpu: T4}}"})
    monkeypatch.setattr(Backend, "state", lambda *_, **__: state)
    monkeypatch.setattr("gpurig.pulumi_cli.in_use", lambda: "pulumi")
    with pytest.raises(Refused) as refused:
        deployed.find("dev", [], adopt=True)
    assert refused.value.problems[0].code == "not-owner"


def test_a_stack_file_may_have_more_resources_than_its_own():
    require_stack_files_state("dev", State({"resources": [*TWO.resources, resource("gpurig:index:Rig", "gpurig-dev")]}))
    with pytest.raises(Refused):
        require_stack_files_state("dev", TWO)


def test_a_programs_stack_is_never_opened(program):
    with pytest.raises(AssertionError), workspace.open_stack(Target.of_component(find(program, "dev/trainer"))):
        pass


@pytest.fixture
def deploy(program, monkeypatch):
    def deploy(*machines):
        monkeypatch.setattr(Backend, "state_if_any", lambda *_, **__: state_of(*machines))

    monkeypatch.setattr("gpurig.pulumi_cli.in_use", lambda: "pulumi")
    return deploy


@pytest.mark.parametrize("words", [["stop"], ["start"], ["run", "--then", "stop", "--", "true"]])
def test_a_gpu_host_is_not_switched(deploy, words):
    deploy(machine("server", kind="GpuHost"))
    assert problem_of(words[0], "dev/server", *words[1:])["code"] == "unsupported"


@pytest.mark.parametrize("option", [["--set", "machine.gpu=L4"], ["--rehearsal"], ["--move"]])
def test_options_for_stack_files_are_refused(deploy, option):
    deploy(machine("trainer"))
    assert problem_of("start", "dev/trainer", *option)["path"] == option[0]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(api_calls, "POLL_SECONDS", 0)
    with serving() as server:
        yield server


@pytest.fixture
def start_on_gcp(program, server, monkeypatch):
    def start(status, *operations):
        settings = {key.removeprefix("gcp:"): secret(value) for key, value in gcp_settings(server).items()}
        own = machine("trainer", **{key: value for key, value in settings.items() if key != "project"})
        own[-1]["outputs"]["currentStatus"] = status
        component, replies = find(program, "dev", state_of(own)), iter(operations)
        monkeypatch.setattr(component_vms, "refreshed", lambda _: component.state)
        server.replies |= {"/start": {"name": "op"}, "/resume": {"name": "op"}, "/op": lambda _: next(replies)}
        return component_vms.start(Target.of_component(component), component, print)

    return start


@pytest.mark.parametrize(("status", "action"), [("TERMINATED", "start"), ("SUSPENDED", "resume")])
def test_start_asks_google_as_the_vms_provider_would(start_on_gcp, server, status, action):
    assert start_on_gcp(status, {"status": "RUNNING"}, {"status": "DONE"}) == 1
    first, *polls = server.requests
    vm = resource_name("lab/dev/trainer")
    assert first.path == f"/compute/v1/projects/research/zones/us-central1-a/instances/{vm}/{action}"
    assert first.headers["authorization"] == "Bearer own-token" and len(polls) == 2


def test_a_running_vm_is_left_alone(start_on_gcp, server):
    assert (start_on_gcp("RUNNING"), server.requests) == (0, [])


def test_a_stock_out_shows_in_googles_operation(start_on_gcp):
    error = {"errors": [{"message": "The zone does not have enough resources available to fulfill the request."}]}
    with pytest.raises(Refused) as refused:
        start_on_gcp("TERMINATED", {"status": "DONE", "error": error})
    assert [one.code for one in refused.value.problems] == ["stock-out"]


def start_on_aws(server, *states, seconds=60):
    def described(_):
        instance = f"<item><instanceState><name>{next(replies)}</name></instanceState></item>"
        return f"<R><reservationSet><item><instancesSet>{instance}</instancesSet></item></reservationSet></R>"

    replies = iter(states)
    server.replies |= {"StartInstances": "<R/>", "DescribeInstances": described}
    providers()["aws"].start(RecordedVm("aws", "i-1", "us-east-1a", None, {}, "stopped"), aws_settings(server), seconds)


def test_start_waits_for_an_instance_to_run(server):
    start_on_aws(server, "stopped", "pending", "running")
    assert server.requests[0].values["InstanceId.1"] == "i-1" and len(server.requests) == 4


@pytest.mark.parametrize(("states", "seconds"), [(("pending", "stopped"), 60), (("pending",), -1)])
def test_an_instance_that_does_not_come_up_is_an_error(server, states, seconds):
    with pytest.raises(CloudApiError, match=r"stopped again|still starting"):
        start_on_aws(server, *states, seconds=seconds)
