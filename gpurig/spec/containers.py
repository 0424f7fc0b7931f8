"""The `software.docker` section: Docker, and the images to pull or build."""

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
    # The value may contain a login, so the message does not quote it.
    fix = "Write NAME:TAG or NAME@sha256:DIGEST, as for docker pull. A Dockerfile goes under docker.build."
    raise Invalid("One of these is not the name of an image.", fix)


def _fingerprint(value: Any) -> str:
    if not re.fullmatch(r"[0-9A-F]{40}", text := "".join(str(value).upper().split())):
        fix = "Write the 40 hexadecimal digits that gpg --show-keys prints."
        raise Invalid("This is not a key's fingerprint.", fix)
    return text


ImageReference = Annotated[str, PlainValidator(_reference), TEXT]
Fingerprint = Annotated[str, PlainValidator(_fingerprint), TEXT]


class Image(Section):
    shorthand = "dockerfile"
    dockerfile: File
    context: Context | None = Field(None, description="A folder of up to 1 MB, without secrets")
    args: Variables = Field({}, description="Build arguments; a value may be a secret")
    minutes: Minutes = 60


class Docker(Section):
    source: Annotated[Literal["docker", "distro"], AnyCase] | None = Field(
        None, description="Whether to install from Docker's own repository or from the distribution's packages"
    )
    shm_size: Gigabytes | None = Field(None, description="The size of each container's /dev/shm; default: half the RAM")
    images: Annotated[tuple[ImageReference, ...], OneOrMany] = Field((), description="Images to pull")
    build: Annotated[dict[str, Image], ByName] = Field({}, description="Images to build, by name")
