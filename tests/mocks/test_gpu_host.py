"""GpuHost and ServerKeys within someone else's program, and the Azure example with Azure's own SDK."""

import base64
import json
from dataclasses import replace

import pulumi
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from gpurig.components import GpuHost, GpuMachine, ServerKeys
from gpurig.components.server_keys import cloud_init
from support.plans import spec_of

from gpurig.base import paths
from gpurig.base.ssh_keys import new_private_key, normal_private_key, public_key_of
from gpurig.plan.lock import Lock
from gpurig.planner import make_plan
from gpurig.rehearsal.command import _login_key
from gpurig.testing import Mocks, Refusal, run_program
from gpurig.testing.mocks.commands import HOST_KEY as LEARNED_KEY

KEY, HOST_KEY = new_private_key(), public_key_of(new_private_key())
OWN = {"address": "203.0.113.5", "server_id": "one", "user": "ada", "private_key": KEY, "host_key": HOST_KEY}
T4 = {"gpu": "T4", "os": "ubuntu-24.04"}
AZURE = paths.ROOT / "examples/azure"


def pem(key, form=serialization.PrivateFormat.PKCS8, passphrase=None):
    locked = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, form, locked).decode()


RSA, ECDSA = rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP256R1())


class Watched(Mocks):
    """Keeps the names of what was declared, which a run that fails does not return."""

    def __init__(self):
        super().__init__()
        self.names = []

    def new_resource(self, args):
        self.names.append(args.name)
        return super().new_resource(args)

    def call(self, args):
        raise AssertionError(f"it looked up {args.token}")


def declare(program, **options):
    return run_program(program, **{"mocks": Watched(), **options})


def sent(run, step):
    return json.loads(run.inputs(step)["stdin"])["parameters"]


def later(value):
    return pulumi.Output.from_input(value)


def test_every_step_is_pinned_secret_tied_to_the_servers_id_and_has_no_delete():
    made = declare(lambda: GpuHost("one", **OWN | {"user": later("root"), "server_id": later(42)}, **T4, port=2222))
    names = ("ready", "mtu", "prepare", "system_packages", "driver", "cuda", "cudnn", "verify")
    assert made.steps.keys() == {f"one/{name}" for name in names}
    for step in map(made.resources.get, made.steps):
        assert step.inputs["connection"].items() >= {"hostKey": HOST_KEY, "user": "root", "port": 2222}.items()
        assert "connection" in step.secret_inputs and step.inputs["triggers"][0] == "42" and "delete" not in step.inputs
    assert {sent(made, step).get("LOGIN_USER") for step in made.steps} == {"root", None}
    assert sent(made, "one/ready")["RETIRE_HOST_KEY"] == ""


def test_a_plain_private_key_comes_back_as_a_secret():
    assert declare(lambda: pulumi.export("key", GpuHost("one", **OWN, **T4).private_key)).secret_outputs == {"key"}


def test_a_preview_plans_without_any_of_the_servers_values():
    unknown = (*OWN, "port")
    plan = declare(lambda: GpuHost("one", **{key: later(pulumi.UNKNOWN) for key in unknown}, **T4), preview=True).plan
    assert plan.software.driver.source == "nvidia" and plan.idle_minutes is None


def test_a_generated_host_key_serves_one_connection_and_is_then_retired():
    made = declare(lambda: GpuHost("one", address="203.0.113.5", server_id="one", keys=ServerKeys("one"), **T4))
    assert made.inputs("one/host-key")["connection"]["hostKey"].startswith("ecdsa-")
    assert {made.inputs(step)["connection"]["hostKey"] for step in made.steps} == {LEARNED_KEY}
    assert sent(made, "one/ready")["RETIRE_HOST_KEY"] == "yes"


