"""Parses `machine.gpu`: one model, a least amount of memory, or a list of these in order of preference."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import PlainValidator

from gpurig.catalog import catalog
from gpurig.catalog.names import gpu_name
from gpurig.spec.base import is_off
from gpurig.spec.values import Invalid, shortened, strip_curly_quotes

_MAX_CHOICES = 20
_TIMES = r" *[xX*\N{MULTIPLICATION SIGN}] *"
_COUNT = r"[1-9][0-9]{0,2}"
_MEMORY = re.compile(
    rf"(?:(?P<before>{_COUNT}){_TIMES})?(?P<least>>=|\N{{GREATER-THAN OR EQUAL TO}}|at least)? *"
    rf"(?P<size>[1-9][0-9]{{0,3}}(?:\.[0-9]{{1,3}})?) *(?P<plus>\+)? *(?P<unit>gi?b?)? *(?P<more>\+|or more)?"
    rf"(?:(?: *: *|{_TIMES})(?P<after>{_COUNT}))?",
    re.IGNORECASE,
)
_FORMS = "Write a model such as T4 or T4:2, its least memory such as 24GB+, a list such as [L4, A10G], or none."


class Gpu(NamedTuple):
    model: str
    number: int

    def __str__(self) -> str:
        return self.model + f":{self.number}" * (self.number > 1)

    def is_met_by(self, model: str | None, family: str | None = None) -> bool:
        return model == self.model


class LeastMemory(NamedTuple):
    """Stands for any model that has at least this much memory in one GPU."""

    gigabytes: float
    number: int

    def __str__(self) -> str:
        return f"{self.gigabytes:g}GB+" + f":{self.number}" * (self.number > 1)

    def is_met_by(self, model: str | None, family: str | None = None) -> bool:
        known = catalog().gpus.get(model or "")
        return known is not None and (known.memory_of(family) or 0) >= self.gigabytes


@dataclass(frozen=True)
class GpuChoice:
    """A request that more than one model may meet. The options are in order of preference."""

    options: tuple[Gpu | LeastMemory, ...]
    # Never from the stack file: the GPU that is deployed, or that `gpurig up` is trying after another has run out.
    taken: Gpu | None = None

    def __str__(self) -> str:
        text = ", ".join(map(str, self.options))
        return f"[{text}]" if self.options[1:] else text


def parse_gpu(value: Any) -> Gpu:
    """Returns one model and its count. `none` is the model NONE."""
    if is_off(value):
        return Gpu("NONE", 1)
    # 2 x T4 and T4x2 become T4:2. A digit must precede the x, so that GTX 970 is not read as a count.
    text = re.sub(rf"(?<=[A-Za-z -])([0-9][\w -]*?){_TIMES}([0-9]+)$", r"\1:\2", shortened(str(value).strip()))
    if before := re.fullmatch(rf"([0-9]+){_TIMES}(.+)", text):
        text = f"{before[2]}:{before[1]}"
    found = re.fullmatch(rf"(?P<model>[A-Za-z][\w -]{{0,40}}?) *(?:: *(?P<count>{_COUNT}))?", text)
    if not found:
        raise Invalid(f"{value!r} is not a GPU.", _FORMS)
    return Gpu(gpu_name(found["model"]), int(found["count"] or 1))


def parse_gpu_request(value: Any) -> Gpu | GpuChoice:
    """Returns a Gpu if the value names a single model, and otherwise the choice that it leaves open."""
    items = _items(value)
    if not items or len(items) > _MAX_CHOICES:
        raise Invalid(f"A list of GPUs takes 1 to {_MAX_CHOICES} of them.", _FORMS)
    options = tuple(dict.fromkeys(_least_memory(item) or parse_gpu(item) for item in items))
    if len(options) == 1 and isinstance(options[0], Gpu):
        return options[0]
    if Gpu("NONE", 1) in options:
        raise Invalid("A list of GPUs cannot include none.", "Remove it from the list, or write only none.")
    return GpuChoice(options)


def _items(value: Any) -> list[Any]:
    """Returns the members of a list, which `pulumi config set` and command lines give as one text."""
    if isinstance(value, str):
        text = re.sub(r"^\[(.*)\]$", r"\1", shortened(value.strip()))
        parts = re.split(r"[,|]| or (?!more)", text, flags=re.IGNORECASE)
        return [strip_curly_quotes(part.strip().strip("'\"")) for part in parts if part.strip()]
    if not isinstance(value, list | tuple) or isinstance(value, Gpu):
        return [value]
    # YAML reads `[L4: 2]` as a list with a mapping in it.
    return [
        "{}:{}".format(*next(iter(item.items()))) if isinstance(item, Mapping) and len(item) == 1 else item
        for item in value
    ]


def _least_memory(value: Any) -> LeastMemory | None:
    found = _MEMORY.fullmatch(shortened(str(value).strip()))
    # A bare number is more likely meant as a count, or as a model such as 4090.
    if not found or not any(found.group("least", "plus", "unit", "more")) or (found["before"] and found["after"]):
        return None
    return LeastMemory(float(found["size"]), int(found["before"] or found["after"] or 1))


GpuRequest = Annotated[Gpu | GpuChoice, PlainValidator(parse_gpu_request, json_schema_input_type=str | list[str])]
