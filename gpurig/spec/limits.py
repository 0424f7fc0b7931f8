"""The `limits` section."""

from typing import Annotated

from pydantic import Field

from gpurig.spec.base import OrOff, Section
from gpurig.spec.values import Dollars, Minutes


class Limits(Section):
    hourly_cost: Dollars | None = Field(None, description="The highest allowed price in USD an hour; required above 20")
    idle_stop: Annotated[Minutes | None, OrOff] = Field(
        None, description="The idle time before the machine stops, or off. An unreserved cloud GPU machine gets 60m"
    )
