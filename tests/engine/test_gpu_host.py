"""GpuHost on the real engine. The program itself creates the server, so a preview knows nothing of it."""

import json
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support import servers
from support.machine import booted
from support.needs import need_sandbox
from support.project import Project, codes_in
from support.scenario import Scenario

from gpurig.base import paths
from gpurig.base.ssh_keys import normal_private_key, public_key_of
from gpurig.sandbox.guest import free_port

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]

STEPS = ["ready", "mtu", "prepare", "system_packages", "verify"]
PROGRAM = """
import json, pathlib, sys
import pulumi
from pulumi_command import local
import gpurig.base.paths
from gpurig.components import GpuHost, ServerKeys

given = json.loads(pathlib.Path("given.json").read_text())
order, arguments = given["order"], given["arguments"]
if given["light"]:
    gpurig.base.paths.BOOTSTRAP = pathlib.Path("bootstrap").resolve()
if "image" in order:
    arguments["keys"] = keys = ServerKeys("lab", user="ada", cloud_config={"runcmd": ["sleep 5; touch /run/late"]})
    order["user_data"] = keys.cloud_init
server = local.Command(
    "server",
    interpreter=[sys.executable, "-P", given["provider"]],
    create="create",
    delete="delete",
    stdin=pulumi.Output.json_dumps(order),
    triggers=[given["generation"]],
    opts=pulumi.ResourceOptions(delete_before_replace=True),
)
made = pulumi.Output.unsecret(server.stdout.apply(json.loads))
if "root_key" in order:
    arguments |= {"user": made.apply(lambda _: "root"), "host_key": made["hostKey"]}
    arguments |= {"env": {"SERVER": made["id"]}, "secrets": {"TOKEN": pulumi.Output.secret("a-planted-token")}}
address = made["address"].apply(lambda address: given["address"] or address)
host = GpuHost("lab", address=address, port=made["port"], server_id=made["id"], **arguments)
for name in ("address", "port", "user", "host_key", "private_key", "verify"):
    pulumi.export(name, getattr(host, name))
"""


class Lab:
    def __init__(self, folder, light, order, **arguments):
        need_sandbox("nspawn")
        self.project = Project(folder)
        (folder / "__main__.py").write_text(PROGRAM)
        self.project.pulumi("stack", "init", "dev")
        self.arguments = {"gpu": "none", "os": "debian-12", **arguments}
        self.given = {"provider": servers.__file__, "light": light, "order": {"port": free_port(), **order}}
        self.given |= {"generation": 1, "address": None}

    def pulumi(self, *words, fails=False, **arguments):
        text = json.dumps(self.given | {"arguments": self.arguments | arguments})
        (self.project.folder / "given.json").write_text(text)
        return self.project.pulumi(*words, "--stack", "dev", fails=fails)

    def up(self, *words, **arguments):
        return self.pulumi("up", "--yes", "--skip-preview", *words, **arguments)

    @property
    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json", "--show-secrets"))

    def ssh(self, command):
        """Logs in with nothing but the outputs."""
        found, key, known = self.outputs, self.project.folder / "key", self.project.folder / "known_hosts"
        key.touch(0o600)
        key.write_text(found["private_key"])
        known.write_text(f"* {found['host_key']}\n")
        options = ["-F", "none", "-i", key, "-p", str(found["port"]), f"-oUserKnownHostsFile={known}"]
        login = ["-oHostKeyAlias=lab", "-oBatchMode=yes", f"{found['user']}@{found['address']}"]
        return subprocess.run(["ssh", *options, *login, command], check=True, text=True, stdout=-1).stdout.strip()

    def steps_run(self):
        return self.ssh("sudo sh -c 'touch /var/log/steps-run; cat /var/log/steps-run; : >/var/log/steps-run'").split()

    def plain_state(self):
        return self.pulumi("stack", "export")


@pytest.fixture
def lab(new_home, tmp_path_factory):
    """A server with the real cloud-init. The checks of the first step are real, and the installs are not."""
    with booted("image") as builder:
        yield Lab(tmp_path_factory.mktemp("lab"), True, {"image": str(servers.with_cloud_init(builder))})


life = Scenario()


@life.chapter
def impossible_software_is_refused_before_the_server_exists(lab):
    said = lab.pulumi("up", "--yes", gpu="H100", software={"cuda": "10.2"}, fails=True)
    assert "lab: software.cuda:" in said and not servers.server().exists


