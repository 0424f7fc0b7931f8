"""The `disks` section."""

import re
from typing import Annotated, Any

from pydantic import Field

from gpurig.spec.base import OrOff, Section
from gpurig.spec.values import WholeGigabytes, Word


class Disks(Section):
    boot: WholeGigabytes = 50
    data: Annotated[WholeGigabytes | None, OrOff] = Field(
        None, description="Mounted at /data; outlives the VM. A size, or none; a cloud's new VM gets 100GB"
    )
    type: Word | None = Field(None, description="By default, the balanced type that the machine allows")
    scratch: WholeGigabytes | None = Field(
        None, description="Local NVMe at /scratch; wiped by a stop. A size, disposable, or both"
    )
    scratch_disposable: bool = Field(False, description="Whether idle stop may wipe /scratch without saving it")

    @classmethod
    def _spell_out(cls, section: dict[str, Any]) -> dict[str, Any]:
        size, is_disposable = re.subn(r"(?i)\bdisposable\b", "", str(section.get("scratch", "")))
        return section | {"scratch": size.strip(", ") or None, "scratchDisposable": True} if is_disposable else section

    @property
    def data_is_left_out(self) -> bool:
        """`data` is None then too, but only `data: none` means that there is to be no disk."""
        return "data" not in self.model_fields_set
