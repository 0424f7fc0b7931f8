"""The folders that --delete is refused for, on either side. Pure."""

from pathlib import PurePosixPath

# `*` is any one name.
_WHOLES = {
    "the data disk or a scratch disk": "/data /scratch",
    "a home folder, keys included": "/root /home /home/* /Users /Users/* /data/home /data/home/*",
    "a system folder": """/bin /boot /boot/* /dev /etc /etc/* /lib /lib/* /lib64 /media /mnt /opt /proc /run /sbin /srv
        /sys /tmp /usr /usr/* /usr/lib/* /usr/local/* /var /var/* /var/lib/* /Applications /Library /Library/*
        /System /Volumes /private /private/* /private/etc/* /private/var/*""",
}
_OURS = ("/opt/gpurig", "/var/lib/gpurig")


def what_is_guarded(folder: PurePosixPath, home: PurePosixPath) -> str | None:
    """In words, or None for a folder that may be a project's."""
    if home.is_relative_to(folder):
        return "a home folder, keys included"
    if folder.name == ".ssh":
        return "a folder of keys"
    if ".gpurig" in folder.parts or any(map(folder.is_relative_to, _OURS)):
        return "a folder of gpurig's own"
    return next((what for what, patterns in _WHOLES.items() if any(map(folder.match, patterns.split()))), None)
