"""The commands that a machine keeps running."""

from pydantic import Field

from gpurig.spec.base import Section
from gpurig.spec.variables import Text


class Service(Section):
    run: tuple[Text, ...] = Field(description="A program and its arguments")
    port: int = Field(ge=1, le=65535)
    health: str | None = None
