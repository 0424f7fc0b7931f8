"""Computes the SHA-256 that a lock records for an archive with no published checksum."""

import gzip
import hashlib
import http.client
import shutil
import tempfile
import urllib.request
import zlib

from gpurig.base.problems import refuse


def sha256_at(url: str) -> str:
    try:
        with urllib.request.urlopen(url, timeout=60) as reply, tempfile.TemporaryFile() as file:
            shutil.copyfileobj(reply, file)
            file.seek(0)
            # gzip's own checksum shows a download that was cut short, which must not be pinned.
            with gzip.open(file) as unpacked:
                if not sum(map(len, iter(lambda: unpacked.read(1 << 20), b""))):
                    raise EOFError("it is empty")
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
        message = f"Could not download {url} to pin its checksum: {error}."
        raise refuse("download-failed", "mirrors.github", message, "No lock was written.") from None
