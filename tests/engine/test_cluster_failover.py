"""A zone that has some of a cluster's machines, but not all."""

import pytest
from support.project import STACK
from support.scenario import Scenario

from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
ZONES = ["us-central1-a", "us-central1-b", "us-central1-c"]
life = Scenario()


def zones_of(project, kind):
    return sorted(project.cloud.get(name)["inputs"]["zone"] for name in project.cloud.ids() if f"/{kind}/" in name)


def on(project, rank, command):
    return project.gpurig("ssh", STACK, "--node", str(rank), "--", command).strip()


@life.chapter
def a_new_cluster_goes_whole_to_the_next_zone(project):
    project.set(f"machine={{cloud: gcp, gpu: T4, nodes: 2, zones: [{', '.join(ZONES[:2])}]}}", "limits={}")
    Conditions(stock={ZONES[0]: 1}).impose(project.cloud)
    project.gpurig_json("up", "--yes")
    assert zones_of(project, "instances") == zones_of(project, "disks") == [ZONES[1]] * 2


@life.chapter
def growth_that_does_not_fit_leaves_the_cluster_running_unless_it_may_move(project):
    for rank in (0, 1):
        on(project, rank, f"echo {rank} >/data/mark && sync")
    Conditions(stock={ZONES[1]: 2}).impose(project.cloud)
    project.set("machine.nodes=3", f"machine.zones=[{', '.join(ZONES[1:])}]")
    said = project.gpurig("up", STACK, "--yes", fails=True)
    assert "--move" in said
    assert "2 of 3 nodes exist" in said
    assert zones_of(project, "instances") == [ZONES[1]] * 2

    project.gpurig_json("up", "--yes", "--move")
    assert zones_of(project, "instances") == zones_of(project, "disks") == [ZONES[2]] * 3
    assert [on(project, rank, "cat /data/mark") for rank in (0, 1)] == ["0", "1"]


def test_a_cluster_stays_in_one_zone(request):
    life.run(request)
