"""Says why a GPU was chosen, why others were not, and what comes nearest if none fits."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from gpurig.base.problems import Problem, Refused, Severity, refuse
from gpurig.clouds import vm_cloud
from gpurig.plan import Plan
from gpurig.planner.cost import describe_hourly_cost
from gpurig.planner.gpu_requests import gpu_memory
from gpurig.planner.gpus.candidates import Candidate, Chooser, Others, as_vms
from gpurig.planner.machine_types import all_types
from gpurig.spec.gpus import Gpu, GpuChoice, LeastMemory

KEY = "machine.gpu"
# How many GPUs outside the request are planned in search of one that works.
_MOST_NEAREST = 8


def with_reasons(plan: Plan, why: str, notes: Sequence[Problem] = (), others: Others | None = None) -> Plan:
    """Returns the plan with the reason for its GPU. The prices of the others are in it, to be seen before `up` asks."""
    parts = [why, plan.reasons.get("gpu")]
    if others and others.usable:
        parts.append(f"if it cannot be had, `gpurig up` tries {', then '.join(map(with_price, others.usable))}")
    reasons = {**plan.reasons, "gpu": "; ".join(filter(None, parts))}
    return plan._replace(reasons=reasons, problems=(*notes, *plan.problems))


def with_price(one: Candidate) -> str:
    assert one.plan
    return f"{one.gpu} at {describe_hourly_cost(one.plan.cost)}"


def why_first(choice: GpuChoice, chosen: Candidate) -> str:
    if chosen.is_named:
        return f"the first of {choice} that works here"
    return f"the cheapest with {choice} that works here" if len(choice.options) == 1 else f"the best of {choice} here"


def passed_over(passed: Sequence[Candidate], severity: Severity) -> list[Problem]:
    return [Problem(severity, "limitation", KEY, f"Passed over {reason}") for reason in _why_not(passed)]


def _why_not(passed: Sequence[Candidate]) -> list[str]:
    gpus: dict[str, list[str]] = {}
    for one in passed:
        gpus.setdefault(one.obstacles[0].message, []).append(str(one.gpu))
    return [f"{', '.join(names)}: {message}" for message, names in gpus.items()]


def nothing_fits(chooser: Chooser, passed: Sequence[Candidate]) -> Refused:
    """Returns one error with each GPU's obstacle, or else the errors that would stop any GPU."""
    had = [one for one in passed if (one.obstacles[0].code, one.obstacles[0].path) != ("unsupported", KEY)]
    nearest = _nearest(chooser, [one.gpu for one in passed])
    counts = Counter(problem for one in had for problem in one.obstacles)
    if not nearest and (shared := [problem for problem, count in counts.items() if count >= min(len(had), 2)]):
        return Refused(shared)
    fixes = [f"The nearest GPU that works is {with_price(nearest)}."] if nearest else []
    fixes += [f"For the {one.gpu}: {one.obstacles[0].fix}" for one in had[:1] if one.obstacles[0].fix]
    message = f"No machine with {chooser.choice} works here. {' '.join(_why_not(passed)) or _what_there_is(chooser)}"
    code = had[0].obstacles[0].code if had else "unsupported"
    return refuse(code, KEY, message, " ".join(fixes) or "`gpurig offers` lists what there is.")


def _what_there_is(chooser: Chooser) -> str:
    """Returns why no machine type at all has the memory that is asked for."""
    wanted = as_vms(chooser.spec.machine)
    if wanted.type:
        return f"{wanted.type} has no such GPU."
    types, title = all_types(wanted.cloud), vm_cloud(wanted.cloud).title
    options = chooser.choice.options
    counts = {one.gpu_count for one in types if any(option.is_met_by(one.gpu, one.family) for option in options)}
    if counts:
        return f"On {title}, a machine has {' or '.join(map(str, sorted(counts)))} of such GPUs."
    return f"The largest GPU on {title} has {max(gpu_memory(one.gpu, one.family) or 0 for one in types)} GB."


def _nearest(chooser: Chooser, tried: Sequence[Gpu]) -> Candidate | None:
    """Returns a GPU that works: with the first option's count if possible, then short of its memory by the least."""
    first = chooser.choice.options[0]
    memory = first.gigabytes if isinstance(first, LeastMemory) else gpu_memory(first.model) or 0
    types = all_types(as_vms(chooser.spec.machine).cloud)
    sizes = {Gpu(str(one.gpu), one.gpu_count): gpu_memory(one.gpu, one.family) or 0 for one in types}

    def distance(one: Candidate) -> tuple[float, ...]:
        count = one.gpu.number
        return count < first.number, abs(count - first.number), max(memory - sizes[one.gpu], 0)

    possible = (one for one in chooser.by_price(gpu for gpu in sizes if gpu not in tried) if not one.obstacles)
    planned = map(chooser.planned, islice(sorted(possible, key=distance), _MOST_NEAREST))
    return next((one for one in planned if not one.obstacles), None)
