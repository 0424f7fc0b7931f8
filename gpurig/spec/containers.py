"""Docker, and the images that a machine holds."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from gpurig.spec.base import ByName, Section
from gpurig.spec.context import Context
from gpurig.spec.files import File
from gpurig.spec.values import TEXT, AnyCase, Gigabytes, Invalid, Minutes, OneOrMany
from gpurig.spec.variables import Variables

_REFERENCE = (
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*"
    r"(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(@sha256:[0-9a-f]{64})?"
)


def _reference(value: Any) -> str:
    if isinstance(value, str) and len(value) < 500 and re.fullmatch(_REFERENCE, value.strip()):
        return value.strip()
    # It may hold a login, so it is not echoed.
    fix = "Write NAME:TAG or NAME@sha256:DIGEST, as for docker pull. A Dockerfile goes under docker.build."
    raise Invalid("One of these is not the name of an image.", fix)


def _fingerprint(value: Any) -> str:
    if not re.fullmatch(r"[0-9A-F]{40}", text := "".join(str(value).upper().split())):
        raise Invalid(
            "This is not a key's fingerprint.", "Write the 40 hexadecimal digits that gpg --show-keys prints."
        )
    return text


ImageReference = Annotated[str, PlainValidator(_reference), TEXT]
Fingerprint = Annotated[str, PlainValidator(_fingerprint), TEXT]


class Image(Section):
    shorthand = "dockerfile"
    dockerfile: File
    context: Context | None = Field(None, description="A folder of up to 1 MB; it is stored in plain state")
    args: Variables = Field({}, description="Build arguments; a value may be a secret")
    minutes: Minutes = 60


class Docker(Section):
    source: Annotated[Literal["docker", "distro"], AnyCase] | None = Field(
        None, description="Docker's own repository, or the distribution's packages"
    )
    shm_size: Gigabytes | None = Field(None, description="Each container's /dev/shm; by default half of the memory")
    images: Annotated[tuple[ImageReference, ...], OneOrMany] = Field((), description="To pull")
    build: Annotated[dict[str, Image], ByName] = Field({}, description="Images to build, by their names")
