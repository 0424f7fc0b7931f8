"""Formats offers as a table and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpurig.clouds import vm_cloud
from gpurig.plan.prices import dollars
from gpurig.planner.offers import Model, Offer, Verdict

_HEADING = ("GPU", "GPU MEMORY", "CLOUD", "TYPE", "VCPUS", "RAM", "REGION", "AN HOUR", "")
_NUMBERS = (1, 4, 5, 7)


def table(offers: Sequence[Offer], verdicts: Mapping[Model, Verdict]) -> list[str]:
    rows = [_HEADING, *((*_cells(one), "may not work" * verdicts[one.model].is_doubtful) for one in offers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = [str.rjust if at in _NUMBERS else str.ljust for at in range(len(widths))]
    return [
        "  ".join(align(cell, width) for align, cell, width in zip(aligned, row, widths, strict=True)).rstrip()
        for row in rows
    ]


def _cells(offer: Offer) -> tuple[str, ...]:
    machine, memory = offer.machine, f"{offer.gpu_memory_gb} GB" if offer.gpu_memory_gb else "unknown"
    size = str(machine.cpus), f"{machine.memory:.0f} GB"
    hourly = dollars(offer.price.hourly if offer.price else None)
    return str(offer.gpu), memory, offer.cloud, machine.name, *size, offer.region, hourly


def price_dates(offers: Sequence[Offer]) -> Iterator[str]:
    """Yields a sentence with the date of each cloud's prices, if any price is known."""
    dates: dict[str, set[str]] = {}
    for offer in offers:
        if offer.as_of:
            dates.setdefault(vm_cloud(offer.cloud).title, set()).add(offer.as_of)
    if dates:
        kind = "Spot" if offers[0].provisioning == "spot" else "On-demand"
        spans = (f"{' to '.join(sorted({min(days), max(days)}))} ({title})" for title, days in sorted(dates.items()))
        yield f"{kind} prices of {' and '.join(spans)}, without disks and address."


def stack_line(offer: Offer) -> str:
    """Returns the line of a stack file that asks for the offer."""
    values = {key: one if isinstance(one, str) else f"[{', '.join(one)}]" for key, one in offer.keys.items()}
    values["gpu"] = f'"{offer.gpu}"' if offer.gpu.number > 1 else str(offer.gpu)
    return f"gpurig:machine: {{{', '.join(f'{key}: {value}' for key, value in values.items())}}}"


def by_reason(messages: Mapping[Model, Sequence[str]]) -> list[str]:
    """Returns a line for each message, after the GPU models that it concerns."""
    models: dict[str, dict[str, None]] = {}
    for (_, model), found in sorted(messages.items()):
        for message in found:
            models.setdefault(message, {})[model] = None
    return [f"  {', '.join(names)}: {message}" for message, names in models.items()]


def offer_fields(offer: Offer, verdict: Verdict) -> dict[str, Any]:
    machine, price = offer.machine, offer.price
    return {
        "cloud": offer.cloud,
        "type": machine.name,
        "gpu": machine.gpu,
        "gpu_count": machine.gpu_count,
        "gpu_memory_gb": offer.gpu_memory_gb,
        "cpus": machine.cpus,
        "memory_gb": machine.memory,
        "region": offer.region,
        "zones": offer.zones,
        "provisioning": offer.provisioning,
        "hourly": price and round(price.hourly, 4),
        "monthly": price and round(price.monthly, 2),
        "as_of": offer.as_of,
        "machine": offer.keys,
        "may_not_work": verdict.is_doubtful,
        "notes": verdict.cautions,
    }