@life.chapter
def a_preview_shows_every_step_and_needs_no_server(lab):
    made = [step["urn"] for step in json.loads(lab.pulumi("preview", "--json"))["steps"]]
    assert all(any(urn.endswith(f"-{step}") for urn in made) for step in STEPS)
    assert not servers.server().exists


@life.chapters(
    {"wrong": {"os": "ubuntu-24.04"}, "complaint": "os: The server runs debian-12, not ubuntu-24.04."},
    {"wrong": {"gpu": "H100:7"}, "complaint": "gpu: The server has "},
    {"wrong": {"driver": "570"}, "complaint": "driver: The server has no driver, not 570."},
)
def a_wrong_value_fails_the_first_step(lab, wrong, complaint):
    assert f"Step ready failed: {complaint}" in lab.up(fails=True, **wrong)
    assert '-mtu"' not in lab.plain_state()


@life.chapter
def the_right_values_lead_through_every_step(lab):
    assert "no idle stop" in lab.up()
    assert lab.steps_run() == STEPS
    assert lab.ssh("test -e /run/late && whoami") == "ada"
    assert "PRIVATE KEY" not in lab.plain_state()


@life.chapter
def cloud_init_takes_the_text_and_its_host_key_is_no_longer_served(lab):
    assert "Valid" in lab.ssh("sudo cloud-init schema --system")
    scan = ["ssh-keyscan", "-p", str(lab.outputs["port"]), "127.0.0.1"]
    served = subprocess.run(scan, capture_output=True, text=True, check=True).stdout.split()[1:]
    assert served == lab.outputs["host_key"].split() and served[0] == "ssh-ed25519"


@life.chapter
def neither_a_second_up_nor_a_new_address_reruns_a_step(lab):
    lab.up("--expect-no-changes")
    lab.given["address"] = "localhost"
    lab.up()
    assert lab.outputs["address"] == "localhost" and lab.steps_run() == []


@life.chapter
def a_stopped_server_is_replaced_at_the_same_address_and_gets_every_step(lab):
    old_key = lab.outputs["host_key"]
    servers.server().stop()
    lab.given["generation"] += 1
    lab.up()
    assert lab.steps_run() == STEPS and lab.outputs["host_key"] != old_key


@life.chapter
def a_new_server_on_the_old_boot_disk_can_be_reached(lab):
    # Moved aside, since the provider deletes its guest first.
    servers.server().stop()
    kept = servers.server().folder.rename(paths.home() / "guests" / "kept")
    subprocess.run(
        servers.as_root(["sh", "-c", 'rm -r "$0"/home/provider/.ssh "$0"/etc/ssh/ssh_host_*', kept / "root"])
    )
    lab.given["order"]["image"] = str(kept / "root")
    lab.given["generation"] += 1
    lab.up()
    assert lab.steps_run() == ["ready", "verify"]


@life.chapter
def destroy_needs_no_server(lab):
    servers.server().remove()
    lab.pulumi("destroy", "--yes")
    assert "gpurig:" not in lab.plain_state()


def test_the_life_of_a_server_with_generated_keys(request):
    life.run(request)


def test_the_real_steps_as_root_without_sudo_and_with_ones_own_keys(new_home, tmp_path):
    formats = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    key = rsa.generate_private_key(65537, 2048).private_bytes(*formats).decode()
    sections = {"software": {"cuda": "12.8"}, "steps": {"note": 'echo "$SERVER $TOKEN" >/data/note'}}
    lab = Lab(tmp_path, False, {"root_key": public_key_of(normal_private_key(key))}, private_key=key, **sections)

    assert "installing sudo" in lab.up()
    checks = {check["name"]: check["status"] for check in lab.outputs["verify"]["checks"]}
    assert checks["cuda-gpu"] == "not verified" and "passed" in checks.values(), checks
    server_id = servers.server().description.id
    assert lab.ssh("cat /data/note") == f"{server_id} a-planted-token"
    assert "release 12.8" in lab.ssh("nvcc --version")
    assert "PRIVATE KEY" not in lab.plain_state() and "a-planted-token" not in lab.plain_state()

    assert lab.project.gpurig("run", "dev/lab", "--no-sync", "--", "printenv", "SERVER").strip() == server_id
    assert "passed" in str(lab.project.gpurig_json("doctor", stack="dev/lab")["checks"])
    assert codes_in(lab.project.gpurig_json("stop", stack="dev/lab", fails=True)) == [("unsupported", "machine.cloud")]
    lab.up("--expect-no-changes")
