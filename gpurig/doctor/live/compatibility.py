"""The planner's rules, applied to what is on a machine."""

from collections.abc import Iterable, Iterator

from gpurig.base.problems import Severity
from gpurig.base.versions import at_least
from gpurig.compat import rules
from gpurig.compat.request import Finding, known_versions
from gpurig.compat.rules import Platform
from gpurig.doctor.live.case import Answers, Case, Fault, Seen, Unseen

# The rules on where packages come from say nothing about what is installed already.
_CAUSES = {
    "gpu-driver": "driver-too-old",
    "gpu-cuda": "gpu-arch-unsupported",
    "gpu-cudnn": "gpu-arch-unsupported",
    "driver-cuda": "driver-too-old",
    "cuda-cudnn": "cudnn-version-mismatch",
    "framework-cuda": "cuda-library-missing",
    "framework-cudnn": "cudnn-version-mismatch",
    "framework-gpu": "gpu-arch-unsupported",
}


def platforms(case: Case) -> list[Platform]:
    models: list[str | None] = [*case.models]
    return [Platform(model, None, None, None, None, None) for model in models or [None]]


def faults(
    case: Case, on: Platform, broken: Iterable[Finding], where: str, severity: Severity, flags: str
) -> Iterator[Fault]:
    """`flags` names, for `gpurig check`, what was judged."""
    given = {"gpu": on.gpu_name, "driver": case.driver_version}
    check = " ".join(["gpurig check", *(f"--{part} {value}" for part, value in given.items() if value), flags]).strip()
    for finding in broken:
        if cause := _CAUSES.get(finding.rule):
            # A driver that is new enough fails this rule only by having dropped the GPU.
            is_new_enough = on.gpu and at_least(case.driver_version or "0", on.gpu.first_driver)
            if (finding.rule, finding.verdict) == ("gpu-driver", "fails") and is_new_enough:
                cause = "gpu-arch-unsupported"
            summary = finding.message + (f" The driver is {case.driver_version}." if "driver" in finding.parts else "")
            fix = "Change to the nearest that works, which `gpurig check` names."
            if finding.verdict == "fails" and not (case.stack and finding.rule in case.stack.ignored_rules):
                yield Fault(cause, severity, summary, where, fix, check)
            else:
                yield Fault(cause, "info", summary, where, "It may work or not.", check)


def driver_fits(case: Case) -> Answers:
    driver = case.driver_version
    if not (case.uses_gpus and driver):
        yield Unseen("it takes a GPU and a driver")
    elif not (case.models and known_versions("driver", driver)):
        yield Unseen(f"the GPU or driver {driver} is not in the catalog")
    else:
        yield Seen(f"driver {driver} with {', '.join(case.models)}")
        for on in platforms(case):
            # A GPU that answers has settled the question.
            yield from faults(case, on, () if case.answering else rules.driver_rules(on, driver), "", "error", "")
