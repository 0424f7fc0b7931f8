"""The buckets that a machine mounts, by folder."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PlainValidator

from gpurig.spec.base import Section
from gpurig.spec.values import TEXT, Invalid


class BucketUrl(NamedTuple):
    scheme: Literal["gs", "s3"]
    name: str
    # The folder within the bucket, with no slash at either end. It is empty for the whole bucket.
    prefix: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.name}/{self.prefix}".removesuffix("/")


def _url(value: Any) -> BucketUrl:
    if not (found := re.fullmatch(r"(gs|s3)://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(?:/(.*))?", str(value).strip())):
        raise Invalid(f"{value!r} is not a bucket.", "Write gs://BUCKET/FOLDER or s3://BUCKET/FOLDER.")
    return BucketUrl("gs" if found[1] == "gs" else "s3", found[2], (found[3] or "").strip("/"))


class Bucket(Section):
    shorthand = "url"
    url: Annotated[BucketUrl, PlainValidator(_url), TEXT] = Field(
        description="gs://BUCKET/FOLDER or s3://BUCKET/FOLDER"
    )
    writable: bool = False


Buckets = dict[str, Bucket]
