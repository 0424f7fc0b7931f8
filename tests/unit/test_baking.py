"""What may be baked, and what the scrub leaves."""

import json
import os
import shutil
import subprocess
from datetime import datetime

import pytest
from support.plans import refused_with

from bootstrap.bake.scrub import UnfitError, scrub
from bootstrap.bake.wipe import copy_used, wipe
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.planner import make_plan
from gpurig.planner.baking import Contents, helper_config, helper_stack, image_name, require_bakeable
from gpurig.sandbox.host import ROOT_PATH
from gpurig.sandbox.stack import GuestRequest, image_for

NOW = datetime(2026, 12, 25, 9, 30)
SCRIPTS = {"prepare": "prepare", "driver": "driver", "jax": "environment", "mine": "user", "build-x": "build"}
CONTENTS = Contents.of(
    {
        step: {"step": step, "hash": f"of {step}", "script": f"steps/{script}.sh"}
        for step, script in (SCRIPTS | {"verify": "verify"}).items()
    }
)
RECORDS = {
    step: {"status": "done", "hash": wanted, "time": time}
    for time, (step, wanted) in enumerate(CONTENTS.verified.items())
}


def test_only_steps_that_install_on_the_boot_disk_are_held():
    assert (CONTENTS.held, CONTENTS.builds) == (["driver", "jax"], ["x"])


@pytest.mark.parametrize(
    ("records", "other", "code", "reason"),
    [
        ({"verify": RECORDS["verify"] | {"status": "failed"}}, {}, "not-verified", "verify did not pass"),
        ({"jax": RECORDS["jax"] | {"hash": "another"}}, {}, "not-verified", "changed since it was verified, in: jax"),
        ({}, {"running": ["new"]}, "not-verified", "in: new"),
        ({}, {"jobs": ["gpurig-job-1.service"]}, "busy", ""),
        ({}, {"containers": ["db"]}, "conflict", ": db"),
    ],
)
def test_a_machine_that_is_not_as_verified_or_not_at_rest_is_refused(records, other, code, reason):
    fine = {
        "records": RECORDS | {"dropped": {"status": "failed", "time": -1}},
        "running": [],
        "jobs": [],
        "containers": [],
    }
    require_bakeable("s", CONTENTS, fine)
    with refused_with(code, "s", reason):
        require_bakeable("s", CONTENTS, fine | {"records": RECORDS | records} | other)


@pytest.mark.parametrize("name", ["", "../x", "a b", "Upper", "x" * 64, "plain", "deeplearning-1", "my-ubuntu-2404"])
def test_a_name_that_a_cloud_or_the_planner_would_trip_over_is_refused(name):
    with refused_with("usage", "--name"):
        image_name("s", name, "debian-12", NOW)


def test_the_default_name_fits_for_any_stack():
    assert image_name("lab", None, "debian-12", NOW) == "gpurig-lab-20261225-093000"
    assert len(image_name("My_Stack." * 11, None, "debian-12", NOW)) <= 63


@pytest.mark.parametrize(("stack", "zone"), [("gcp-h100-tensorflow", "us-east4-a"), ("aws-l4-pytorch", "us-east-1a")])
def test_the_helper_is_cheap_and_has_no_gpu_or_data_disk(stack, zone):
    plan = make_plan(helper_stack(stack), parse_spec(helper_config(stackfile.load(stack).config, zone)))
    assert (plan.machine.gpu, plan.machine.zone, plan.data_disk) == (None, zone, None)
    assert (plan.cost.hourly or 0) < 0.3


def test_a_sandbox_stack_that_names_no_baked_image_asks_for_the_guest_that_it_always_did():
    image, warning = image_for("old", "debian-cloud/debian-12")
    assert (warning.severity, warning.path) == ("warning", "machine.image")
    request = GuestRequest(stack="s", backend="auto", public_key="k", boot_gb=1, data_gb=None, mtu=2, image=image)
    assert request.as_json() == '{"stack":"s","backend":"auto","public_key":"k","boot_gb":1,"data_gb":null,"mtu":2}'


