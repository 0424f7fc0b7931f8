"""Plain `pulumi` on the shipped stack file. No guest is needed."""

import http.server
import re
import threading

import pytest
from support.project import STACK, STEPS, Project

from gpurig.base import paths

pytestmark = pytest.mark.engine


@pytest.fixture
def shipped(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def address_service():
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"203.0.113.{len(asked)}\n".encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_a_preview_shows_the_network_disks_vm_and_ordered_steps(shipped):
    planned = {step["urn"].rpartition(f"{STACK}-")[2]: step["newState"] for step in shipped.preview()["steps"]}
    assert {"network", "subnet", "firewall", "address", "data", "vm", *STEPS} <= planned.keys()
    assert planned["vm"]["inputs"]["bootDisk"]["initializeParams"]["size"] == 50
    for earlier, later in [
        ("vm", "ready"),
        ("ready", "prepare"),
        ("cuda", "cudnn"),
        ("cudnn", "exla"),
        ("driver", "verify"),
    ]:
        assert planned[earlier]["urn"] in planned[later]["dependencies"]
    assert planned["driver"]["urn"] not in planned["cuda"]["dependencies"]
    assert shipped.cloud.ids() == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "gcp:project: No project is set. Add the line `gcp:project: "),
        (["gcp:project=test", "disk.boot=50GB"], "disk: Unknown key. Did you mean disks?"),
        (["gcp:project=test", "disks.boot=2GB"], "disks.boot: 2 GB is too small for the boot disk. Write a size from"),
    ],
)
def test_bad_input_stops_up_with_the_key_and_the_remedy(shipped, overrides, message):
    shipped.set(*overrides)
    assert f"error: {message}" in shipped.up(fails=True)
    assert shipped.cloud.ids() == []


def test_the_deployers_address_is_asked_for_once_and_never_by_a_preview(shipped, address_service):
    url, asked = address_service
    shipped.set("gcp:project=test", f"network.addressService={url}")
    urns = [step["urn"] for step in shipped.preview()["steps"]]
    assert asked == []

    network_only = [
        f"--target={urn}"
        for urn in urns
        if "gcp:Network" in urn or not urn.split("::")[2].endswith(("Command", "Instance", "Disk"))
    ]
    shipped.up(*network_only)
    shipped.set("network.sshFrom=[auto, 198.51.100.0/24]")
    shipped.up(*network_only)
    [firewall] = shipped.cloud.ids("firewalls/")
    assert shipped.cloud.get(firewall)["inputs"]["sourceRanges"] == ["198.51.100.0/24", "203.0.113.1/32"]
    assert len(asked) == 1


def test_plain_pulumi_runs_the_planners_checks_on_values_from_config_set(shipped):
    for key, value in {"machine.gpu": "Tesla V100", "software.cuda": "13.0", "network.sshFrom[0]": "192.0.2.1"}.items():
        shipped.pulumi("config", "set", "--path", f"gpurig:{key}", value)
    assert 'set software.cuda to "12.9"' in shipped.pulumi("preview", fails=True)


def test_plain_pulumi_follows_a_lock(shipped):
    locked = (paths.ROOT / "tests/formats/lock-1.json").read_text()
    # A version that planning without the lock cannot choose.
    (shipped.folder / "stacks" / f"{STACK}.lock.json").write_text(
        re.sub(r'"cuda-nvcc \S+', '"cuda-nvcc 13.0.1', locked)
    )
    assert '"cuda-nvcc": "13.0.1"' in shipped.pulumi("preview", "--json")
    shipped.set("software.cudnn=9.12")
    assert "lock no longer fits" in shipped.pulumi("preview", fails=True)
