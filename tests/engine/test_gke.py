"""A GKE stack's life on the real engine: Google is a stand-in, and the verify Job goes to a real control plane."""

import json
import shlex
import sys

import psutil
import pytest
import yaml
from support import gke_provider, kubernetes
from support.cloud_servers import serving
from support.project import Project, codes_in
from support.scenario import Scenario

from gpurig.config import stackfile

pytestmark = [pytest.mark.engine, pytest.mark.slow]
STACK = "gke-l4"
life = Scenario()


@pytest.fixture
def google():
    # Its download may need the proxy that `serving` takes away.
    kubernetes.prefix()
    with serving() as server:
        server.replies["/address"] = "198.51.100.4"
        yield server


@pytest.fixture
def cluster(tmp_path_factory, google):
    with kubernetes.running(tmp_path_factory.mktemp("kubernetes")) as cluster:
        cluster.add_node()
        yield cluster


@pytest.fixture
def project(tmp_path_factory, cluster, google):
    project = Project(tmp_path_factory.mktemp("project"))
    serve = shlex.join([sys.executable, "-P", gke_provider.__file__, str(project.cloud.folder)])
    (project.folder / "plugins/pulumi-resource-gcp").write_text(f'#!/bin/sh\nexec {serve} "$@"\n')
    made = {"endpoint": cluster.endpoint, "masterAuth": {"clusterCaCertificate": cluster.certificate}}
    (project.cloud.folder / "cluster.json").write_text(json.dumps(made))
    project.stack_file = project.folder / "stacks" / f"Pulumi.{STACK}.yaml"
    endpoints = [f"gcp:{api}CustomEndpoint={google.url}/v1/" for api in ("compute", "container", "cloudQuotas")]
    project.set("gcp:project=test", f"network.addressService={google.url}/address", *endpoints)
    project.pulumi("stack", "init", STACK)
    project.pulumi("config", "set", "--secret", "gcp:accessToken", kubernetes.TOKEN)
    return project


def gpurig(project, command, *arguments, fails=False):
    return project.gpurig_json(command, *arguments, stack=STACK, fails=fails)


def up(project, *edits, fails=False):
    project.set(*edits)
    return gpurig(project, "up", "--yes", fails=fails)


@life.chapter
def a_run_that_was_killed_while_the_cluster_was_made_is_taken_up_and_fails_with_the_job(project, cluster):
    (hold := project.cloud.folder / "hold-cluster").touch()
    with project.start(sys.executable, "-m", "gpurig", "up", STACK, "--yes") as run:
        kubernetes.until(lambda: "endpoint" in str([project.cloud.get(one) for one in project.cloud.ids("clusters/")]))
        for process in [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]:
            process.kill()
    hold.unlink()

    cluster.fault = "flipped-bit"
    said = {(one["code"], one["path"]): one["message"] for one in up(project, fails=True)["problems"]}
    assert said["step-failed", "step verify"].startswith("GPU 0 computed")
    assert "Whatever exists" in said["still-billed", STACK]
    assert len(project.cloud.ids("clusters/")) == 3


@life.chapter
def the_next_up_verifies_and_keeps_its_secrets(project, cluster):
    cluster.fault = ""
    done = up(project)
    assert (done["verify"]["status"], done["outputs"]["kubeconfig"]) == ("verified", "[secret]")
    assert json.loads(project.pulumi("stack", "output", "--json"))["verify"] == done["verify"]
    config = yaml.safe_load(project.pulumi("stack", "output", "kubeconfig", "--show-secrets", "--stack", STACK))
    assert config["clusters"][0]["cluster"]["server"] == f"https://{cluster.endpoint}"
    stored = "".join(path.read_text() for path in (project.folder / "state").rglob("*.json"))
    assert '"kubeconfig"' in stored and "gke-gcloud-auth-plugin" not in stored and kubernetes.TOKEN not in stored
    assert stackfile.find(str(project.stack_file)).with_name(f"{STACK}.lock.json").exists()


@life.chapter
def a_second_up_changes_nothing_and_a_larger_pool_runs_no_job(project, cluster):
    cluster.pods_run.clear()
    assert up(project)["changes"] == 0
    # The pool, and the component's inputs for policy packs.
    assert up(project, "machine.nodes=6")["changes"] == 2
    assert cluster.pods_run == []


@life.chapter
def status_names_what_bills(project, google):
    google.replies["clusters/gpurig-gke-l4"] = {"status": "RUNNING"}
    google.replies["/instances"] = {"items": [{"labels": {"gpurig-pool": "system"}}]}
    status = gpurig(project, "status")
    assert (status["state"], status["machine"]["cloud"]) == ("running", "gke")
    assert status["cost"]["hourly"] == pytest.approx(gpurig(project, "plan")["cost"]["least_hourly"])
    assert "pool gpu: 0 of at most 6 x g2-standard-8" in project.gpurig("status")


@life.chapter
def allow_moves_the_control_planes_range_to_a_new_address(project, google):
    google.replies["/address"] = "198.51.100.5"
    assert gpurig(project, "allow")["ssh_from"] == ["198.51.100.5/32"]
    assert up(project)["changes"] == 0


@life.chapter
def another_mtu_is_announced_and_makes_everything_anew(project, cluster):
    cluster.mtu = 1500
    assert "--replace" in up(project, "network.mtu=1500", fails=True)["problems"][-1]["fix"]
    assert "GPURIG_REPLACE=1" in project.pulumi("up", "--stack", STACK, "--yes", "--skip-preview", fails=True)
    done = gpurig(project, "up", "--yes", "--replace")
    assert ("machine-change", "network.mtu") in codes_in(done, "warning")
    assert done["changes"] == 6 and done["verify"]["checks"][2]["detail"].startswith("1500")


@life.chapter
def down_leaves_nothing_of_the_stack_and_names_a_load_balancer(project, cluster):
    service = {"metadata": {"name": "llm"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
    cluster.api.call("POST", "/api/v1/namespaces/default/services", service)
    done = gpurig(project, "down", "--yes", "--delete-data")
    assert done["kept"] == [] and "Service default/llm" in str(done["problems"])
    assert project.cloud.ids() == []
    assert gpurig(project, "status")["state"] == "absent"


def test_a_gke_stacks_life(request):
    life.run(request)
