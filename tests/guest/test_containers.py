"""A real Docker in a VM, through stand-ins for the two repositories."""

import json

import pytest
from support import debs
from support.machine import booted
from support.plans import draft
from support.scenario import Scenario
from support.steps import prepare_lightly, sandbox_plan

from gpurig.base import paths
from gpurig.plan.payload import build_payloads, result_of

pytestmark = pytest.mark.slow
PROBE = "python3 probes/container_probe.py"
UPGRADE = """
systemctl stop docker.socket docker.service
install /debs/dockerd /usr/sbin/dockerd
systemctl start docker.service
"""
BASE = "python3 -c 'import sys, container_probe as p; sys.stdout.buffer.write(p.root_file_system())'"
life = Scenario()


@pytest.fixture
def machine():
    with booted("containers", "qemu") as machine:
        debs.offer(machine, "curl gpg gpg-agent apparmor docker.io python3-venv", debs.NEWER_DOCKERD)
        machine.run("sudo apt-get install --yes --no-install-recommends curl gpg gpg-agent")
        prepare_lightly(machine)
        machine.copy(paths.BOOTSTRAP / "probes", "probes")
        machine.copy(paths.ROOT / "tests/standins/docker", "/var/tmp/docker")
        machine.step(sandbox_plan(network={"mtu": 1400}), "mtu")
        yield machine


@pytest.fixture
def install(machine):
    key, url = machine.run("bash /var/tmp/docker/build.sh").split()[-1], machine.serve("/var/tmp/docker/public", 8001)

    def attempt(toolkit_key=key, **docker):
        mirrors = {"docker": f"{url}/docker", "dockerKey": key}
        plan = sandbox_plan(software={"docker": {"source": "docker", **docker}}, mirrors=mirrors)
        toolkit = {"TOOLKIT_URL": f"{url}/toolkit", "TOOLKIT_KEY": toolkit_key}
        return machine.attempt_step(plan, "containers", PACKAGES="docker-stand-in docker-compose-plugin", **toolkit)

    return attempt


@life.chapter
def a_repository_with_another_key_is_not_used(machine, install):
    machine.run("sudo mkdir -p /etc/docker && sudo tee /etc/docker/daemon.json", '{"labels": ["theirs=yes"]}')
    assert "does not hold the key" in install(toolkit_key="A" * 40).stdout
    assert "gpurig" not in machine.run("ls /etc/apt/sources.list.d")


@life.chapter
def the_login_user_runs_a_local_image_with_our_mtu_memory_and_gpus(machine, install):
    done = install(shmSize="300MB")
    assert done.returncode == 0, done.stdout
    config = json.loads(machine.run("cat /etc/docker/daemon.json"))
    assert (config["labels"], config["mtu"], list(config["runtimes"])) == (["theirs=yes"], 1400, ["nvidia"])
    assert machine.run("docker info --format '{{.CgroupDriver}}'") == "cgroupfs"
    lines = machine.run(f"{PROBE} /opt/gpurig/docker-shm 2")
    assert "check|passed|container|MTU 1400 on a new network, 300 MiB of shared memory; Docker 20.10" in lines
    assert "check|passed|container-gpu|all 2 are visible, also after a reload" in lines
    assert "sees 2 GPUs, not 4" in machine.attempt(f"{PROBE} /opt/gpurig/docker-shm 4").stdout
    assert "gpurig-probe" not in machine.run("docker ps --all; docker images; docker network ls")


@life.chapter
def an_image_is_built_from_a_dockerfile_and_its_folder(machine, tmp_path):
    machine.run(f"cd probes && {BASE} | docker import - base")
    (tmp_path / ".dockerignore").write_text("*.log\nDockerfile\n.dockerignore\n")
    (tmp_path / "kept.txt").write_text("kept")
    (tmp_path / "left.log").write_text("left out")
    (tmp_path / "Dockerfile").write_text(
        'FROM base\nARG WORD\nCOPY . /app\nRUN ["/bin/bash", "-c", "echo /app/* \\"$WORD\\" >/made"]\n', newline="\r\n"
    )
    image = {"dockerfile": str(tmp_path / "Dockerfile"), "context": str(tmp_path), "args": {"WORD": "a '$(b)'"}}
    plan = sandbox_plan(software={"docker": {"images": ["base"], "build": {"mine": image}}})
    assert "pulling" not in machine.step(plan, "images")
    machine.step(plan, "image-mine")
    assert machine.run("""docker run --rm mine /bin/bash -c 'echo "$(</made)"'""") == "/app/kept.txt a '$(b)'"
    on_a_host = machine.attempt_step(plan, "image-mine", ON_HOST="yes", NAME="base")
    assert "an image named base that this stack did not build" in on_a_host.stdout
    missing = sandbox_plan(software={"docker": {"images": ["127.0.0.1:8001/none:1"]}})
    assert "cannot pull 127.0.0.1:8001/none:1" in machine.attempt_step(missing, "images").stdout


@life.chapter
def verify_runs_the_probe_as_the_login_user(machine):
    plan = sandbox_plan(software={"docker": True})
    output = machine.step(plan, "verify", STEPS="prepare containers", GPUS="2")
    assert [check["status"] for check in result_of(output)["checks"]] == ["passed", "passed"]


@life.chapter
def a_hosts_docker_is_used_as_it_is(machine):
    plan = draft({"cloud": "host", "address": "unused", "gpu": "T4:2"}, software={"docker": True})
    machine.run(f"sudo install -d -o gpurig {plan.host.folder}")
    payload = build_payloads(plan.steps)["containers"]
    assert "using the host's own Docker, 20.10" in machine.run(payload.command, payload.stdin)
    assert machine.run(f"{PROBE} theirs 2").endswith("check|passed|container-gpu|all 2 are visible")


@life.chapter
def docker_is_never_restarted_under_a_container(machine, install):
    machine.run("docker run --detach --interactive --name job base /bin/bash")
    assert "which would stop its containers" in install(shmSize="400MB").stdout
    machine.run("docker kill job")
    assert "300 MiB of shared memory, not 400" in machine.attempt(f"{PROBE} /opt/gpurig/docker-shm 0").stdout
    done = install(shmSize="400MB")
    assert "restarting Docker" in done.stdout
    assert "installing" not in done.stdout
    assert done.returncode == 0, done.stdout


@life.chapter
def a_newer_daemon_needs_no_option_for_a_new_network(machine):
    machine.run("sudo sh -e", UPGRADE)
    lines = machine.run(f"{PROBE} /opt/gpurig/docker-shm 0").splitlines()
    assert "check|passed|container|MTU 1400 on a new network, 400 MiB of shared memory" in lines


@life.chapter
def a_docker_without_compose_gets_one_whose_networks_have_the_mtu(machine):
    machine.run("sudo dpkg --remove docker-compose-plugin")
    prepare_lightly(machine, installers=True)
    assert "Compose 2.40" in machine.step(sandbox_plan(software={"docker": True}), "containers")
    machine.run("cat >compose.yaml", "services: {job: {image: base}}")
    assert (
        machine.run("""docker compose run --rm job /bin/bash -c 'echo "$(</sys/class/net/eth0/mtu)"'""")[-4:] == "1400"
    )


def test_dockers_life_in_a_vm(request):
    life.run(request)
