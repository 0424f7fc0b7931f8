"""GpuHost and ServerKeys within someone else's program, and the Azure example with Azure's own SDK."""

import asyncio
import base64
import json
import re
import runpy
from dataclasses import replace

import pulumi
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from gpurig.components import GpuHost, GpuMachine, ServerKeys
from gpurig.components.server_keys import cloud_init
from pulumi.runtime import rpc
from support.plans import spec_of

from gpurig.base import paths
from gpurig.base.ssh_keys import new_private_key, normal_private_key, public_key_of
from gpurig.plan.lock import Lock
from gpurig.planner import make_plan
from gpurig.rehearsal.command import _login_key

KEY, HOST_KEY = new_private_key(), public_key_of(new_private_key())
OWN = {"address": "203.0.113.5", "server_id": "one", "user": "ada", "private_key": KEY, "host_key": HOST_KEY}
T4 = {"gpu": "T4", "os": "ubuntu-24.04"}
AZURE = str(paths.ROOT / "examples/azure/__main__.py")


def pem(key, form=serialization.PrivateFormat.PKCS8, passphrase=None):
    locked = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, form, locked).decode()


RSA, ECDSA = rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP256R1())


class Providers(pulumi.runtime.Mocks):
    def __init__(self):
        self.raw = {}

    def new_resource(self, args):
        kind = args.typ.rpartition(":")[2]
        self.raw[re.sub(r"gpurig-lab-dev-\w+-\w+-", "", args.name) if kind == "Command" else kind] = args.inputs
        computed = {
            "PublicIp": {"ipAddress": "203.0.113.5"},
            "LinuxVirtualMachine": {"virtualMachineId": "a-guid"},
            "Command": {"stdout": HOST_KEY if "ssh-keygen" in args.inputs.get("create", "") else ""},
        }
        return f"{kind}-id", args.inputs | computed.get(kind, {})

    def call(self, args):
        raise AssertionError(f"it looked up {args.token}")

    def __getitem__(self, name):
        return revealed(self.raw[name])

    def is_secret(self, name, key):
        return rpc.is_rpc_secret(self.raw[name][key])

    @property
    def steps(self):
        jobs = (revealed(inputs).get("stdin", "") for inputs in self.raw.values())
        return {job["step"]: job for job in (json.loads(text) for text in jobs if text.startswith("{"))}


def revealed(value):
    if isinstance(value, dict):
        return revealed(value["value"]) if rpc.is_rpc_secret(value) else {k: revealed(v) for k, v in value.items()}
    return [revealed(item) for item in value] if isinstance(value, list) else value


def declare(program, preview=False, mocks=None, **config):
    mocks = mocks or Providers()

    async def run():
        pulumi.runtime.settings.SETTINGS.outputs.clear()
        pulumi.runtime.set_mocks(mocks, "lab", "dev", preview=preview)
        pulumi.runtime.set_all_config({f"lab:{key}": value for key, value in config.items()})
        await pulumi.runtime.stack.run_pulumi_func(program)

    asyncio.run(run())
    return mocks


def later(value):
    return pulumi.Output.from_input(value)


def test_every_step_is_pinned_secret_tied_to_the_servers_id_and_has_no_delete():
    made = declare(lambda: GpuHost("one", **OWN | {"user": later("root"), "server_id": later(42)}, **T4, port=2222))
    assert set(made.steps) == {"ready", "mtu", "prepare", "driver", "cuda", "cudnn", "verify"}
    for step in made.steps:
        sent = made[step]
        assert sent["connection"].items() >= {"hostKey": HOST_KEY, "user": "root", "port": 2222}.items()
        assert made.is_secret(step, "connection") and sent["triggers"][0] == "42" and "delete" not in sent
    assert {job["parameters"].get("LOGIN_USER") for job in made.steps.values()} == {"root", None}
    assert made.steps["ready"]["parameters"]["RETIRE_HOST_KEY"] == ""


def test_a_plain_private_key_comes_back_as_a_secret():
    seen = []
    declare(lambda: later(GpuHost("one", **OWN, **T4).private_key.is_secret()).apply(seen.append))
    assert seen == [True]


def test_a_preview_plans_without_any_of_the_servers_values():
    hosts = []
    unknown = (*OWN, "port")
    declare(lambda: hosts.append(GpuHost("one", **{key: later(pulumi.UNKNOWN) for key in unknown}, **T4)), True)
    assert hosts[0].plan.software.driver.source == "nvidia" and hosts[0].plan.idle_minutes is None


def test_a_generated_host_key_serves_one_connection_and_is_then_retired():
    made = declare(lambda: GpuHost("one", address="203.0.113.5", server_id="one", keys=ServerKeys("one"), **T4))
    assert made["host-key"]["connection"]["hostKey"].startswith("ecdsa-")
    assert {made[step]["connection"]["hostKey"] for step in made.steps} == {HOST_KEY}
    assert made.steps["ready"]["parameters"]["RETIRE_HOST_KEY"] == "yes"


