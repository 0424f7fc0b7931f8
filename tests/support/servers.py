"""Another provider, played by a local command: `servers.py create|delete`, with the order as JSON on stdin.

Its server is a guest. As on a cloud, `create` returns before the server has booted.
"""

import json
import subprocess
import sys
from pathlib import Path

from gpurig.base import paths
from gpurig.base.ssh_keys import new_private_key, public_key_of
from gpurig.sandbox.guest import Description, Guest
from gpurig.sandbox.host import as_root

# Only the seed on the disk, so that cloud-init looks for no metadata service.
_ONLY_THE_SEED = "datasource_list: [NoCloud, None]\nnetwork: {config: disabled}\n"


def server():
    return Guest(paths.home() / "guests" / "server")


def _inside(script, stdin=""):
    command = as_root(["chroot", str(server().folder / "root"), "sh", "-ec", script])
    subprocess.run(command, input=stdin, text=True, check=True, stdout=sys.stderr)


def with_cloud_init(builder):
    """Turns a booted guest into an image with Debian's cloud-init, and returns its root folder."""
    builder.run("sudo install -D -m 644 /dev/stdin /etc/cloud/cloud.cfg.d/99-test.cfg", _ONLY_THE_SEED)
    install = "DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends cloud-init"
    builder.run(f"sudo apt-get update && sudo {install}")
    builder.run("sudo rm -r /etc/ssh/ssh_host_* /etc/sudoers.d/login && rm -r ~/.ssh")
    builder.guest.stop()
    return builder.guest.folder / "root"


def create(port, image=None, user_data=None, root_key=None):
    guest, unused = server(), public_key_of(new_private_key())
    wanted = {"user": "provider", "public_key": unused, "boot_gb": 30, "mtu": 1500, "baked": image and Path(image)}
    guest.create(Description(runtime="nspawn", port=port, **wanted))
    if user_data:
        seed = "mkdir -p /var/lib/cloud/seed/nocloud && cd /var/lib/cloud/seed/nocloud && cat >user-data"
        _inside(f"{seed} && echo instance-id: {guest.description.id} >meta-data", user_data)
    if root_key:
        _inside("install -D -m 600 /dev/null /root/.ssh/authorized_keys && cat >/root/.ssh/authorized_keys", root_key)
        _inside("SUDO_FORCE_REMOVE=yes dpkg --purge sudo")
    silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen(as_root(guest.admin_command("start")), start_new_session=True, **silent)
    return {"id": guest.description.id, "address": "127.0.0.1", "port": port, "hostKey": guest.host_key}


if __name__ == "__main__":
    if sys.argv[1] == "create":
        print(json.dumps(create(**json.load(sys.stdin))))
    else:
        server().remove()
