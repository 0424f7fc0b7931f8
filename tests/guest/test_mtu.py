"""The real `mtu` step and its probe."""

import pytest
from support.machine import booted
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.base import paths
from gpurig.plan.payload import COMMAND, build_payloads

pytestmark = pytest.mark.guest
# machine --1500-- gateway --1400-- far, all inside the guest. The far end drops what is too large without a word,
# and still advertises the segment size of 1500. Without offloading, packets have their real size on the links.
NARROW_LINK = """
for name in machine gateway far; do
  systemd-run --quiet --unit $name --service-type notify --property NotifyAccess=all \\
    unshare --net sh -c 'systemd-notify --ready; exec sleep infinity'
  systemctl show --value --property MainPID $name >/run/$name
done
within() { name=$1; shift; nsenter --target "$(cat /run/$name)" --net "$@"; }
within gateway ip -batch - <<END
link add near type veth peer name eth0 netns $(cat /run/machine)
link add narrow type veth peer name eth0 netns $(cat /run/far)
address add 192.0.2.1/24 dev near
address add 198.51.100.1/24 dev narrow
link set near up
link set narrow up
END
within gateway unshare --mount sh -c 'mount -t proc proc /mnt && echo 1 >/mnt/sys/net/ipv4/ip_forward'
within machine ip -batch - <<END
address add 192.0.2.2/24 dev eth0
link set eth0 gso_max_segs 1 up
route add default via 192.0.2.1
END
within far ip -batch - <<END
address add 198.51.100.2/24 dev eth0
link set eth0 mtu 1400 up
route add default via 198.51.100.1 advmss 1460
END
systemd-run --quiet nsenter --target "$(cat /run/far)" --net python3 /tmp/sink.py
until [ -e /run/listening ]; do sleep 0.05; done
echo 'deb mirror+file:/tmp/mirrors.txt stable main' >/tmp/sources.list
echo 'http://198.51.100.2/debian' >/tmp/mirrors.txt
echo 'Dir::Etc::Parts "/none"; Dir::Etc::SourceList "/tmp/sources.list"; Dir::Etc::SourceParts "/none";' >/tmp/apt.conf
"""
SINK = """
import socketserver
class Count(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"%d" % len(self.rfile.read()))
server = socketserver.ThreadingTCPServer(("198.51.100.2", 80), Count)
open("/run/listening", "w").close()
server.serve_forever()
"""
UPLOAD = """
import socket, sys
with socket.create_connection(("198.51.100.2", 80)) as connection:
    connection.settimeout(float(sys.argv[2]))
    connection.sendall(bytes(int(sys.argv[1])))
    connection.shutdown(socket.SHUT_WR)
    print(connection.recv(100).decode())
"""
PROBE = "python3 /tmp/probes/mtu_probe.py"
life = Scenario()


@pytest.fixture
def machine():
    with booted("mtu") as machine:
        machine.copy(paths.BOOTSTRAP / "probes", "/tmp/probes")
        yield machine


def within(name, command):
    environment = "env -i PATH=/usr/sbin:/usr/bin APT_CONFIG=/tmp/apt.conf"
    return f"sudo nsenter --target $(cat /run/{name}) --net {environment} {command}"


def probe(machine, mtu):
    done = machine.attempt(within("machine", f"{PROBE} '{mtu}'"))
    return done.returncode, done.stdout.strip()


