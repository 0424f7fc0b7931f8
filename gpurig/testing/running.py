"""Runs a stack file or a program on mocks."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pulumi

from gpurig.base import paths
from gpurig.base.names import StackName, resource_name
from gpurig.base.problems import JSON_VARIABLE, Refused, problems_in, raise_on_errors, refuse
from gpurig.clouds import cloud_named
from gpurig.config import config_keys, stackfile
from gpurig.plan import Plan
from gpurig.plan.lock import lock_path, read_lock
from gpurig.testing import hosts
from gpurig.testing.account import Account, Holdings, can_hold
from gpurig.testing.config import config_of, defaults_in, document_in, namespaced, with_secret
from gpurig.testing.isolation import in_own_thread, isolated, own_modules
from gpurig.testing.mocks import Mocks
from gpurig.testing.pulumi_internals import Program, record
from gpurig.testing.results import Run

# What `gpurig init` writes as __main__.py. gpurig's installed stacks have none beside them.
_STANDARD_PROGRAM = Path(__file__).parents[1] / "project" / "templates" / "main.py.txt"


class Refusal(Refused):
    """gpurig refused the stack or a machine. `problems` has the details, and `codes` each one's code and path."""

    @property
    def codes(self) -> list[tuple[str, str]]:
        return [(problem.code, problem.path) for problem in self.problems]

    def __str__(self) -> str:
        return "\n".join(f"[{problem.code}] {problem}" for problem in self.problems)


def stack_files(folder: str | Path = ".") -> list[Path]:
    """Returns the stack files of the project that the folder lies in."""
    with _AsRefusal(), chdir(folder):
        if not (project := paths.enclosing_project()):
            raise refuse("not-found", str(Path.cwd()), "This folder is in no gpurig project.", "Run `gpurig init`.")
        return sorted((project / "stacks").glob("Pulumi.*.yaml"))


