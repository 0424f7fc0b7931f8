"""The folders in which --delete is refused, on either side."""

from pathlib import PurePosixPath

# `*` matches one path component.
_PROTECTED = {
    "the data disk or a scratch disk": "/data /scratch",
    "a home folder, keys included": "/root /home /home/* /Users /Users/* /data/home /data/home/*",
    "a system folder": """/bin /boot /boot/* /dev /etc /etc/* /lib /lib/* /lib64 /media /mnt /opt /proc /run /sbin /srv
        /sys /tmp /usr /usr/* /usr/lib/* /usr/local/* /var /var/* /var/lib/* /Applications /Library /Library/*
        /System /Volumes /private /private/* /private/etc/* /private/var/*""",
}
_GPURIG_FOLDERS = ("/opt/gpurig", "/var/lib/gpurig")


def what_is_guarded(folder: PurePosixPath, home: PurePosixPath) -> str | None:
    """Returns a description of the protected folder, or None for a folder that may be a project's."""
    if home.is_relative_to(folder):
        return "a home folder, keys included"
    if folder.name == ".ssh":
        return "a folder of keys"
    if ".gpurig" in folder.parts or any(map(folder.is_relative_to, _GPURIG_FOLDERS)):
        return "a folder of gpurig's own"
    return next((what for what, patterns in _PROTECTED.items() if any(map(folder.match, patterns.split()))), None)