def test_a_host_key_beside_the_generated_ones_is_pinned_as_it_is():
    def program():
        keys = ServerKeys("one")
        GpuHost("one", address="203.0.113.5", server_id="one", keys=keys, host_key=keys.host_key, **T4)

    made = declare(program)
    assert made.inputs("one/ready")["connection"]["hostKey"].startswith("ecdsa-")
    assert sent(made, "one/ready")["RETIRE_HOST_KEY"] == ""


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"host_key": None}, "] host_key: It has no value"),
        ({"host_key": public_key_of(normal_private_key(pem(RSA)))}, "host_key: .*Ed25519 or ECDSA"),
        ({"host_key": KEY}, "host_key: This value cannot be used"),
        ({"private_key": "~/.ssh/id_ed25519"}, "private_key: .*the text of"),
        ({"private_key": pem(ECDSA, passphrase=b"word")}, "private_key: .*without a passphrase"),
        ({"address": "203.0.113.5/32", "port": 0}, "address: .*/32.\n.*] port: "),
        ({"server_id": ""}, "server_id: It has no value"),
        ({"keys": "mine"}, "keys: This is not a ServerKeys"),
        ({"gpu": "24GB+"}, "] gpu: gpurig does not choose"),
        ({"gpu": "T4:0"}, "] gpu: 'T4:0' is not a GPU"),
        ({"os": None}, "] os: It has no value"),
        ({"os": "rocky-9"}, "] os: .*ubuntu-24.04"),
        ({"gpu": "B200", "driver": "535"}, "] driver: "),
        ({"driver": "570", "software": {"driver": "580"}}, "driver: .*Keep one"),
        ({"gpu": "H100", "software": {"cuda": "10.2"}}, "software.cuda: "),
        ({"machine": {"cloud": "gcp"}}, "machine: GpuHost has no such argument"),
    ],
)
def test_a_mistake_names_the_argument_before_anything_is_declared(arguments, reason):
    mocks = Watched()
    with pytest.raises(Refusal, match=reason) as error:
        declare(lambda: GpuHost("one", **OWN | T4 | arguments), mocks=mocks)
    assert not mocks.names and "PRIVATE" not in str(error.value)


@pytest.mark.parametrize("name", ["gpu", "os", "driver"])
def test_what_the_plan_rests_on_cannot_be_an_output(name):
    with pytest.raises(Refusal, match=f"] {name}: This cannot be an Output"):
        declare(lambda: GpuHost("one", **OWN | T4 | {name: later("570")}))


def test_an_empty_host_key_from_another_resource_stops_every_step():
    mocks = Watched()
    with pytest.raises(Refusal, match="host_key: It has no value"):
        declare(lambda: GpuHost("one", **OWN | {"host_key": later("")}, **T4), mocks=mocks)
    assert not [name for name in mocks.names if name.endswith("-ready")]


def test_it_takes_the_lock_of_a_stack_file_with_the_same_values(tmp_path):
    spec = spec_of({"cloud": "server", **T4}, software={"driver": {"source": "preinstalled", "version": "570"}})
    software = replace(make_plan("any", spec).software, cudnn="9.8.0.87")
    Lock.of(spec, None, None, software).write(lock := tmp_path / "lock.json")
    assert declare(lambda: GpuHost("one", **OWN, **T4, driver="570", lock=lock)).plan.software.cudnn == "9.8.0.87"


def test_only_gpu_host_deploys_to_such_a_server():
    with pytest.raises(Refusal, match=r"machine\.cloud: Only GpuHost"):
        declare(lambda: GpuMachine("one", {"machine": {"cloud": "server", **T4}}))


@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL", "OpenSSH"])
@pytest.mark.parametrize("key", [RSA, ECDSA], ids=["rsa", "ecdsa"])
def test_the_stand_in_logs_in_with_other_kinds_of_key(key, form):
    text = pem(key, getattr(serialization.PrivateFormat, form))
    assert _login_key(text).get_base64() == public_key_of(normal_private_key(text)).split()[1]


