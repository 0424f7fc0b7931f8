"""An existing host, with no step replaced."""

import pytest
from support.host import shared_host
from support.nvidia import Downloads
from support.project import STACK
from support.scenario import Scenario

pytestmark = [pytest.mark.slow, pytest.mark.engine, pytest.mark.guest]
drivers = Scenario()


@pytest.fixture
def lab(tmp_path):
    with shared_host(tmp_path) as lab:
        lab.use_real_steps("mtu", "driver", "cuda", "cudnn", "environment", "verify")
        yield lab


def test_without_sudo_the_toolkit_and_jax_install_compute_and_leave_no_trace(lab):
    before = lab.snapshot()
    lab.write_stack("machine.address=lab", "software.cuda=12.9", "software.frameworks.jax=latest")
    checks = lab.project.gpurig_json("up", "--yes")["verify"]["checks"]
    assert {check["name"] for check in checks if check["status"] == "passed"} == {"cuda-cpu", "jax-cpu"}
    assert "release 12.9" in lab.project.ssh("nvcc --version")
    assert lab.project.gpurig_json("up", "--yes")["changes"] == 0
    lab.project.gpurig("down", STACK, "--yes")
    assert lab.snapshot() == before


@pytest.fixture
def downloads(lab):
    for script in ("steps/cuda.sh", "steps/cudnn.sh", "host/prepare.sh"):
        (lab.project.folder / "bootstrap" / script).write_text("true")
    lab.project.script("verify").write_text("echo '{}' >result.json")
    lab.machine.run("sudo apt-get update && sudo apt-get install --yes --no-install-recommends dpkg-dev")
    downloads = Downloads(lab.machine)
    downloads.publish("good", "580.65.06", "595.71.05")
    return downloads


def up_with_driver(lab, downloads, branch):
    lab.write_stack(
        "machine.address=lab-admin",
        "machine.allowDriverChange=true",
        "network.mtu=1400",
        f"software.driver={{version: '{branch}', source: nvidia}}",
        f"mirrors.nvidia={downloads.url}/good",
        f"mirrors.nvidiaKeyringSha256={downloads._sha256('good/debian12/x86_64/cuda-keyring_1.1-1_all.deb')}",
    )
    lab.project.up()
    return lab.machine.run("sudo dkms status")


@drivers.chapter
def an_allowed_driver_is_installed_and_down_removes_it_with_all_that_it_brought(lab, downloads):
    before = lab.snapshot()
    assert "580.65.06" in up_with_driver(lab, downloads, "580")
    lab.project.pulumi("up", "--yes", "--expect-no-changes")
    lab.project.gpurig("down", STACK, "--yes")
    assert not (differences := lab.snapshot() ^ before), "\n".join(differences)


@drivers.chapter
def a_driver_that_replaced_the_hosts_own_stays_after_down(lab, downloads):
    up_with_driver(lab, downloads, "580")
    # Without our folder, that driver is the host's own, and destroying leaves it.
    lab.machine.run("sudo rm -r /opt/gpurig")
    lab.project.pulumi("destroy", "--yes", "--skip-preview")
    modules = up_with_driver(lab, downloads, "595")
    assert ("595.71.05" in modules, "580.65.06" in modules) == (True, False)
    assert "the driver stays" in lab.project.gpurig("down", STACK, "--yes")
    assert lab.machine.run("sudo dkms status; ls /opt") == f"{modules}\nmatlab"


def test_drivers_come_and_go_on_a_host(request):
    drivers.run(request)
