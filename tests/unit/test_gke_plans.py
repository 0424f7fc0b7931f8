"""Planning, locking and reviewing a GKE stack."""

import json
import shutil

import pytest
from support.plans import codes_of, draft, plan_of, refused_with
from typer.testing import CliRunner

from gpurig.base import paths
from gpurig.catalog.offers import offers
from gpurig.cli.app import app
from gpurig.plan.gke import cluster_name
from gpurig.planner.cost import describe_cost

SHIPPED = paths.ROOT / "stacks" / "Pulumi.gke-l4.yaml"


def plan(*edits):
    return plan_of(*edits, stack="gke-l4")


def gpurig(*arguments):
    return CliRunner().invoke(app, [str(word) for word in arguments], catch_exceptions=False)


def test_the_least_that_can_be_written_gives_one_node_at_most_and_the_latest_driver():
    least = draft({"cloud": "gke", "gpu": "L4"})
    assert (least.gke.max_nodes, least.gke.driver_mode, least.network.mtu) == (1, "LATEST", 1460)
    assert (least.machine.type, least.machine.accelerator_type, least.problems) == ("g2-standard-4", "nvidia-l4", ())


def test_every_type_with_a_gpu_has_a_name_on_gke():
    named = {
        kind.name: draft({"cloud": "gke", "type": kind.name, "provisioning": "spot"}).machine.accelerator_type
        for kind in {
            (one.name.rpartition("-")[0], one.gpu): one for one in offers("gcp").machine_types.values()
        }.values()
        if kind.gpu
    }
    assert len(set(named.values())) == 8
    assert named["a3-megagpu-8g"] == "nvidia-h100-mega-80gb"
    assert draft({"cloud": "gke", "gpu": "T4:2"}).machine.accelerator_type == "nvidia-tesla-t4"


def test_the_cost_runs_from_the_fee_and_the_system_node_to_a_full_pool():
    cost = plan().cost
    machine, disks = {"cloud": "gcp", "zones": ["us-east4-c"]}, {"data": "none"}
    system = draft(machine | {"type": "n1-standard-2", "gpu": "none"}, disks=disks).cost.hourly
    node = draft(
        machine | {"type": "g2-standard-8", "provisioning": "spot"}, disks=disks | {"boot": "200GB"}
    ).cost.hourly
    assert cost.least_hourly == pytest.approx(0.10 + system)
    assert cost.hourly == pytest.approx(0.10 + system + 4 * node, abs=1e-3)
    assert "with no GPU node" in describe_cost(cost) and not cost.left_out


def test_an_unknown_price_is_left_out_or_leaves_the_total_unknown():
    assert plan("gke.systemType=e2-standard-2").cost.left_out == ("the system node",)
    unknown = draft({"cloud": "gke", "gpu": "H200:8", "provisioning": "reservation", "reservation": "kept"})
    assert unknown.cost.hourly is None and ("over-budget", "limits.hourlyCost") in codes_of(unknown.problems)