def test_a_host_key_beside_the_generated_ones_is_pinned_as_it_is():
    def program():
        keys = ServerKeys("one")
        GpuHost("one", address="203.0.113.5", server_id="one", keys=keys, host_key=keys.host_key, **T4)

    made = declare(program)
    assert made["ready"]["connection"]["hostKey"].startswith("ecdsa-")
    assert made.steps["ready"]["parameters"]["RETIRE_HOST_KEY"] == ""


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"host_key": None}, "one: host_key: It has no value"),
        ({"host_key": public_key_of(normal_private_key(pem(RSA)))}, "host_key: .*Ed25519 or ECDSA"),
        ({"host_key": KEY}, "host_key: This value cannot be used"),
        ({"private_key": "~/.ssh/id_ed25519"}, "private_key: .*the text of"),
        ({"private_key": pem(ECDSA, passphrase=b"word")}, "private_key: .*without a passphrase"),
        ({"address": "203.0.113.5/32", "port": 0}, "address: .*/32.\nport: "),
        ({"server_id": ""}, "server_id: It has no value"),
        ({"keys": "mine"}, "keys: This is not a ServerKeys"),
        ({"gpu": "24GB+"}, "one: gpu: gpurig does not choose"),
        ({"gpu": "T4:0"}, "one: gpu: 'T4:0' is not a GPU"),
        ({"os": None}, "one: os: It has no value"),
        ({"os": "rocky-9"}, "one: os: .*ubuntu-24.04"),
        ({"gpu": "B200", "driver": "535"}, "one: driver: "),
        ({"driver": "570", "software": {"driver": "580"}}, "driver: .*Keep one"),
        ({"gpu": "H100", "software": {"cuda": "10.2"}}, "software.cuda: "),
        ({"machine": {"cloud": "gcp"}}, "machine: GpuHost has no such argument"),
    ],
)
def test_a_mistake_names_the_argument_before_anything_is_declared(arguments, reason):
    mocks = Providers()
    with pytest.raises(pulumi.RunError, match=reason) as error:
        declare(lambda: GpuHost("one", **OWN | T4 | arguments), mocks=mocks)
    assert not mocks.raw and "PRIVATE" not in str(error.value)


@pytest.mark.parametrize("name", ["gpu", "os", "driver"])
def test_what_the_plan_rests_on_cannot_be_an_output(name):
    with pytest.raises(pulumi.RunError, match=f"one: {name}: This cannot be an Output"):
        declare(lambda: GpuHost("one", **OWN | T4 | {name: later("570")}))


def test_an_empty_host_key_from_another_resource_stops_every_step():
    mocks = Providers()
    with pytest.raises(pulumi.RunError, match="one: host_key: It has no value"):
        declare(lambda: GpuHost("one", **OWN | {"host_key": later("")}, **T4), mocks=mocks)
    assert not mocks.steps


def test_it_takes_the_lock_of_a_stack_file_with_the_same_values(tmp_path):
    spec = spec_of({"cloud": "server", **T4}, software={"driver": {"source": "preinstalled", "version": "570"}})
    software = replace(make_plan("any", spec).software, cudnn="9.8.0.87")
    Lock.of(spec, None, None, software).write(lock := tmp_path / "lock.json")
    hosts = []
    declare(lambda: hosts.append(GpuHost("one", **OWN, **T4, driver="570", lock=lock)))
    assert hosts[0].plan.software.cudnn == "9.8.0.87"


def test_only_gpu_host_deploys_to_such_a_server():
    with pytest.raises(pulumi.RunError, match=r"machine\.cloud: Only GpuHost"):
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
    return declare(lambda: runpy.run_path(AZURE), mocks=mocks, sshFrom=ssh_from, location="eastus")


@pytest.mark.more
def test_the_azure_example():
    made = run_azure()
    [rule] = made["NetworkSecurityGroup"]["securityRules"]
    assert (rule["sourceAddressPrefix"], rule["destinationPortRange"]) == ("198.51.100.0/24", "22")
    assert made["NetworkInterfaceSecurityGroupAssociation"]["networkSecurityGroupId"] == "NetworkSecurityGroup-id"

    vm, login = made["LinuxVirtualMachine"], made["verify"]["connection"]
    assert vm["secureBootEnabled"] is False and "userData" not in vm
    assert made.is_secret("LinuxVirtualMachine", "customData")
    assert "ecdsa_private" in yaml.safe_load(base64.b64decode(vm["customData"]))["ssh_keys"]
    assert vm["adminSshKeys"] == [{"username": login["user"], "publicKey": public_key_of(login["privateKey"])}]
    assert login["host"] == "203.0.113.5" and {made[step]["triggers"][0] for step in made.steps} == {"a-guid"}
    assert {"driver", "pytorch"} <= made.steps.keys()


@pytest.mark.more
def test_the_azure_example_on_mocks_that_answer_nothing():
    class Plain(Providers):
        def new_resource(self, args):
            return super().new_resource(args)[0], {}

    assert "verify" in run_azure(mocks=Plain()).steps


@pytest.mark.more
@pytest.mark.parametrize("ssh_from", ["0.0.0.0/0", "*", "Internet"])
def test_the_azure_example_does_not_open_ssh_to_everyone(ssh_from):
    with pytest.raises(pulumi.RunError, match="sshFrom: "):
        run_azure(ssh_from)
