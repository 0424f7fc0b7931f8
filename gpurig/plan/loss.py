"""Describes what is lost with a machine, so that every message about it uses the same words."""

from gpurig.plan.facts import Facts


def what_is_lost(has_data_disk: bool, has_home_on_boot_disk: bool = False) -> str:
    """Returns a phrase to follow "with" or precede "is lost". Without a data disk, /data is on the boot disk."""
    if not has_data_disk:
        return "everything on it (there is no data disk, so also /data and the home folder)"
    if has_home_on_boot_disk:
        return "everything outside /data (also the home folder and the jobs' logs, which have not moved there)"
    return "everything outside /data and the home folder"


def lost_with(node: Facts) -> str:
    return what_is_lost(any(disk.attached for disk in node.data_disks), node.has_home_on_boot_disk)
