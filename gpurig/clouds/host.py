"""Machines that the user already has."""

from gpurig.clouds.interface import Cloud


class Host(Cloud):
    title = "An existing host"
    components = ".host"
    keys = frozenset(
        ("machine.address", "machine.port", "machine.user", "machine.hostKey", "machine.hosts", "machine.sudo")
    ) | {"machine.folder", "machine.allowReboot", "machine.allowDriverChange", "network.jumpHost"}
    uses_existing_machines = True
