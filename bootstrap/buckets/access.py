"""Finds out whether the machine may use a bucket. Through a mount, every refusal is only an input/output error."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from . import rclone, sandbox
from .mount import RUNTIME, BucketError, Mount, say

# A new grant, or a new identity, takes minutes to reach every server.
GRANT_SECONDS = 240
_QUICK = ("--retries=1", "--low-level-retries=2", "--contimeout=15s", "--timeout=30s", "--max-duration=60s")
_MISSING = r"NoSuchBucket|directory not found|(StatusCode:|Error) 404"
_BAD_KEY = (
    r"InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken"
    r"|invalid_grant|Service Account:|private key should be"
)
_DENIED = r"AccessDenied|(StatusCode:|Error) 40[13]"


def test_name() -> str:
    return f".gpurig-check-{uuid.uuid4().hex[:12]}"


def kind_of(output: str) -> str:
    """Returns missing, bad key, denied or other, for what rclone printed when it failed."""
    kinds = (("bad key", _BAD_KEY), ("denied", _DENIED), ("missing", _MISSING))
    return next((kind for kind, pattern in kinds if re.search(pattern, output)), "other")


def attempt(mount: Mount) -> tuple[str, str] | None:
    """Returns what the machine cannot do with the bucket, and rclone's last message on it, or None if all is well."""
    # A folder that does not exist is quick to list, however many objects the bucket has.
    name = rclone.remote(mount, test_name())
    tests = [("read", "lsf", f"{name}/")]
    tests += [("write to", "rcat", name), ("delete from", "deletefile", name)] if mount.writable else []
    RUNTIME.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=RUNTIME) as folder:
        start = [*rclone.configured(mount, Path(folder)), *_QUICK]
        for verb, *command in tests:
            done = subprocess.run([*start, *command], input=b"test\n", capture_output=True, check=False)
            if done.returncode != 0:
                # One of Google's errors can have several lines.
                last = re.split(r"(?m)^[\d/]+ [\d:]+ \w+ ?: ", done.stderr.decode(errors="replace"))[-1]
                return verb, without_endpoint(" ".join(last.split()), mount)
    return None


def without_endpoint(text: str, mount: Mount) -> str:
    """Hides the service's host. If its address is a secret, the host alone would not be masked."""
    host = re.sub(r"^\w+://", "", mount.endpoint).partition("/")[0].rpartition("@")[2].partition(":")[0]
    return re.sub(re.escape(host), "AWS_ENDPOINT_URL", text, flags=re.IGNORECASE) if host else text


def explained(mount: Mount, verb: str, kind: str) -> BucketError:
    key = "GOOGLE_CREDENTIALS" if mount.scheme == "gs" else "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    if kind == "other":
        return mount.error(f"The machine could not {verb} {mount.url}. Check its network, and rclone's message below.")
    if mount.access == "sandbox":
        folder = sandbox.ask(mount)["bucket"]
        missing, denied = f"Make {folder} a folder.", f"Give yourself access to {folder}, with chmod."
    else:
        missing = "Correct the name, or create the bucket; gpurig creates none."
        denied = {
            "identity": "Check the name, and that the bucket's own policy admits this machine's identity.",
            "key": f"Check the name, and give that right to the key in {key}.",
            "anonymous": f"It is not public: add {key} to gpurig:secrets.",
        }[mount.access]
    if kind == "missing":
        return mount.error(f"There is no bucket {mount.scheme}://{mount.name}. {missing}")
    if kind == "bad key" and mount.access == "key":
        return mount.error(f"The key for {mount.url} is not valid. Set {key} in gpurig:secrets again.")
    return mount.error(f"The machine may not {verb} {mount.url}. {denied}")


def require(mount: Mount, until: float) -> None:
    """Raises BucketError unless the bucket can be used. It waits for a new grant until that monotonic time."""
    tries = 0
    while failure := attempt(mount):
        (verb, output), tries = failure, tries + 1
        kind = kind_of(output)
        awaits_grant = mount.access == "identity" and kind != "missing" and time.monotonic() < until
        if not (awaits_grant or (kind == "other" and tries < 2)):
            print(f"rclone: {output}", file=sys.stderr)
            raise explained(mount, verb, kind)
        if awaits_grant and tries == 1:
            say(f"waiting for access to {mount.url}; a new grant can take some minutes")
        time.sleep(5)
