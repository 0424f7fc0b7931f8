"""The real `fabric` step of GCP. Virtual interfaces stand in for the NICs, and scripts for the tools that see RDMA."""

import pytest
from support.machine import booted
from support.plans import plan_of
from support.scenario import Scenario
from support.steps import prepare_lightly, step_of

from gpurig.clouds.gcp.fabric import gcp_fabric

pytestmark = pytest.mark.guest

# As Google's DHCP leaves it: a /32, and the subnet behind a gateway.
NIC = """
ip link add gpu{n} type veth peer name far{n}
ip link set far{n} up
ip link set gpu{n} up
ip address add {net}.2/32 dev gpu{n}
ip route add {net}.1 dev gpu{n}
ip route add {net}.0/24 via {net}.1
"""
RDMA = """
cat >/usr/local/sbin/rdma <<'SCRIPT'
#!/bin/sh
echo "link mlx5_9/1 state ACTIVE physical_state LINK_UP "
for n in 0 1 2 3 4 5 6 7; do echo "link mlx5_$n/1 state ACTIVE physical_state LINK_UP netdev gpu$n "; done
SCRIPT
chmod +x /usr/local/sbin/rdma
"""
REPOSITORY = """
apt-get install --yes --no-install-recommends curl gpg gpg-agent apt-utils
mkdir -p /srv/gib/doc /srv/gib/dists/{gib.suite}/main/binary-amd64 /tmp/deb/DEBIAN /tmp/deb{gib.libraries}
cd /srv/gib
touch /tmp/deb{gib.libraries}/libnccl-net.so
for version in {gib.version} 9.0-1; do
  printf 'Package: {gib.package}\\nVersion: %s\\nArchitecture: amd64\\nMaintainer: x\\nDescription: x\\n' $version \\
    >/tmp/deb/DEBIAN/control
  dpkg-deb --build /tmp/deb .
done
apt-ftparchive packages . >dists/{gib.suite}/main/binary-amd64/Packages
gpg --batch --passphrase '' --quick-generate-key test ed25519 sign
gpg --export >doc/apt-key.gpg
apt-ftparchive -o APT::FTPArchive::Release::Codename={gib.suite} release dists/{gib.suite} >/tmp/Release
gpg --clearsign </tmp/Release >dists/{gib.suite}/InRelease
gpg --list-keys --with-colons | awk -F: '$1 == "fpr" {{ print $10; exit }}'
"""
rdma = Scenario()


@pytest.fixture
def machine():
    with booted("gcp-fabric") as machine:
        prepare_lightly(machine)
        yield machine


def plugged_in(machine, *overrides):
    plan = plan_of("machine.provisioning=spot", "limits.hourlyCost=900", *overrides, stack="gcp-h100-cluster")
    machine.run("sudo sh -c 'for n in $(seq 0 7); do ip link delete gpu$n; done; true'")
    subnets = step_of(plan, "fabric").parameters["SUBNETS"].split()
    machine.run("sudo sh -e", "".join(NIC.format(n=n, net=net.rpartition(".")[0]) for n, net in enumerate(subnets)))
    return plan, subnets


def variables(machine, *names):
    return machine.run(f"bash -c '. /opt/gpurig/env.sh && printenv {' '.join(names)}'").split()


@pytest.mark.more
def test_nccl_gets_exactly_the_gpu_nics_and_one_without_a_route_is_named(machine):
    plan, subnets = plugged_in(machine)
    machine.step(plan, "fabric")
    assert variables(machine, "NCCL_SOCKET_IFNAME", "NCCL_NET") == ["=gpu0,gpu1,gpu2,gpu3", "Socket"]
    machine.run(f"sudo ip route delete {subnets[2]}")
    failed = machine.attempt_step(plan, "fabric", WAIT_SECONDS="0")
    assert failed.returncode and f"no interface has an address and a route in {subnets[2]}" in failed.stdout


@rdma.chapter
def rdma_needs_a_device_behind_each_nic_that_libibverbs_can_open(machine):
    plan, _ = plugged_in(machine, "machine.type=a3-ultragpu-8g", "machine.image=plain", "machine.zones=")
    assert "gpu0 has no active RDMA device" in machine.attempt_step(plan, "fabric").stdout
    machine.run("sudo sh -e", RDMA)
    assert "libibverbs cannot open mlx5_0" in machine.attempt_step(plan, "fabric").stdout
    machine.run("sudo ln -s /bin/true /usr/local/sbin/ibv_devinfo")
    machine.step(plan, "fabric")
    assert variables(machine, "NCCL_IB_HCA", "NCCL_NET") == ["=" + ",".join(f"mlx5_{n}" for n in range(8)), "IB"]


@rdma.chapter
def gib_comes_only_under_the_pinned_key_and_is_held_at_its_version(machine):
    gib = gcp_fabric().gib
    plan, _ = plugged_in(machine, "machine.type=a4-highgpu-8g", "machine.zones=")
    key = machine.run("sudo sh -e", REPOSITORY.format(gib=gib)).split()[-1]
    url = machine.serve("/srv/gib", 8099)
    assert f"does not hold the key {gib.key}" in machine.attempt_step(plan, "fabric", GIB_URL=url).stdout
    for _ in range(2):
        machine.step(plan, "fabric", GIB_URL=url, GIB_KEY=key)
    assert machine.run(f"dpkg-query -Wf '${{db:Status-Want}} ${{Version}}' {gib.package}") == f"hold {gib.version}"
    assert variables(machine, "NCCL_NET", "LD_LIBRARY_PATH") == ["gIB", gib.libraries]


@pytest.mark.slow
def test_rdma_and_then_gib(request):
    rdma.run(request)
