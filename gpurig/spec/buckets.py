"""The buckets that a machine mounts, by folder."""

import posixpath
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BeforeValidator, Field, PlainValidator

from gpurig.spec.base import Section
from gpurig.spec.values import TEXT, Invalid

_FORMS = "Write gs://BUCKET/FOLDER or s3://BUCKET/FOLDER."
_EXAMPLE = "Write a folder and its bucket, as in /mnt/datasets: gs://BUCKET/FOLDER."
_SCHEMES: dict[str, Literal["gs", "s3"]] = {"gs": "gs", "gcs": "gs", "s3": "s3", "s3a": "s3", "s3n": "s3"}
# Web addresses of buckets, without the scheme. Each yields the bucket's name and the rest of the path.
_WEB_ADDRESSES = (
    ("gs", r"console\.cloud\.google\.com/storage/browser/(?:_details/)?([^/;]+)([^;]*).*"),
    ("gs", r"storage\.(?:googleapis|cloud\.google)\.com/([^/]+)(.*)"),
    ("gs", r"([^/]+)\.storage\.googleapis\.com(/.*|)"),
    ("s3", r"[^/]*console\.aws\.amazon\.com/s3/buckets/([^/]+)(.*)"),
    ("s3", r"s3(?:[.-][a-z0-9.-]+)?\.amazonaws\.com/([^/]+)(.*)"),
    ("s3", r"([^/]+)\.s3(?:[.-][a-z0-9.-]+)?\.amazonaws\.com(/.*|)"),
)
# Each mount is a process with a cache of its own.
_MOST_BUCKETS = 50
# A mount may not be one of these, lie inside one or hide one. gpurig copies and moves homes, and saves /scratch.
_RESERVED = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/proc", "/run", "/sbin", "/snap"),
    *("/sys", "/tmp", "/usr", "/var", "/lost+found", "/home", "/root", "/scratch", "/opt/gpurig"),
    *(f"/data/{name}" for name in (".gpurig", "cache", "home", "lost+found", "not-uploaded", "scratch-saved")),
    *("/data/livebook", "/data/wheels"),
)


class BucketUrl(NamedTuple):
    scheme: Literal["gs", "s3"]
    name: str
    # The folder within the bucket, with no slash at either end. It is empty for the whole bucket.
    prefix: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}/{self.prefix}".removesuffix("/")


def _from_web_address(text: str) -> str:
    """Returns the gs:// or s3:// form of a bucket's page or https:// address."""
    address = urlsplit(text)
    for scheme, pattern in _WEB_ADDRESSES:
        if found := re.fullmatch(pattern, address.netloc.lower() + address.path):
            prefix = parse_qs(address.query).get("prefix", [unquote(found[2])])[0]
            return f"{scheme}://{found[1]}/{prefix.removeprefix('/')}"
    # The address is not repeated, since it may hold a key.
    fix = f"{_FORMS} For another S3 service, put its address in AWS_ENDPOINT_URL under gpurig:env."
    raise Invalid("This web address is not that of a GCS or S3 bucket.", fix)


def _url(value: Any) -> BucketUrl:
    text = value.strip() if isinstance(value, str) else ""
    if re.match(r"(?i)https?://[\w.:@-]+(/|$)", text):
        text = _from_web_address(text)
    found = re.fullmatch(r"(?s)(\w+)://([^/]*)/?(.*)", re.sub(r"^arn:aws[a-z-]*:s3:::", "s3://", text))
    if not found or found[1].lower() not in _SCHEMES:
        fix = f"{_FORMS} For R2 or MinIO, also put AWS_ENDPOINT_URL under gpurig:env."
        raise Invalid("This is not the address of a bucket.", fix if found else _FORMS)
    name, prefix = found[2], found[3].strip("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name) or ".." in name:
        raise Invalid("This is not a bucket's name, which has 3 or more lower-case letters, digits, . _ and -.", _FORMS)
    if re.search(r"\?\w[\w-]*=|:r[ow]$", prefix):
        fix = (
            "Leave them out. A mount is read-only unless you write `writable: true`, and keys go under gpurig:secrets."
        )
        raise Invalid("A bucket's address takes no options.", fix)
    if "*" in prefix:
        raise Invalid("A mount takes a folder, and not a pattern.", "Name the folder, without *.")
    if prefix and ({"", ".", ".."} & set(prefix.split("/")) or not prefix.isprintable() or len(prefix.encode()) > 900):
        fix = "Write it in under 900 characters, without //, . or .. as a part, and control characters."
        raise Invalid(f"{prefix!r} cannot be a folder of a bucket.", fix)
    return BucketUrl(_SCHEMES[found[1].lower()], name, prefix)


class Bucket(Section):
    shorthand = "url"
    url: Annotated[BucketUrl, PlainValidator(_url), TEXT] = Field(
        description="gs://BUCKET/FOLDER or s3://BUCKET/FOLDER"
    )
    writable: bool = Field(False, description="Whether the machine may add, change and delete objects")


def _overlap(one: str, other: str) -> bool:
    return posixpath.commonpath([one, other]) in (one, other)


def _folder(typed: str) -> str:
    """Returns the mount point without repeated or trailing slashes."""
    if "://" in typed:
        raise Invalid("The folder comes first, and then its bucket.", _EXAMPLE)
    parts = [part for part in typed.strip().split("/") if part not in ("", ".")]
    folder, is_plain = "/" + "/".join(parts), all(re.fullmatch(r"[A-Za-z0-9_.+@-]+", part) for part in parts)
    fix = f"Write one such as /mnt/{parts[-1][:40] if parts and is_plain and parts[-1] != '..' else 'datasets'}."
    if not typed.strip().startswith("/") or ".." in parts:
        raise Invalid(f"{typed!r} is not a full path.", fix)
    if not is_plain or len(folder) > 100:
        raise Invalid(f"{typed!r} cannot be a mount point.", "Use up to 100 letters, digits and / . _ + @ -.")
    if any(_overlap(folder, reserved) for reserved in _RESERVED):
        raise Invalid(f"A bucket cannot be mounted at {folder}, since the system or gpurig keeps files there.", fix)
    if parts[0] == "data" and len(parts) > 2:
        message = (
            f"/data/{parts[1]} may be a project's copy, and `gpurig sync` would take a bucket in it for its files."
        )
        raise Invalid(message, fix)
    return folder


def _by_folder(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise Invalid("This is not a set of folders with their buckets.", _EXAMPLE)
    if len(value) > _MOST_BUCKETS:
        raise Invalid(f"There are over {_MOST_BUCKETS} mounts.", "Mount a folder that holds several.", "too-large")
    by_folder: dict[str, Any] = {}
    for typed, bucket in value.items():
        folder = _folder(str(typed))
        if folder in by_folder:
            raise Invalid(f"{folder} is given twice.", "Keep one of them.")
        if other := next((other for other in by_folder if _overlap(folder, other)), None):
            outer, inner = sorted((folder, other))
            raise Invalid(f"{inner} is inside {outer}.", "Mount them side by side.")
        by_folder[folder] = "" if bucket is None else bucket
    # Pulumi does not keep the order of a stack file's keys.
    return dict(sorted(by_folder.items()))


Buckets = Annotated[dict[str, Bucket], BeforeValidator(_by_folder)]
