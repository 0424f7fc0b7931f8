"""One node with real Ray, whose peer never comes."""

import json
import shlex
import time
from dataclasses import replace

import pytest
from support.machine import booted
from support.plans import spec_of
from support.scenario import Scenario
from support.steps import prepare_lightly

from gpurig.base import paths
from gpurig.base.secret import RAY_TOKEN, Secret
from gpurig.planner import make_plan

pytestmark = [pytest.mark.guest, pytest.mark.slow]
TOKEN = "5ec2e7" * 8
# Keeps in the guest whatever Ray would send to a metadata service.
FENCE = """add table inet fence; add chain inet fence o { type filter hook output priority 0; }
add rule inet fence o ip daddr { 169.254.0.0/16, 8.8.8.8 } reject"""
day = Scenario()


def plan_of(**sections):
    spec = spec_of({"cloud": "sandbox", "nodes": 2}, software={"environments": {"a": {}}}, **sections)
    plan = make_plan("test", spec)
    steps = (replace(step, secrets={RAY_TOKEN: Secret(TOKEN)}) if step.secrets else step for step in plan.steps)
    return plan._replace(steps=tuple(steps))


@pytest.fixture
def machine():
    with booted("ray-token") as machine:
        prepare_lightly(machine, installers=True)
        machine.run("sudo apt-get install --yes --no-install-recommends nftables iproute2")
        machine.run("sudo nft -f -", FENCE + "\n")
        machine.run("sudo tee -a /etc/hosts", "169.254.169.254 metadata.google.internal usage-stats.ray.io\n")
        own = json.loads(machine.run("ip -json -4 address show scope global"))[0]["addr_info"][0]["local"]
        machine.step(plan := plan_of(), "cluster", NODE_ADDRESSES=f"{own} 127.0.0.2")
        for step in ("env-a", "ray"):
            machine.step(plan, step)
        machine.step(plan, "ray-start", OWN_ADDRESS=own)
        yield machine


def as_user(machine, command):
    return machine.attempt(shlex.join(["/opt/gpurig/bin/run-in", "a", "sh", "-c", command]))


@day.chapter
def only_the_login_user_has_the_token(machine):
    assert as_user(machine, "cat $RAY_AUTH_TOKEN_PATH").stdout.strip() == TOKEN
    assert machine.attempt("sudo -u nobody cat /opt/gpurig/secrets/ray-token").returncode != 0
    places = (
        "/opt/gpurig/env.d /opt/gpurig/secrets /var/lib/gpurig /var/lib/gpurig-ray /var/log /etc /proc/[0-9]*/cmdline"
    )
    assert machine.attempt(f"sudo grep -rlsFf - {places}", TOKEN).stdout.split() == ["/opt/gpurig/secrets/ray-token"]


@day.chapter
def a_client_without_it_is_refused(machine):
    assert machine.run("curl -so /dev/null -w '%{http_code}' http://127.0.0.1:8265/api/jobs/") == "401"
    refused = as_user(machine, "RAY_AUTH_TOKEN=another timeout 100 ray status")
    assert (refused.returncode != 0, "token" in refused.stdout.lower()) == (True, True), refused.stdout


@day.chapter
def a_task_a_job_and_idle_stops_look_get_in(machine):
    task = "import ray; print(ray.get(ray.remote(lambda: 6 * 7).remote()))"
    assert "42" in as_user(machine, shlex.join(["python", "-c", task])).stdout.split()
    submitted = as_user(machine, "ray job submit --no-wait --submission-id long -- sleep 600")
    assert submitted.returncode == 0, submitted.stdout
    machine.copy(paths.BOOTSTRAP / "idle", "idle")
    look = "from idle import ray_work as r, observe as o; from pathlib import Path as P; "
    look += "print(r.with_ray(o.look(P('/')), P('/'), True).busy)"
    busy = machine.run(shlex.join(["sudo", "python3", "-B", "-c", look]))
    assert ("Ray job long" in busy, "failed look at Ray" in busy) == (True, False), busy


@day.chapter
def the_filter_comes_back_when_it_is_removed(machine):
    machine.run("sudo nft -f -", f"flush ruleset\n{FENCE}\n")
    for _ in range(10):
        time.sleep(1)
        if "gpurig_cluster" in machine.run("sudo nft list tables"):
            return
    pytest.fail("the table is still gone")


@day.chapter
def leaving_takes_the_token_and_the_filter(machine):
    machine.run("sudo gpurig-cluster leave /opt/gpurig")
    assert "gpurig" not in machine.run("sudo nft list tables; systemctl list-units --state=active 'gpurig-ray*'")
    assert machine.run("ls /opt/gpurig/secrets") == "masked"


def test_ray_with_a_token(request):
    day.run(request)
