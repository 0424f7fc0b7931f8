"""The shipped sandbox cluster, with real Ray and PyTorch."""

import json
import shlex
import shutil
import time

import pytest
from support.needs import need_sandbox
from support.project import Project
from support.scenario import Scenario

from gpurig.base import paths
from gpurig.sandbox import buckets
from gpurig.sandbox import stack as sandbox

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
STACK = "sandbox-cluster"
ON_EACH_NODE = """
import json, os, ray
ray.init(log_to_driver=False)
@ray.remote(num_cpus=0)
def rank():
    import torch
    return int(torch.tensor(json.load(open(os.environ["GPURIG_CLUSTER"]))["rank"]))
alive = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
print(sorted(ray.get([rank.options(resources={f"node:{address}": 0.01}).remote() for address in alive])))
"""
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
value = torch.tensor([10 ** dist.get_rank()])
dist.all_reduce(value)
print(f"sum is {value.item()}")
dist.destroy_process_group()
"""
# Counts, and keeps in the guest, what Ray would send to a metadata service or to its makers.
FENCE = """
if ! grep -q metadata /etc/hosts; then echo 169.254.169.254 metadata.google.internal usage-stats.ray.io >>/etc/hosts; fi
nft 'add table inet fence; add counter inet fence out; add chain inet fence o { type filter hook output priority 0; }'
nft 'add rule inet fence o ip daddr { 169.254.0.0/16, 8.8.8.8 } counter name out reject'
"""
life = Scenario()


class Cluster(Project):
    def grow_to(self, count):
        return self.gpurig_json("up", "--yes", "--set", f"machine.nodes={count}", stack=STACK)

    def on(self, rank, command):
        return self.gpurig("ssh", STACK, "--node", str(rank), "--", command).strip()

    def ranks_in_ray(self):
        return json.loads(self.on(0, shlex.join(["python", "-c", ON_EACH_NODE])).splitlines()[-1])

    def ray_since(self, rank):
        return self.on(rank, "systemctl show --property=InvocationID gpurig-ray")


@pytest.fixture
def cluster(new_home, tmp_path):
    need_sandbox("nspawn")
    project = Cluster(tmp_path)
    shutil.copytree(paths.BOOTSTRAP / "steps", project.folder / "bootstrap" / "steps", dirs_exist_ok=True)
    start = project.script("ray-start")
    start.write_text(start.read_text().replace('say "starting Ray"\n', FENCE))
    assert FENCE in start.read_text()
    yield project
    project.gpurig("down", STACK, "--yes", "--delete-data")


def eventually(is_true, tries=100):
    for _ in range(tries):
        if is_true():
            return True
        time.sleep(3)
    return False


@life.chapter
def three_nodes_come_up_verified(cluster):
    report = cluster.gpurig_json("up", "--yes", stack=STACK)["outputs"]["cluster"]["verify"]
    checks = {check["name"]: check for check in report["checks"]}
    assert [name for name, check in checks.items() if check["status"] != "passed"] == ["all-reduce-gpu"]
    assert "each of 3 nodes" in checks["ray"]["detail"]
    assert "8896 bytes" in checks["packets"]["detail"]
    assert "Gloo summed 3 nodes to 6" in checks["all-reduce-cpu"]["detail"]


@life.chapter
def a_users_task_runs_on_each_node(cluster):
    assert cluster.ranks_in_ray() == [0, 1, 2]


@life.chapter
def a_users_torchrun_gives_the_sum(cluster):
    command = ("torchrun", "--no-python", "python", "-c", ALL_REDUCE)
    assert cluster.gpurig("run", STACK, "--", *command).count("sum is 111") == 3


@life.chapter
def ray_asks_no_metadata_service_and_answers_only_nodes(cluster):
    for rank in range(3):
        assert "packets 0 " in cluster.on(rank, "sudo nft list counter inet fence out")
    assert cluster.on(0, "ss -Hlnt sport = 8265").split()[3::5] == ["127.0.0.1:8265"]
    listening = [line.split()[3] for line in cluster.on(0, "ss -Hlnt").splitlines()]
    # The sandbox offers its bucket server at an address that only this guest can reach.
    local = ("127.0.0.1", buckets.ADDRESS)
    open_ports = {int(place.rpartition(":")[2]) for place in listening if not any(one in place for one in local)}
    assert {port for port in open_ports if not 24000 <= port <= 25999} == {22}

    # Node 1 stands in for another machine on the link, under a second address.
    stranger = cluster.on(1, "getent hosts gpurig-node1").split()[0].rpartition(".")[0] + ".250"
    cluster.on(1, f"sudo ip address add {stranger}/32 dev cluster0")
    connect = "import socket as s, sys; c = s.socket(); c.bind((sys.argv[1], 0)); "
    connect += "print(c.connect_ex(('gpurig-node0', int(sys.argv[2]))))"
    tries = [("gpurig-node1", "24000"), (stranger, "22"), (stranger, "24000")]
    assert [cluster.on(1, shlex.join(["python3", "-c", connect, *one])) for one in tries] == ["0", "0", "111"]
    cluster.on(1, f"sudo ip address del {stranger}/32 dev cluster0")


@life.chapter
def every_node_has_the_token_and_ray_refuses_a_client_without(cluster):
    assert len({cluster.on(rank, "cat $RAY_AUTH_TOKEN_PATH") for rank in range(3)}) == 1
    assert cluster.on(0, "curl -so /dev/null -w '%{http_code}' http://127.0.0.1:8265/api/jobs/") == "401"


@life.chapter
def a_link_that_drops_full_packets_is_named(cluster):
    narrow = "add table inet narrow; add chain inet narrow i { type filter hook input priority 0; }; "
    cluster.on(2, f"sudo nft '{narrow} add rule inet narrow i udp length gt 1500 drop'")
    cluster.on(0, "sudo rm /var/lib/gpurig/steps/cluster-verify/record.json")
    assert "from node 1 reach node 2, but none of 8896" in cluster.gpurig("up", STACK, "--yes", fails=True)
    cluster.on(2, "sudo nft delete table inet narrow")


@life.chapter
def shrinking_restarts_no_ray(cluster):
    before = [cluster.ray_since(rank) for rank in range(2)]
    assert "Gloo summed 2 nodes to 3" in json.dumps(cluster.grow_to(2))
    assert [cluster.ray_since(rank) for rank in range(2)] == before
    assert "gpurig-node2" not in cluster.on(1, "cat /etc/hosts")


@life.chapter
def the_worker_rejoins_a_head_that_rebooted_without_its_names(cluster):
    cluster.on(0, "sudo sed -i /gpurig-node/d /etc/hosts")
    head = sandbox.guest_of(STACK)
    head.stop()
    head.start()
    status = "until ray status 2>/dev/null | grep -c ' node_' | grep -qx 2; do sleep 5; done"
    cluster.gpurig("start", STACK)
    cluster.on(0, shlex.join(["timeout", "400", "bash", "-c", status]))
    assert cluster.ranks_in_ray() == [0, 1]


@life.chapter
def one_node_is_no_cluster(cluster):
    cluster.grow_to(1)
    listening = f"ss -Hlnt 'sport >= 8265 and not src {buckets.ADDRESS}'"
    left = f"grep gpurig-node /etc/hosts; {listening}; sudo nft list tables | grep gpurig; echo $RAY_ADDRESS"
    assert cluster.on(0, left) == ""


@life.chapter
def idle_nodes_stop_only_together(cluster):
    cluster.gpurig("up", STACK, "--yes", "--set", "machine.nodes=2", "--set", "limits.idleStop=2m")
    # It uses no CPU, and only the head can know of it.
    task = "import ray, time; ray.get(ray.remote(lambda: time.sleep(200)).remote())"
    cluster.on(0, shlex.join(["python", "-c", task]))
    assert "Ray" in json.loads(cluster.on(1, "gpurig-idle --json"))["last_activity"]
    assert eventually(lambda: not any(guest.supervisor() for guest in sandbox.guests_of(STACK).values()))


def test_a_ray_clusters_life(request):
    life.run(request)
