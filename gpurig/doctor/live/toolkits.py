"""Checks each nvcc, cuBLAS and cuDNN that a shell can find: which copy is used, and if it is intact and as planned."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from gpurig.base.problems import Severity
from gpurig.compat import rules
from gpurig.compat.request import known_versions
from gpurig.doctor.live import compatibility
from gpurig.doctor.live.case import SHELLS, Answers, Case, Checked, Fault, NotChecked, abbreviated, numeric_version
from gpurig.doctor.live.facts import Found, Installation, Toolkit, View

_SHOWN = ("nvcc", "libcublas", "libcudnn")
# The sub-libraries that libcudnn loads only when a program needs them.
_CUDNN_PARTS = {
    "libcudnn.so.8": [f"{part}_{use}" for part in ("ops", "cnn", "adv") for use in ("infer", "train")],
    "libcudnn.so.9": ["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"],
}


class Row(NamedTuple):
    name: str
    version: str
    path: str
    # The kinds of shell that can find this copy, and the kinds that use it because it comes first.
    in_reach: list[str]
    wins: list[str]


def inventory(case: Case) -> list[Row]:
    views = {name: view for name, view in case.facts.reach.views.items() if name in SHELLS}
    every = [*(one for view in views.values() for one in view.found), *case.facts.reach.elsewhere]
    rows = [
        Row(
            one.name,
            one.version,
            path,
            [name for name, view in views.items() if path in (other.path for other in view.found)],
            [name for name, view in views.items() if path in (other.path for other in view.winners(one.name))],
        )
        for path, one in {one.path: one for one in every}.items()
        if one.name.startswith(_SHOWN)
    ]
    return sorted(rows, key=lambda row: (row.name != "nvcc", row.name, not row.wins, not row.in_reach))


def toolkits(case: Case) -> Answers:
    if "login" not in case.facts.reach.views:
        yield NotChecked("the login shell did not start without a terminal")
    winners = [row for row in inventory(case) if row.wins]
    yield Checked(
        ", ".join(dict.fromkeys(f"{row.name} {row.version}".strip() for row in winners)) or "none is in reach"
    )
    for installation in case.installations:
        yield from _check_installation(case, installation)
    ours = tuple(f"{one.folder}/" for one in case.installations)
    for one in {one.path: one for view in case.shells.values() for one in view.winners("lib")}.values():
        if not one.path.startswith(ours) and (damage := _damage(one)):
            fix = f"Install that package again, or take its folder out of {one.through}."
            yield Fault("cuda-library-missing", "error", damage, one.path, fix, f"ldd {one.path}")
    if not any(one.homes.get("cuda") for one in case.installations):
        yield from _disagreements(case)
    for nvcc in {one.version: one for view in case.shells.values() for one in view.winners("nvcc")}.values():
        yield from _check_compatibility(case, nvcc)


def _damage(library: Found) -> str:
    suffix = library.name.removeprefix("libcudnn")
    parts = [f"libcudnn_{part}{suffix}" for part in _CUDNN_PARTS.get(library.name, ())]
    if not library.whole:
        return f"The {library.name} that comes first is not a library."
    lacking = [part for part in parts if part not in library.parts]
    return f"cuDNN {library.version} lacks {abbreviated(lacking)}." if lacking else ""


def _check_installation(case: Case, installation: Installation) -> Iterator[Fault]:
    prefixes = {step: prefix for step, prefix in installation.homes.items() if prefix and not case.stack}
    for step in case.jobs:
        if case.jobs[step]["script"].startswith(("steps/cuda", "steps/cudnn")):
            prefixes[step] = case.parameter(step, "PREFIX")
    for step, prefix in prefixes.items():
        toolkit = installation.toolkits.get(prefix, Toolkit())
        if fault := _broken(case, step, prefix, toolkit):
            yield fault
        # A framework's private toolkit is kept off the shells' paths, and two stacks cannot both come first on them.
        if step in ("cuda", "cudnn") and (case.stack or len(case.installations) == 1):
            for wanted in {one.name: one for one in toolkit.found if one.name.startswith(_SHOWN)}.values():
                if wanted.name == "nvcc" or not case.parameter(step, "WHEELS_FIRST"):
                    yield from _reachable(case, installation, step, prefix, wanted)


def _broken(case: Case, step: str, prefix: str, toolkit: Toolkit) -> Fault | None:
    script = case.jobs.get(step, {}).get("script", "")
    needed = ["libcudnn"] if step.startswith("cudnn") else ["libcublas", "libcudart"]
    needed += ["nvcc"] if script in ("steps/cuda.sh", "steps/cuda-installer.sh") else []
    lost = [path for files in toolkit.lost.values() for path in files]
    absent = [name for name in needed if not any(one.name.startswith(name) for one in toolkit.found)]
    damaged = next((one for one in toolkit.found if not one.whole), None)
    if lost or absent:
        names = list(dict.fromkeys(PurePosixPath(path).name for path in lost))
        summary = f"{prefix} has lost {abbreviated(names or absent)}."
    elif not (summary := next(filter(None, map(_damage, toolkit.found)), "")):
        return None
    # The installers skip a package that their records list as installed, so those records must be deleted.
    records = [*toolkit.lost, *([f"{prefix}/installer.sha256"] if script == "steps/cuda-installer.sh" else [])]
    # An overwritten file is damaged in the cache too, so a rerun would only link the damaged copy again.
    steps = () if damaged and case.parameter(step, "SHA256") == "" else case.deployed(step)
    fix = case.rerun_fix(step) if steps or not damaged else f"Delete {prefix} and the cache beside it, then run --fix."
    evidence, confirm = damaged.path if damaged else next(iter(lost), ""), f"ls -lL {prefix}/lib/"
    commands = (case.remove(*records),) if records and steps else ()
    return Fault("cuda-library-missing", "error", summary, evidence, fix, confirm, steps=steps, commands=commands)


def _reachable(case: Case, installation: Installation, step: str, prefix: str, wanted: Found) -> Iterator[Fault]:
    variable = "PATH" if wanted.name == "nvcc" else "LD_LIBRARY_PATH"
    confirm = "type -a nvcc" if wanted.name == "nvcc" else "printenv LD_LIBRARY_PATH"
    unset: list[str] = []
    shadows: dict[str, tuple[Found, list[str]]] = {}
    for title, view in case.shells.items():
        winner = view.winner(wanted.name)
        # An active environment hides the machine's toolkit on purpose.
        if (winner and winner.path.startswith(f"{prefix}/")) or "GPURIG_ENV" in view.variables:
            continue
        if winner and any(one.name == wanted.name and one.path.startswith(f"{prefix}/") for one in view.found):
            shadows.setdefault(winner.path, (winner, []))[1].append(title)
        else:
            unset.append(title)
    if unset and wanted.name != "nvcc" and case.stack and not case.stack.is_host:
        summary, confirm = f"The loader does not find the libraries in {prefix}.", "ldconfig -p | grep libcu"
        fix = case.rerun_fix(step)
        yield Fault("toolkit-not-in-reach", "error", summary, "", fix, confirm, steps=case.deployed(step))
    elif unset:
        summary = f"In {' and '.join(unset)}, {variable} lacks {prefix}."
        hooked = all(f"{installation.folder}/bin" in case.shells[title].variables.get("PATH", "") for title in unset)
        steps = case.deployed(step) if step not in installation.homes else () if hooked else case.deployed("prepare")
        fix = f"Have ~/.bashrc source {installation.folder}/env.sh, and let no later line replace {variable}."
        evidence = "" if steps else _line_that_sets(case, f"{variable}=", without=f"${variable}")
        # Without a stack or on a host, the shell may be another user's, or one that gpurig did not set up.
        severity: Severity = "error" if case.stack and not case.stack.is_host else "warning"
        yield Fault("toolkit-not-in-reach", severity, summary, evidence, fix, confirm, steps=steps)
    for winner, titles in shadows.values():
        summary = f"In {' and '.join(titles)}, {winner.path} ({winner.version or 'no version'}) comes before"
        summary += f" the {wanted.version} in {prefix}."
        folder = PurePosixPath(winner.path).parent
        fix = f"Take {folder} out of {variable}, or put it last. gpurig does not edit your start-up files."
        cause = "cudnn-version-mismatch" if step == "cudnn" else "cuda-toolkit-mismatch"
        severity = "warning" if winner.version == wanted.version else "error"
        evidence = _line_that_sets(case, str(folder)) or _line_that_sets(case, "/".join(folder.parts[-2:]))
        yield Fault(cause, severity, summary, evidence or winner.path, fix, confirm)


def _line_that_sets(case: Case, text: str, without: str = "\n") -> str:
    lines = reversed(case.facts.reach.start_up)
    return next((line for line in lines if text in line and without not in line.replace("${", "$")), "")


def _disagreements(case: Case) -> Iterator[Fault]:
    """Yields conflicts between the shells' toolkits. Without a plan, none of them is known to be the right one."""
    first = {title: view.winner("nvcc") for title, view in case.shells.items()}
    fix = "Put one toolkit's bin first in PATH, at the top of ~/.bashrc, and point CUDA_HOME at it."
    if len({nvcc.version for nvcc in first.values() if nvcc}) > 1:
        evidence = "; ".join(f"{title}: {nvcc.path} ({nvcc.version})" for title, nvcc in first.items() if nvcc)
        summary = "Which nvcc runs depends on how you log in."
        yield Fault("cuda-toolkit-mismatch", "warning", summary, evidence, fix, "type -a nvcc")
    for title, view in case.shells.items():
        nvcc, home = view.winner("nvcc"), _nvcc_of_home(case, view)
        if nvcc and home and nvcc.version != home.version:
            summary = f"In {title}, nvcc is {nvcc.version}, but CUDA_HOME names {home.version}."
            yield Fault("cuda-toolkit-mismatch", "warning", summary, nvcc.path, fix, "type -a nvcc")
            return


def _nvcc_of_home(case: Case, view: View) -> Found | None:
    path = view.variables.get("CUDA_HOME", "").rstrip("/") + "/bin/nvcc"
    return next((one for one in (*view.found, *case.facts.reach.elsewhere) if one.path == path), None)


def _check_compatibility(case: Case, nvcc: Found) -> Answers:
    cuda = numeric_version(nvcc.version, 2)
    if not cuda:
        summary = "The nvcc that comes first does not run."
        yield Fault("cuda-toolkit-mismatch", "warning", summary, nvcc.path, "Remove it.", f"{nvcc.path} --version")
    elif not known_versions("cuda", cuda):
        yield NotChecked(f"CUDA {cuda} is not in the catalog")
    elif case.uses_gpus:
        for on in compatibility.platforms(case):
            broken = list(rules.driver_cuda_rule(on, case.driver_version, cuda))
            broken += rules.toolkit_rules(on, cuda, "compiled here", installed=False)
            # Frameworks bundle their own CUDA, so this affects only code that is compiled on the machine.
            yield from compatibility.faults(case, on, broken, nvcc.path, "warning", f"--cuda {cuda}")
