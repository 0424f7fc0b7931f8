"""Debian guests on this computer."""

from gpurig.clouds.interface import NEW_MACHINE_KEYS, Cloud


class Sandbox(Cloud):
    title = "The sandbox"
    components = ".sandbox"
    keys = NEW_MACHINE_KEYS
    runs_local_guests = True
    # GCP's, since a guest also stands in for a VM there.
    mtu_range, default_mtu, disk_range = (1300, 8896), 1460, (1, 65536)
