"""A machine that has no lock, under a newer gpurig."""

import pytest

pytestmark = pytest.mark.engine
# Another default driver and cuDNN, and prices by which the largest type is the cheapest.
NEWER = """
from gpurig.catalog import catalog
from gpurig.planner import machine
vars(catalog().drivers)["preferred"] = ["595"]
catalog().cudnn.preferred["13"] = "9.20"
machine._price_rank = lambda wanted, one, zone: (False, -one.cpus, 0, 0)
"""


def changing(project):
    steps = project.pulumi("preview", "--stack", "dev", "--json").ok().json["steps"]
    return {step["urn"].rpartition("dev-")[2] for step in steps if step["op"] not in ("same", "read")}


def test_bare_pulumi_moves_no_version_and_no_type_until_the_file_asks(world):
    project, software = world.project("ours"), {"frameworks": {"exla": "latest"}}
    project.write("dev", machine={"gpu": "T4"}, software=software)
    project.bare_up("dev").ok()
    program = project.folder / "__main__.py"
    program.write_text(NEWER + program.read_text())
    assert changing(project) == set()

    project.write("dev", machine={"gpu": "T4"}, software=software | {"environments": {"mine": {"packages": ["six"]}}})
    assert changing(project) == {"env-mine", "verify"}

    project.write("dev", machine={"gpu": "T4"}, software=software | {"cudnn": "9.12"})
    assert {"cudnn", "vm"} & changing(project) == {"cudnn"}