SECRETS = """etc/ssh/ssh_host_ed25519_key etc/ssh/gpurig-keys/gpurig etc/ssh/sshd_config.d/10-gpurig-host-key.conf
    etc/machine-id etc/shadow- etc/google_instance_id etc/netplan/50-cloud-init.yaml swapfile
    var/lib/cloud/instances/i-1/user-data.txt var/lib/gpurig/jobs/1/log var/lib/gpurig/data-owner
    var/lib/gpurig/steps/jax/log var/lib/gpurig/steps/mine/work/script var/lib/docker/volumes/v/_data/db
    etc/systemd/system/gpurig-job-1.service etc/systemd/system/multi-user.target.wants/gpurig-job-1.service
    home/gpurig/.ssh/authorized_keys home/gpurig/.bashrc home/gpurig/.mix/hex.config home/gone/.netrc
    home/gpurig/.mix/archives/hex/app opt/gpurig/exla-0.12-cuda13/project/lib/mine.ex opt/gpurig/env-a/src-0/mine.py
    opt/gpurig/secrets/UV_DEFAULT_INDEX opt/gpurig/secrets/cache/uv/index etc/apt/gpurig-nvidia.mirror
    var/lib/gpurig/steps/jax/seal
    root/.docker/config.json var/lib/app/.ssh/id data/.hidden tmp/x var/log/auth.log var/log/apt/term.log.1.gz"""
SOFTWARE = """opt/gpurig/jax/bin/python var/lib/gpurig/driver var/lib/app/program
    etc/systemd/system/gpurig-persistence.service var/lib/docker/overlay2/layer/file etc/skel/.bashrc"""


