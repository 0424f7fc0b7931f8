"""The planner's rules, applied to what is on a machine."""

from collections.abc import Iterable, Iterator

from gpurig.base.problems import Severity
from gpurig.base.versions import at_least
from gpurig.compat import rules
from gpurig.compat.request import Finding, known_versions
from gpurig.compat.rules import Platform
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked

# Rules about where packages come from are left out, since they do not apply to what is already installed.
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
    """Yields a fault for each broken rule. `flags` are the `gpurig check` flags that describe what was checked."""
    given = {"gpu": on.gpu_name, "driver": case.driver_version}
    check = " ".join(["gpurig check", *(f"--{part} {value}" for part, value in given.items() if value), flags]).strip()
    for finding in broken:
        if cause := _CAUSES.get(finding.rule):
            # If a driver is new enough and still fails this rule, it has dropped support for the GPU.
            is_new_enough = on.gpu and at_least(case.driver_version or "0", on.gpu.first_driver)
            if (finding.rule, finding.verdict) == ("gpu-driver", "fails") and is_new_enough:
                cause = "gpu-arch-unsupported"
            summary = finding.message + (f" The driver is {case.driver_version}." if "driver" in finding.parts else "")
            fix = "Change to the nearest versions that work, which `gpurig check` lists."
            if finding.verdict == "fails" and not (case.stack and finding.rule in case.stack.ignored_rules):
                yield Fault(cause, severity, summary, where, fix, check)
            else:
                yield Fault(cause, "info", summary, where, "It may or may not work.", check)


def driver_fits(case: Case) -> Answers:
    driver = case.driver_version
    if not (case.uses_gpus and driver):
        yield NotChecked("this check needs a GPU and a driver")
    elif not (case.models and known_versions("driver", driver)):
        yield NotChecked(f"the GPU or driver {driver} is not in the catalog")
    else:
        yield Checked(f"driver {driver} with {', '.join(case.models)}")
        for on in platforms(case):
            # If a GPU responds, the driver evidently supports it.
            yield from faults(case, on, () if case.answering else rules.driver_rules(on, driver), "", "error", "")