def run_stack(
    stack: str | Path,
    *overrides: str,
    account: Account | None = None,
    preview: bool = False,
    secrets: Mapping[str, str] | None = None,
    lock: bool = True,
    mocks: pulumi.runtime.Mocks | None = None,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Runs the project's program for a stack, given its name or its file. Raises Refusal where `up` would refuse.

    `overrides` are written as after `--set`, and set aside a lock that they contradict. `secrets` has values by their
    path, such as `secrets.HF_TOKEN`; any other encrypted value is made up. `env` adds environment variables.
    """
    __tracebackhide__ = True
    account, secrets = account or Account(), dict(secrets or {})
    with _AsRefusal():
        file = stackfile.load(str(stack), overrides)
        raise_on_errors(list(file.problems))
        project, locked = stackfile.project_name(file.project) or "gpurig", lock_path(file.folder, file.name)
        held = read_lock(locked) if lock else None
        if held and overrides and held.changed_keys(file.spec):
            held = None
        is_host = cloud_named(str(file.machine_value("cloud"))).uses_existing_machines
        host = hosts.fitted_to(file.name, file.spec, held) if is_host else {}
        values = namespaced(defaults_in(document_in(file.project / "Pulumi.yaml")), project) | file.config
    for key in secrets:
        values = with_secret(values, ".".join(config_keys.normalize_key_path(key.split("."), project)))
    variables = {"GPURIG_LOCK": str(locked) if held else ""}
    if (path := stackfile.find(str(stack)).resolve()) != file.project / "stacks" / f"Pulumi.{file.name}.yaml":
        variables |= {"GPURIG_STACK_FOLDER": str(file.folder), "GPURIG_STACK_FILE": str(path)}
    main = file.project / "__main__.py"
    main = main if paths.is_project(file.project) and main.is_file() else _STANDARD_PROGRAM
    config, environment = config_of(values, secrets, project), {**(env or {}), **variables}
    run = _run(Program(main, file.project, project, str(file.name), config, preview, environment), mocks, account, host)
    run.hourly_limit = file.spec.limits.hourly_cost
    return run


def run_program(
    program: Callable[[], Any] | str | Path,
    config: Mapping[str, Any] | None = None,
    *,
    account: Account | Mapping[str, Account] | None = None,
    preview: bool = False,
    secrets: Mapping[str, str] | None = None,
    project: str | None = None,
    stack: str = "dev",
    mocks: pulumi.runtime.Mocks | None = None,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Runs a function, a program's file, or a folder with Pulumi.yaml. Raises Refusal where a machine is refused.

    A file or folder brings its project's name and the config of Pulumi.yaml and of the stack's file. `config` and
    `secrets` add to that. `account` is one for every machine, or one for each by its name. With a disk or a VM in it,
    the program runs twice.
    """
    __tracebackhide__ = True
    main = program if callable(program) else Path(program).resolve()
    folder, settings, values = Path.cwd(), dict[str, Any](), dict[str, Any]()
    with _AsRefusal():
        if isinstance(main, Path):
            folder = main if main.is_dir() else main.parent
            settings = document_in(folder / "Pulumi.yaml")
            main = main / settings.get("main", "") if main.is_dir() else main
            main = main / "__main__.py" if main.is_dir() else main
            if not main.is_file():
                raise refuse("not-found", str(main), "There is no such program.", "Give its folder or its file.")
            written = document_in(folder / settings.get("stackConfigDir", "") / f"Pulumi.{stack}.yaml")
            values = written.get("config") or {}
    project = project or str(settings.get("name", "project"))
    values = (
        namespaced(defaults_in(settings), project) | namespaced(values, project) | namespaced(config or {}, project)
    )
    for key in namespaced(secrets or {}, project):
        values = with_secret(values, key)
    texts = config_of(values, secrets or {}, project)
    return _run(Program(main, folder, project, stack, texts, preview, env or {}), mocks, account or Account(), {})


def _run(
    program: Program,
    mocks: pulumi.runtime.Mocks | None,
    account: Account | Mapping[str, Account],
    fitting_host: Mapping[str, Any],
) -> Run:
    __tracebackhide__ = True

    shared, named = (account, {}) if isinstance(account, Account) else (Account(), dict(account))
    found = {resource_name(_planned_as(program, name)): one.host for name, one in named.items()}
    holdings = Holdings(mocks or Mocks(), {"": {**fitting_host, **shared.host}, **found})
    with isolated(program.folder, {**program.environment, JSON_VARIABLE: "1"}):
        if any(one.holds_anything for one in (shared, *named.values())):
            first = _once(replace(program, preview=False), holdings)
            # One account for all passes over a machine that can hold nothing, unless that leaves none.
            able = [name for name, plan in first.plans.items() if can_hold(plan)] or list(first.plans)
            for name, plan in first.plans.items():
                if (held := named.get(name, shared if name in able else Account())).holds_anything:
                    with _AsRefusal():
                        holdings.add(_planned_as(program, name, plan), plan, first, held)
        run = _once(program, holdings)
    if strangers := sorted(named.keys() - run.plans.keys()):
        raise ValueError(f"The account is for {strangers[0]}, but the program's machines are {list(run.plans)}.")
    return run


def _planned_as(program: Program, machine: str, plan: Plan | None = None) -> str:
    """Returns the name from which the machine's resources are named: the stack's own, or that of a component."""
    own = StackName(program.stack, program.project)
    return own if plan and plan.name == resource_name(own) else f"{program.project}/{program.stack}/{machine}"


def _once(program: Program, mocks: pulumi.runtime.Mocks) -> Run:
    __tracebackhide__ = True
    try:
        with own_modules(program.main.parent) if isinstance(program.main, Path) else nullcontext():
            recording = in_own_thread(partial(record, program, mocks))
    except pulumi.RunError as error:
        # A program raises RunError in place of Refused, so that Pulumi prints no traceback.
        cause = error.__context__
        if problems := cause.problems if isinstance(cause, Refused) else problems_in(str(error)):
            raise Refusal(problems) from None
        raise
    if recording.errors:
        raise pulumi.RunError("\n".join(recording.errors))
    return Run(program.stack, recording, program.config.hidden)


class _AsRefusal(AbstractContextManager[None]):
    """Turns Refused into Refusal. It is a class, since pytest would show the frames of `contextmanager`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        __tracebackhide__ = True
        if isinstance(error, Refused):
            raise Refusal(error.problems) from None
