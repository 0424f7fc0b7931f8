"""One guest: its folder, its stored description, and the commands that change it."""

import random
import socket
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from gpurig.base.problems import refuse
from gpurig.clouds.aws.resources import EBS_DEVICE_PREFIX
from gpurig.plan import DATA_DEVICE
from gpurig.sandbox.host import Runtime, as_root
from gpurig.sandbox.image import images_folder

if TYPE_CHECKING:
    import psutil


class Link(BaseModel):
    """A guest's private network. Guests with the same link name can reach each other, within one /24."""

    name: str
    address: str


class Description(BaseModel):
    format: int = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    runtime: Runtime
    # Descriptions that were stored without this field are of Debian 12 guests.
    system: str = "debian-12"
    address: str = "127.0.0.1"
    port: int
    user: str
    public_key: str
    boot_gb: int
    mtu: int
    data_disk: Path | None = None
    images: Path = Field(default_factory=images_folder)
    # As on EC2: a private key to be the guest's only host key, and the serial that names the data disk.
    ecdsa_host_key: str | None = Field(None, repr=False)
    ebs_serial: str | None = None
    # Additional EBS volumes, by serial.
    more_volumes: dict[str, Path] = {}
    # A baked root to start from in place of plain Debian: a folder, or a file that holds an ext4 file system.
    baked: Path | None = None
    link: Link | None = None
    # Runs as root early in each boot, as it would under cloud-init or Google's agent.
    boot_script: str = ""

    @property
    def data_device(self) -> str:
        return EBS_DEVICE_PREFIX + self.ebs_serial if self.ebs_serial else DATA_DEVICE


@dataclass(frozen=True)
class Guest:
    folder: Path

    @property
    def exists(self) -> bool:
        # The host key is written last.
        return (self.folder / "host_key.pub").exists()

    @property
    def description(self) -> Description:
        return Description.model_validate_json((self.folder / "guest.json").read_text(encoding="utf-8"))

    @property
    def host_key(self) -> str:
        return " ".join((self.folder / "host_key.pub").read_text(encoding="utf-8").split()[:2])

    def supervisor(self) -> "psutil.Process | None":
        """Returns the process that keeps the guest running. Checks its command line, as a process id can be reused."""
        import psutil  # slow to load, and every daily command imports this module

        try:
            process = psutil.Process(int((self.folder / "supervisor.pid").read_text(encoding="utf-8")))
            return process if process.cmdline()[-2:] == ["supervise", str(self.folder)] else None
        except (FileNotFoundError, ValueError, psutil.Error):
            return None

    def create(self, description: Description) -> None:
        self.remove()
        self.folder.mkdir(parents=True, mode=0o700)
        self.describe(description)
        self._admin("create")

    def describe(self, description: Description) -> None:
        """Stores the description, which takes effect at the next start."""
        (self.folder / "guest.json").write_text(description.model_dump_json(indent=2), encoding="utf-8")

    def change(self, **fields: object) -> None:
        """Replaces these fields of the description, for the next start."""
        self.describe(self.description.model_copy(update=fields))

    def restart(self, **fields: object) -> None:
        self.stop()
        self.change(**fields)
        self.start()

    def start(self) -> None:
        """Starts the guest if it is stopped, and waits until sshd responds."""
        if not self.supervisor():
            self._admin("start")

    def join(self, link: Link | None) -> None:
        """Moves the guest to this link, or off any, without a restart."""
        if link and self.description.runtime == "qemu":
            fix = "Run `gpurig down` and `up` to recreate it as a container. The data disk is kept."
            raise refuse("unsupported", "machine.nodes", "This guest runs in QEMU, and cannot join a cluster.", fix)
        if self.description.link != link:
            if self.description.link:
                self._admin("unlink")
            self.change(link=link)
            if link:
                self._admin("link")

    def stop(self) -> None:
        if self.supervisor():
            self._admin("stop")

    def remove(self) -> None:
        if self.folder.exists():
            self._admin("remove")

    def export_boot_disk(self, path: Path) -> None:
        self._admin("export")
        (self.folder / "boot.img").replace(path)

    def _admin(self, action: str) -> None:
        command = as_root(self.admin_command(action))
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", check=False)
        if done.returncode != 0:
            message = f"Could not {action} the guest:\n{done.stderr.strip()}\n"
            raise refuse("local-error", "sandbox", message, "See docs/sandbox.md.")

    def admin_command(self, action: str) -> list[str]:
        # -B: root must not leave files in the user's checkout. -P: nor import from the working directory.
        return [sys.executable, "-B", "-P", "-m", "gpurig.sandbox.admin", action, str(self.folder)]


def free_port() -> int:
    # The port is below the ephemeral range, so that no outgoing connection takes it while the guest reboots.
    while True:
        port = random.randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def grow_disk(path: Path, size_gb: int) -> bool:
    """Creates or enlarges the sparse file, and returns whether anything changed."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with path.open("ab") as disk:
        if disk.tell() >= size_gb << 30:
            return False
        disk.truncate(size_gb << 30)
        return True