@pytest.fixture
def root(tmp_path):
    ids = f"{os.getuid()}:{os.getgid()}"
    homes = {"root": "/root", "gpurig": "/home/gpurig", "app": "/var/lib/app"}
    files = dict.fromkeys(SECRETS.split(), "secret") | dict.fromkeys(SOFTWARE.split(), "software")
    files |= {f"var/lib/gpurig/steps/{step}/record.json": json.dumps(record) for step, record in RECORDS.items()}
    files |= {
        "etc/passwd": "".join(f"{name}:x:{ids}::{home}:/bin/sh\n" for name, home in homes.items()),
        "etc/shadow": "root:*:1::\ngpurig:$y$secret:1::\napp:!:1::\n",
        "etc/fstab": "PARTUUID=1 / ext4 rw 0 1\n\n/dev/x /data ext4\n//h/s /s cifs secret\n/swapfile none swap\n",
        "var/lib/gpurig/wheels-to-bake/x/0/x.whl": "wheel",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_the_scrub_leaves_the_software_and_no_secret(root):
    scrub(root, CONTENTS.verified, CONTENTS.held)
    assert [path for path in root.rglob("*") if path.is_file() and "secret" in path.read_text()] == []
    assert {(root / name).read_text() for name in [*SOFTWARE.split(), "home/gpurig/.bashrc"]} == {"software"}
    assert sorted(path.name for path in (root / "var/lib/gpurig/steps").iterdir()) == ["driver", "jax"]
    assert (root / "etc/fstab").read_text() == "PARTUUID=1 / ext4 rw 0 1\n"
    assert (root / "etc/shadow").read_text() == "root:*:1::\ngpurig:*:1::\napp:!:1::\n"
    assert (root / "opt/gpurig/wheels/x/0/x.whl").exists()


def test_an_image_keeps_no_source_whose_secret_address_is_gone(root):
    (lists := root / "etc/apt/sources.list.d").mkdir()
    (lists / "cuda.list").write_text("deb mirror+file:/etc/apt/gpurig-nvidia.mirror/ /\n")
    (lists / "debian.list").write_text("deb mirror+file:/etc/apt/mirrors/debian.list bookworm main\n")
    scrub(root, CONTENTS.verified, CONTENTS.held)
    assert [path.name for path in lists.iterdir()] == ["debian.list"]


def test_a_docker_image_that_was_built_with_a_secret_is_not_baked():
    job = {"step": "image-app", "hash": "a", "script": "steps/image.sh", "secrets": {"[secret:a]": "b"}, "seal": "c"}
    contents = Contents.of({"app": job, "verify": {"step": "verify", "hash": "a", "script": "steps/verify.sh"}})
    records = {step: {"status": "done", "hash": "a"} for step in contents.verified}
    with refused_with("insecure", "software.docker.build.app.args"):
        require_bakeable("s", contents, {"records": records, "running": [], "jobs": [], "containers": []})


def test_a_copy_that_a_step_changed_meanwhile_is_refused(root):
    with pytest.raises(UnfitError, match="jax changed"):
        scrub(root, CONTENTS.verified | {"jax": "another"}, CONTENTS.held)


@pytest.mark.skipif(not shutil.which("debugfs", path=ROOT_PATH), reason="needs e2fsprogs")
@pytest.mark.parametrize("block", ["1024", "4096"])
def test_the_wipe_takes_a_deleted_file_and_spares_the_others(tmp_path, monkeypatch, block):
    monkeypatch.setenv("PATH", ROOT_PATH)
    files, disk = tmp_path / "files", tmp_path / "disk"
    files.mkdir()
    for name in ("before", "deleted", "later"):
        (files / name).write_text(f"in {name}\n" * 3000)
    subprocess.run(["mkfs.ext4", "-q", "-b", block, "-d", files, disk, "10M"], check=True, capture_output=True)
    subprocess.run(["debugfs", "-w", "-R", "rm deleted", disk], check=True, capture_output=True)
    assert b"in deleted" in disk.read_bytes()
    wipe(str(disk))
    assert b"in deleted" not in disk.read_bytes()
    for name in ("before", "later"):
        assert (
            subprocess.run(["debugfs", "-R", f"cat {name}", disk], capture_output=True).stdout
            == (files / name).read_bytes()
        )
    subprocess.run(["e2fsck", "-fn", disk], check=True, capture_output=True)


@pytest.mark.skipif(not shutil.which("debugfs", path=ROOT_PATH), reason="needs e2fsprogs")
def test_of_a_volume_of_random_bytes_only_what_is_used_is_copied(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", ROOT_PATH)
    files, disk, fresh, size, offset = tmp_path / "files", tmp_path / "disk", tmp_path / "fresh", 32 << 20, 1 << 20
    files.mkdir()
    for name in ("kept", "deleted"):
        (files / name).write_text(f"in {name}\n" * 3000)
    disk.write_bytes(os.urandom(size))
    fresh.write_bytes(b"\xa5" * size)
    options = ["-qF", "-E", f"nodiscard,offset={offset}", "-d", files]
    subprocess.run(["mkfs.ext4", *options, disk, "30M"], check=True, capture_output=True)
    root, new_root = f"{disk}?offset={offset}", f"{fresh}?offset={offset}"
    subprocess.run(["debugfs", "-w", "-R", "rm deleted", root], check=True, capture_output=True)

    copy_used(root, str(disk), offset, str(fresh))

    before, after = disk.read_bytes(), fresh.read_bytes()
    assert (b"in deleted" in before, b"in deleted" in after) == (True, False)
    # The partition table and the other partitions.
    assert (after[:offset], after[-offset:]) == (before[:offset], before[-offset:])
    assert after.count(b"\xa5" * 1024) * 1024 > size / 2
    kept = subprocess.run(["debugfs", "-R", "cat kept", new_root], capture_output=True).stdout
    assert kept == (files / "kept").read_bytes()
    subprocess.run(["e2fsck", "-fn", new_root], check=True, capture_output=True)
