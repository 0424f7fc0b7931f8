"""The `gke` section."""

from typing import Annotated, Literal

from pydantic import Field

from gpurig.spec.base import Section
from gpurig.spec.containers import ImageReference
from gpurig.spec.values import AnyCase, Minutes, Word


class Gke(Section):
    channel: Annotated[Literal["rapid", "regular", "stable"], AnyCase] = Field("regular", description="Release channel")
    system_type: Word | None = Field(None, description="The machine type of the node that always runs")
    verify_image: ImageReference | None = Field(None, description="Any image with glibc and python3 3.10 or later")
    verify_timeout: Minutes = Field(30, description="The verify Job's timeout, including its wait for a GPU node")
