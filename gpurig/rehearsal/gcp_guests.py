"""The guest behind a stand-in VM, with the part of Google's guest agent that makes accounts."""

import subprocess

from gpurig.rehearsal.server import ProviderError
from gpurig.sandbox.guest import Description, Guest
from gpurig.sandbox.host import as_root

# Arguments: the current user, the new user, and the new user's key.
_SWITCH_LOGIN = """
set -e
rm -f "/home/$1/.ssh/authorized_keys"
id "$2" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash -- "$2"
echo "$2 ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/login
mkdir -p -m 700 "/home/$2/.ssh"
echo "$3" >"/home/$2/.ssh/authorized_keys"
chown --recursive "$2:" "/home/$2/.ssh"
"""


def run_guest(guest: Guest, wanted: Description) -> None:
    """Creates the guest, or updates it to match `wanted`, and starts it."""
    if not guest.exists:
        guest.create(wanted)
    present = guest.description
    if (present.user, present.public_key) != (wanted.user, wanted.public_key):
        _switch_login(guest, wanted)
    # GCP can change these on a running VM, but a guest has to be stopped first.
    if (present.address, present.data_disk) != (wanted.address, wanted.data_disk):
        guest.stop()
    changed = {key: getattr(wanted, key) for key in ("user", "public_key", "address", "data_disk")}
    # A VM learns its network's MTU only when it is started.
    guest.change(**changed, mtu=present.mtu if guest.supervisor() else wanted.mtu)
    guest.start()
    guest.join(wanted.link)


def _switch_login(guest: Guest, wanted: Description) -> None:
    if guest.description.runtime != "nspawn":
        raise ProviderError("a rehearsal can change a VM's login only with machine.backend: nspawn")
    arguments = [guest.description.user, wanted.user, wanted.public_key]
    command = as_root(["chroot", str(guest.folder / "root"), "sh", "-c", _SWITCH_LOGIN, "sh", *arguments])
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        raise ProviderError(f"could not make the account {wanted.user}: {done.stderr.strip()}")
