"""Real Docker daemons in a VM: Debian 12's 20.10, then Debian 13's 26."""

import json

import pytest
from support import debs
from support.machine import booted
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.base import paths

pytestmark = pytest.mark.slow
# AppArmor's tools are not installed.
RUN = "sudo docker run --security-opt apparmor=unconfined"
life = Scenario()


@pytest.fixture
def machine():
    with booted("docker", "qemu") as machine:
        machine.copy(paths.BOOTSTRAP / "probes", "probes")
        debs.bring(machine, "docker.io busybox-static", debs.NEWER_DOCKERD)
        yield machine


def set_mtu(machine, mtu):
    machine.run("sudo systemctl reset-failed")
    return machine.step(rehearsal_plan(), "mtu", MTU=str(mtu))


def in_container(machine, network="bridge"):
    return int(machine.run(f"{RUN} --rm --network {network} busybox /busybox cat /sys/class/net/eth0/mtu"))


def config(machine):
    return json.loads(machine.run("cat /etc/docker/daemon.json"))


def probe(machine, mtu):
    return machine.run(f"sudo python3 probes/mtu_probe.py {mtu}")


@life.chapter
def networkd_keeps_the_value_when_it_takes_a_new_lease(machine):
    machine.run("systemctl is-system-running --wait || true")
    interface = set_mtu(machine, 1400).split()[-1]
    machine.run(f"sudo ip link set {interface} mtu 1500 && sudo systemctl restart systemd-networkd")
    machine.run(f"timeout 60 sh -c 'until grep -qx 1400 /sys/class/net/{interface}/mtu; do sleep 1; done'")


@life.chapter
def an_old_docker_that_is_installed_later_gets_the_value_and_the_clamp(machine):
    machine.run("sudo mkdir /etc/docker && sudo tee /etc/docker/daemon.json", '{"labels": ["theirs=yes"]}')
    machine.run(f"{debs.INSTALL} && tar -cC /bin busybox | sudo docker import - busybox")
    assert config(machine) == {"labels": ["theirs=yes"], "mtu": 1400}
    assert in_container(machine) == 1400
    assert "check|passed|mtu|" in (line := probe(machine, 1400))
    assert "docker0 has 1400; the gateway echoed 1400 bytes" in line
    machine.run("sudo docker network create earlier")
    assert in_container(machine, "earlier") == 1500
    machine.run(f"{RUN} --rm --network earlier busybox /busybox nc -w 2 10.0.2.99 9 || true")
    (rule,) = [line for line in machine.run("sudo iptables-save -c -t mangle").splitlines() if "TCPMSS" in line]
    assert not rule.startswith("[0:0]")


@life.chapter
def docker_is_restarted_only_for_a_change_and_never_under_containers(machine):
    machine.run(f"{RUN} --detach --name job busybox /busybox sleep 1000")
    assert "takes the MTU at its next restart" in set_mtu(machine, 1380)
    assert "check|not verified|mtu|" in probe(machine, 1380)
    assert machine.run("sudo docker inspect --format '{{.State.Running}}' job") == "true"
    machine.run("sudo docker rm --force job && sudo rm /var/lib/gpurig/steps/mtu/record.json")
    assert "restarting Docker" in set_mtu(machine, 1380)
    assert in_container(machine) == 1380
    machine.run("sudo rm /var/lib/gpurig/steps/mtu/record.json")
    assert "Docker" not in set_mtu(machine, 1380)


@life.chapter
def a_flag_that_someone_adds_does_not_stop_the_daemon(machine):
    machine.run("sudo tee /etc/default/docker && sudo systemctl restart docker", 'DOCKER_OPTS="--mtu 1300"\n')
    assert config(machine) == {"labels": ["theirs=yes"]}
    assert "--mtu 1300" in probe(machine, 1380)
    machine.run("sudo rm /etc/default/docker && sudo systemctl reset-failed")


@life.chapter
def a_newer_daemon_gives_new_networks_the_value_too(machine):
    machine.run("sudo mv /debs/dockerd /usr/sbin/ && sudo systemctl restart docker")
    assert machine.run("sudo docker version --format '{{.Server.Version}}'").startswith("26.")
    machine.run("sudo docker network create later")
    assert (in_container(machine), in_container(machine, "later")) == (1380, 1380)
    assert "check|passed|mtu|" in probe(machine, 1380)


@life.chapter
def undoing_takes_the_clamp_and_our_keys_away(machine):
    assert machine.run("sudo iptables-save | grep -c TCPMSS") == "1"
    machine.run("sudo STATE=/var/lib/gpurig bash -euc 'source /opt/gpurig/mtu/mtu.sh; undo_mtu'")
    machine.run("sudo GPURIG=/opt/gpurig bash -euc 'source /opt/gpurig/mtu/mtu.sh; undo_docker_mtu'")
    assert machine.run("cat /etc/docker/daemon.json") == '{"labels": ["theirs=yes"]}'
    assert "TCPMSS" not in machine.run("sudo iptables-save")


def test_an_old_and_a_newer_docker_follow_the_mtu(request):
    life.run(request)
