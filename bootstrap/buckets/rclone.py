"""How rclone is set up, started and asked."""

from __future__ import annotations

import http.client
import json
import os
import socket
from pathlib import Path
from typing import Any

from . import sandbox
from .mount import Mount, write_private

PROGRAM = "/opt/gpurig/rclone/bin/rclone"
# rclone names its cache's folders after this. It changes the name if a flag or a variable overrides the config file.
REMOTE = "bucket"


def settings(mount: Mount, key_file: Path) -> dict[str, str]:
    """Returns the remote's settings. None of them needs a right beyond the bucket's objects."""
    given, common = mount.variables, {"no_check_bucket": "true"}
    if mount.access == "sandbox":
        answer, address = sandbox.ask(mount), f"http://{sandbox.ADDRESS}:{sandbox.S3_PORT}"
        # That server would hold all the parts of an upload in memory.
        server = {"type": "s3", "provider": "Rclone", "endpoint": address, "use_multipart_uploads": "false"}
        return {**server, **common, "access_key_id": answer["key"], "secret_access_key": answer["secret"]}
    own = {"env_auth": "true"} if mount.access == "identity" else {}
    if mount.scheme == "gs":
        login = {"service_account_file": str(key_file)} if mount.access == "key" else own or {"anonymous": "true"}
        # It sends no ACL, which a bucket with uniform access would refuse.
        return {"type": "google cloud storage", **common, "bucket_policy_only": "true", **login}
    return {
        "type": "s3",
        "provider": "Other" if mount.endpoint else "AWS",
        "endpoint": mount.endpoint,
        # On AWS, rclone goes from there to the bucket's own region.
        "region": mount.region if own else given.get("AWS_REGION") or given.get("AWS_DEFAULT_REGION", ""),
        **common,
        **own,
        "access_key_id": given.get("AWS_ACCESS_KEY_ID", ""),
        "secret_access_key": given.get("AWS_SECRET_ACCESS_KEY", ""),
        "session_token": given.get("AWS_SESSION_TOKEN", ""),
        "chunk_size": "16M",
        "use_multipart_etag": "false",
    }


def configured(mount: Mount, folder: Path) -> list[str]:
    """Writes the bucket's config into the folder, and returns the start of a command that uses it."""
    config, key_file = folder / "rclone.conf", folder / "key.json"
    # A key that was pasted with a line break must not become another setting.
    lines = [f"{name} = {' '.join(value.split())}\n" for name, value in settings(mount, key_file).items() if value]
    write_private(config, "".join([f"[{REMOTE}]\n", *lines]))
    if "GOOGLE_CREDENTIALS" in mount.variables:
        write_private(key_file, mount.variables["GOOGLE_CREDENTIALS"])
    # Under KMS encryption an ETag only looks like an MD5. S3 itself still checks each upload against its Content-MD5.
    return [PROGRAM, f"--config={config}", *(["--ignore-checksum"] if mount.scheme == "s3" else [])]


def remote(mount: Mount, name: str = "") -> str:
    # With the closing slash, rclone does not ask S3 for an object of the prefix's name, which a grant need not cover.
    return f"{REMOTE}:{mount.name}/{mount.prefix}{'/' * bool(mount.prefix)}{name}"


def mount_arguments(mount: Mount, disk_bytes: int, mounts: int) -> list[str]:
    """Returns what follows `configured`. All caches together keep to a quarter of the disk, and leave a tenth free."""
    options = {
        "cache-dir": mount.cache,
        "vfs-cache-mode": "full",
        "vfs-cache-max-size": f"{disk_bytes // 4 // mounts}B",
        "vfs-cache-min-free-space": f"{disk_bytes // 10}B",
        "vfs-cache-max-age": "7d",
        "vfs-cache-poll-interval": "20s",
        # Readers wait while a folder is listed again, which takes long for a large data set. See `refresh`.
        "dir-cache-time": "1s" if mount.access == "sandbox" else "1m" if mount.writable else "1h",
        "poll-interval": 0,
        "transfers": 8,
        "uid": mount.uid,
        "gid": mount.gid,
        "umask": "022",
        "devname": "gpurig-bucket",
        # Not the journal, since an error can name the service's address, which may be a secret.
        "log-file": mount.log,
        "log-file-max-size": "1M",
        "log-file-max-backups": 1,
        # Its folder is root's alone.
        "rc-addr": f"unix://{mount.runtime}/rc.sock",
    }
    # An object's own time would cost a request for each file of a listing. The folder has a guard mounted on it.
    switches = ["allow-other", "default-permissions", "use-server-modtime", "allow-non-empty", "rc", "rc-no-auth"]
    switches += [] if mount.writable else ["read-only"]
    flags = [*(f"--{name}={value}" for name, value in options.items()), *(f"--{name}" for name in switches)]
    return ["mount", remote(mount), mount.folder, *flags]


def call(mount: Mount, path: str, **arguments: object) -> dict[str, Any]:
    """Returns the running rclone's answer, or raises OSError."""
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(30)
        connection.sock.connect(os.fspath(mount.runtime / "rc.sock"))
        try:
            connection.request("POST", f"/{path}", json.dumps(arguments), {"Content-Type": "application/json"})
            reply = connection.getresponse()
            answer = dict(json.loads(reply.read()))
        except (http.client.HTTPException, ValueError) as error:
            raise ConnectionError(str(error)) from None
    if reply.status != http.client.OK:
        raise ConnectionError(answer.get("error"))
    return answer