@pytest.mark.parametrize(
    ("edits", "path", "code", "words"),
    [
        ("machine.nodes=100 machine.provisioning=standard", "limits.hourlyCost", "over-budget", "a limit must be set"),
        ("machine.gpu=none", "machine.gpu", "invalid-value", "GKE"),
        ("machine.gpu=L4:3", "machine.gpu", "unsupported", "L4:2"),
        ("machine.gpu=K80", "machine.gpu", "retired", ""),
        ("machine.type=a2-highgpu-1g", "machine.type", "incompatible", "cannot have 1 x L4"),
        ("machine.zones=virginia", "machine.zones", "invalid-value", "not a zone"),
        ("machine.provisioning=flex-start", "machine.provisioning", "unsupported", "standard, spot or reservation"),
        ("machine.provisioning=reservation", "machine.reservation", "missing-key", ""),
        ("machine.labels={Team:a}", "machine.labels", "invalid-value", "Team"),
        ("software.driver=595", "software.driver", "unsupported", '"535" or "580"'),
        ("software.driver=580.95.05", "software.driver", "unsupported", "cannot be asked"),
        (
            "software.driver=535 software.frameworks={} software.cuda=13.0",
            "software.driver",
            "incompatible",
            "needs driver 580",
        ),
        (
            "software.driver=535 software.frameworks={} machine.gpu=B200:8",
            "software.driver",
            "incompatible",
            'to "580"',
        ),
        ("machine.gpu=V100 software.frameworks={pytorch:_2.15}", "software.frameworks.pytorch", "incompatible", "V100"),
        ("network.mtu=9000", "network.mtu", "invalid-value", "8896"),
        ("network.subnet=shared", "network.subnet", "unsupported", ""),
        ("network.publicAddress=false", "network.publicAddress", "unsupported", ""),
        (
            "network.sshFrom=" + ",".join(f"192.0.2.{n}" for n in range(51)),
            "network.sshFrom",
            "invalid-value",
            "at most 50",
        ),
        ("disks.boot=10GB", "disks.boot", "invalid-value", "too small"),
        ("gke.systemType=g2-standard-4", "gke.systemType", "invalid-value", "no GPU"),
        ("gke.channel=nightly", "gke.channel", "invalid-value", "regular"),
        ("ignoreRules=nothing", "ignoreRules", "invalid-value", "nothing"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_work_is_refused_with_its_key(edits, path, code, words):
    with refused_with(code, path, words):
        plan(*(edit.replace("_", " ") for edit in edits.split()))


def test_keys_that_mean_nothing_on_gke_say_what_to_do_and_change_nothing():
    instead = {
        "machine.os=ubuntu-24.04": "Container-Optimized OS",
        "machine.image=deep-learning": "Container-Optimized OS",
        "disks.data=100GB": "PersistentVolumeClaim",
        "limits.idleStop=60m": "autoscaler",
        "network.jumpHost=bastion": "kubectl",
        "network.fabric=fast": "network.mtu",
        "software.docker=true": "image",
        "software.driver.source=distro": "GKE installs",
        "software.frameworks.tensorflow.packages=pandas": "image",
        "mirrors.pypi=https://example.com/simple": "Remove it",
        "env={NAME: value}": "ConfigMap",
        "buckets={/mnt/data: 'gs://some-data'}": "Mount",
        "services={web: {run: [serve], port: 8000}}": "Deployment",
    }
    edited = plan(*instead)
    said = {one.path: one.fix for one in edited.problems if one.severity == "warning"}
    assert {one.code for one in edited.problems if one.severity == "warning"} == {"unused-key"}
    assert said.keys() == {edit.partition("=")[0] for edit in instead}
    assert all(words in said[edit.partition("=")[0]] for edit, words in instead.items())
    assert edited._replace(problems=()) == plan()


def test_warnings_name_an_open_control_plane_a_zone_without_the_gpu_and_another_clouds_gke_section():
    assert ("insecure", "network.sshFrom") in codes_of(plan("network.sshFrom=0.0.0.0/0").problems)
    assert ("not-in-catalog", "machine.zones") in codes_of(plan("machine.zones=us-east4-b").problems)
    assert ("unused-key", "gke") in codes_of(plan_of("gke.channel=rapid").problems)


def test_long_names_fit_gke_and_stay_apart():
    first, second = (cluster_name("gpurig-" + "x" * 39 + end) for end in "ab")
    assert first != second and len(first) == 40


def test_a_lock_holds_the_type_and_versions_and_is_kept_as_it_is(tmp_path):
    file = shutil.copy(SHIPPED, tmp_path)
    assert "Wrote" in gpurig("lock", file).stdout
    assert "is up to date" in gpurig("lock", file).stdout
    locked = json.loads(gpurig("plan", file, "--json", "--set", "machine.nodes=2").stdout)
    assert (locked["reasons"]["type"], locked["software"]["driver"]) == ("locked", "580")
    assert (locked["machine"]["cloud"], locked["gke"]["max_nodes"], locked["gke"]["driver_mode"]) == (
        "gke",
        2,
        "LATEST",
    )


@pytest.mark.parametrize(
    ("edit", "verdict", "detail"),
    [
        ("limits.idleStop=off", "No change.", ""),
        ("machine.nodes=8", "Reruns nothing, and the cluster keeps running. Costs", "| most GPU nodes | 4 | 8 |"),
        ("software.driver=535", "Replaces nodes. Reruns verify.", "The Pods on them are evicted"),
        ("network.mtu=1460", "Replaces the cluster. Its workloads are lost.", "because of: `network.mtu`"),
        ("network.sshFrom=192.0.2.1", "Changes who can connect.", "Adds kubectl from `192.0.2.1/32`"),
        ("machine.cloud=gcp", "Its workloads are lost.", "the cluster is deleted"),
    ],
)
def test_diff_says_what_an_edit_does(edit, verdict, detail):
    report = gpurig("diff", "gke-l4", "--base", SHIPPED, "--set", edit).stdout
    assert verdict in report.partition("\n")[0] and detail in report, report
