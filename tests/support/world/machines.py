"""A VM without a guest: a folder that says whether it runs, and the answers that gpurig needs from it."""

import base64
import json
import os
import shutil
import time
from pathlib import Path

from gpurig.plan import RECORDS
from gpurig.plan.payload import RESULT_MARK
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.sandbox.guest import Guest

_NOT_VERIFIED = {
    "format": 1,
    "status": "not verified",
    "checks": [{"name": "all", "status": "not verified", "detail": "there is no guest"}],
}


class LightGuest(Guest):
    @property
    def boot_disk(self):
        return self.folder / "root.img"

    def supervisor(self):
        return (self.folder / "running").exists() or None

    def _admin(self, action):
        match action:
            case "create":
                self.boot_disk.touch()
                (self.folder / "steps").mkdir()
                key = base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + os.urandom(32)).decode()
                (self.folder / "host_key.pub").write_text(f"ssh-ed25519 {key}\n")
            case "start":
                (self.folder / "running").touch()
            case "stop":
                (self.folder / "running").unlink(missing_ok=True)
            case "export":
                shutil.copy(self.boot_disk, self.folder / "boot.img")
            case "remove":
                shutil.rmtree(self.folder)

    def answer(self, command, stdin):
        """Every command succeeds at once. Returns what it prints."""
        if '"runner"' in stdin:
            job = json.loads(stdin)
            (self.folder / "steps" / job["step"]).write_text(json.dumps({"status": "done", "hash": job["hash"]}))
            return f"{RESULT_MARK}{json.dumps(_NOT_VERIFIED)}\n" if job["step"].endswith("verify") else ""
        if "record.json" in command:
            records = (self.folder / "steps").iterdir()
            return "".join(f"{RECORDS}/steps/{one.name}/record.json:{one.read_text()}\n" for one in records)
        if "ssh-keygen -y" in command:
            return f"{self.host_key}\n"
        if "bash -s ours" in command:
            now = time.time()
            return f"gpurig|uptime|{now - (self.folder / 'running').stat().st_mtime}\ngpurig|time|{now}\n"
        if "systemctl poweroff" in command:
            self.stop()
        return ""


class LightCloud(StandInCloud):
    def guest(self, resource_id):
        return LightGuest(self.disk_file(resource_id).with_suffix(".guest"))


def guest_at(cloud, address):
    """The one that runs there, in any account."""
    running = (LightGuest(Path(mark).parent) for mark in cloud.folder.glob("**/*.guest/running"))
    return next((guest for guest in running if guest.description.address == address), None)
