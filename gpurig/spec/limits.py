"""The `limits` section."""

from typing import Annotated

from pydantic import Field

from gpurig.spec.base import OrOff, Section
from gpurig.spec.values import Dollars, Minutes


class Limits(Section):
    hourly_cost: Dollars | None = Field(None, description="US dollars; required above 20")
    idle_stop: Annotated[Minutes | None, OrOff] = Field(
        None, description="Stop a machine that is idle this long, or off. 60m on a cloud's unreserved GPU machine"
    )