@life.chapter
def a_large_transfer_stalls_with_the_wrong_mtu_and_passes_with_ours(machine):
    machine.run("cat >/tmp/sink.py", SINK)
    machine.run("sudo timeout 60 sh -e", NARROW_LINK)
    assert machine.run(within("machine", "python3 - 100 30"), UPLOAD) == "100"
    assert "timed out" in machine.attempt(within("machine", "python3 - 4000000 1.5"), UPLOAD).stdout
    assert probe(machine, 1500) == (
        1,
        "198.51.100.2 acknowledges small packets, but those of 1500 bytes vanish. Lower network.mtu.",
    )

    job = build_payloads(rehearsal_plan("network.mtu=1400").steps)["mtu"].stdin
    assert "MTU 1400 on eth0" in machine.run(within("machine", COMMAND.removeprefix("sudo -n ")), job)

    assert machine.run(within("machine", "python3 - 4000000 30"), UPLOAD) == "4000000"
    assert probe(machine, 1400) == (
        0,
        "check|passed|mtu|eth0 has 1400; the gateway echoed 1400 bytes unfragmented; "
        "198.51.100.2 acknowledged 1400 bytes unfragmented",
    )


@life.chapter
def the_probe_refuses_another_value_on_the_interface_or_on_dockers_bridge(machine):
    assert probe(machine, 1460) == (1, "eth0 has the MTU 1400, not 1460: something changed it after the mtu step.")
    machine.run(within("machine", "ip link add docker0 type bridge"))
    assert probe(machine, "")[1].startswith("check|not verified|mtu|eth0 has 1400; docker0 has 1500; docker.service")
    machine.run("sudo systemd-run --quiet --unit docker sleep infinity && sudo rm /run/gpurig-docker-mtu")
    assert probe(machine, "") == (1, "docker0 has the MTU 1500, but eth0 has 1400. Restart Docker.")
    machine.run("sudo systemctl stop docker")
    machine.run(within("machine", "ip link delete docker0"))


@life.chapter
def a_narrow_hop_that_says_so_is_no_fault_and_the_size_proved_is_reported(machine):
    machine.run(within("gateway", "ip link set narrow mtu 1300"))
    status, line = probe(machine, 1400)
    assert status == 0
    assert line.endswith("acknowledged 1300 bytes unfragmented, the most that it and its path take")


@life.chapter
def a_gateway_that_drops_full_packets_is_a_fault_and_a_silent_one_is_not(machine):
    machine.run(within("gateway", "ip link set near mtu 1350"))
    assert probe(machine, 1400) == (1, "the gateway echoes small packets, but none of 1400 bytes. Lower network.mtu.")
    machine.run(within("gateway", "ip -batch -"), "link set near mtu 1500\nrule add iif lo ipproto 1 blackhole\n")
    status, line = probe(machine, 1400)
    assert (status, "gateway" in line) == (0, False)
    assert line.startswith("check|passed|mtu|eth0 has 1400; 198.51.100.2 acknowledged")


@life.chapter
def the_earliest_value_is_given_back_when_none_is_asked(machine):
    machine.run("sudo rm /var/lib/gpurig/mtu-*")
    machine.step(rehearsal_plan(), "mtu", MTU="1420")
    machine.step(rehearsal_plan(), "mtu", MTU="1380")
    assert machine.run("cat /var/lib/gpurig/mtu-before") == "tap0 1500"
    assert "check|passed|mtu|tap0 has 1380; the gateway echoed 1380 bytes" in machine.run(f"sudo {PROBE} 1380")
    assert "does not take the MTU 70000" in machine.attempt_step(rehearsal_plan(), "mtu", MTU="70000").stdout
    assert "MTU 1500 on tap0" in machine.step(rehearsal_plan(), "mtu", MTU="")
    assert machine.run("find /etc -name 'gpurig-mtu*' 2>/dev/null || true") == (
        "/etc/systemd/system/docker.service.d/gpurig-mtu.conf"
    )


@life.chapter
def undoing_needs_only_bash_and_the_state(machine):
    machine.step(rehearsal_plan(), "mtu", MTU="1400")
    machine.run("sudo STATE=/var/lib/gpurig bash -euc 'source /opt/gpurig/mtu/mtu.sh; undo_mtu; undo_mtu'")
    assert machine.run("cat /sys/class/net/tap0/mtu") == "1500"


def test_the_mtu_is_set_proved_and_given_back(request):
    life.run(request)
