"""The `disks` section."""

import re
from typing import Annotated, Any

from pydantic import Field

from gpurig.spec.base import OrOff, Section
from gpurig.spec.values import WholeGigabytes, Word


class Disks(Section):
    boot: WholeGigabytes = 50
    data: Annotated[WholeGigabytes | None, OrOff] = Field(
        None, description="The size of the disk at /data, which outlives the VM, or none. A new cloud VM gets 100GB"
    )
    type: Word | None = Field(None, description="The disk type; by default the machine's balanced type")
    scratch: WholeGigabytes | None = Field(
        None, description="Local NVMe at /scratch, which stopping erases. Write a size, disposable, or both"
    )
    scratch_disposable: bool = Field(False, description="Whether idle stop may erase /scratch without saving it")

    @classmethod
    def _expand_short_forms(cls, section: dict[str, Any]) -> dict[str, Any]:
        size, is_disposable = re.subn(r"(?i)\bdisposable\b", "", str(section.get("scratch", "")))
        return section | {"scratch": size.strip(", ") or None, "scratchDisposable": True} if is_disposable else section

    @property
    def data_is_left_out(self) -> bool:
        """Returns whether `data` was omitted. It is None either way, but only `data: none` asks for no disk."""
        return "data" not in self.model_fields_set