def test_the_cloud_init_text_never_changes_since_that_would_replace_servers():
    preset = normal_private_key(pem(ECDSA))
    assert cloud_init("ada", "LOGIN", preset, {}) == (
        '#cloud-config\n{"users": ["default", {"name": "ada", "shell": "/bin/bash", "sudo": "ALL=(ALL) NOPASSWD:ALL", '
        '"ssh_authorized_keys": ["LOGIN"]}], "bootcmd": ["cloud-init-per instance gpurig-host-key rm -f '
        '/etc/ssh/sshd_config.d/10-gpurig-host-key.conf"], "ssh_deletekeys": true, "ssh_keys": {"ecdsa_private": '
        f'{json.dumps(preset)}, "ecdsa_public": "{public_key_of(preset)}"}}}}\n'
    )


def test_ones_own_settings_for_cloud_init_join_ours():
    seen = []

    def program():
        more = {"users": ["default", {"name": "bob"}], "bootcmd": [later("true")], "timezone": "UTC"}
        ServerKeys("one", user="root", cloud_config=more).cloud_init.apply(seen.append)

    declare(program)
    config = yaml.safe_load(seen[0])
    assert [one if one == "default" else one["name"] for one in config["users"]] == ["default", "root", "bob"]
    assert config["bootcmd"][1:] == ["true"] and config["timezone"] == "UTC" and config["disable_root"] is False


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"user": "Ada Lovelace"}, "one: user: "),
        ({"cloud_config": "#cloud-config"}, "cloud_config: "),
        ({"cloud_config": {"ssh_keys": {}}}, "cloud_config.ssh_keys: "),
        ({"cloud_config": {"bootcmd": "true"}}, "cloud_config.bootcmd: "),
    ],
)
def test_mistakes_in_the_keys_arguments(arguments, reason):
    with pytest.raises(pulumi.RunError, match=reason):
        declare(lambda: ServerKeys("one", **arguments))


def run_azure(ssh_from="198.51.100.0/24", mocks=None):
    return run_program(AZURE, {"sshFrom": ssh_from}, mocks=mocks)


@pytest.mark.more
def test_the_azure_example():
    computed = {
        "azure:network/publicIp:PublicIp": {"ipAddress": "203.0.113.5"},
        "azure:network/networkSecurityGroup:NetworkSecurityGroup": {"id": "the-firewall"},
        "azure:compute/linuxVirtualMachine:LinuxVirtualMachine": {"virtualMachineId": "a-guid"},
    }
    made = run_azure(mocks=Mocks(outputs=computed))
    assert made.who_may_reach(22) == {"198.51.100.0/24"} and [list(one.ports) for one in made.open_ports] == [[22]]
    [guard] = made.of_type("NetworkInterfaceSecurityGroupAssociation")
    assert guard.inputs["networkSecurityGroupId"] == "the-firewall"

    [server] = made.of_type("LinuxVirtualMachine")
    vm, login = server.inputs, made.inputs("gpu/verify")["connection"]
    assert vm["secureBootEnabled"] and '"SOURCE": "signed"' in made.inputs("gpu/driver")["stdin"]
    assert "userData" not in vm and "customData" in server.secret_inputs
    assert "ecdsa_private" in yaml.safe_load(base64.b64decode(vm["customData"]))["ssh_keys"]
    assert vm["adminSshKeys"] == [{"username": login["user"], "publicKey": public_key_of(login["privateKey"])}]
    assert login["host"] == "203.0.113.5" and {made.inputs(step)["triggers"][0] for step in made.steps} == {"a-guid"}
    assert {"gpu/driver", "gpu/pytorch"} <= made.steps.keys()


@pytest.mark.more
def test_the_azure_example_on_mocks_that_answer_nothing():
    class Plain(Watched):
        def new_resource(self, args):
            return f"{args.name}-id", {}

    assert "gpu/verify" in run_azure(mocks=Plain()).resources


@pytest.mark.more
@pytest.mark.parametrize("ssh_from", ["0.0.0.0/0", "*", "Internet"])
def test_the_azure_example_does_not_open_ssh_to_everyone(ssh_from):
    with pytest.raises(pulumi.RunError, match="sshFrom: "):
        run_azure(ssh_from)
