"""Find a stack file, read it once, and apply `--set` overrides to the copy in memory."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic.alias_generators import to_snake

from gpurig.base import paths
from gpurig.base.names import StackName, is_unique_project
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.clouds import cloud_named
from gpurig.config import bounded_yaml, config_keys
from gpurig.config.bounded_yaml import MAX_BYTES
from gpurig.config.parse import parse_spec
from gpurig.spec import Spec
from gpurig.spec.values import shortened, unquoted

_ENVIRONMENT = Problem(
    "warning",
    "environment",
    "gpurig does not open a Pulumi environment, so it plans and checks without any config from there.",
    "Keep the gpurig: sections, the project and the region in this file.",
)


class NoProject(Refused):
    """A stack's name means nothing outside a project, so nothing that is deployed under it may be touched."""


@dataclass(frozen=True)
class StackFile:
    name: str
    # Our keys are spelt as in the docs, whatever was typed.
    document: dict[str, Any]
    folder: Path
    overridden: bool
    # What reading found. It is `spec` that refuses the errors, since none may keep `down` from a billed VM.
    problems: tuple[Problem, ...] = ()

    @property
    def project(self) -> Path:
        return project_for(self.folder)

    @property
    def origin(self) -> Path:
        return paths.origin_of(self.folder, self.project)

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.document["config"])

    @cached_property
    def spec(self) -> Spec:
        """Raises Refused, with every mistake in the file."""
        return parse_spec(self.config, self.folder, self.project, self.problems)

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "warning"]

    def text(self, key: str) -> str | None:
        value = self.config.get(key)
        return value if isinstance(value, str) else None

    def default_zone(self, cloud: str) -> str | None:
        """From the provider's own keys and variables. It may be a region."""
        return cloud_named(cloud).default_zone(self.config)

    def machine_value(self, key: str) -> Any:
        """None where it is not given. As typed if the file is wrong, which must not keep `down` from a billed VM."""
        machine = self.config.get("gpurig:machine")
        if (typed := machine.get(key) if isinstance(machine, dict) else None) in (None, ""):
            return typed
        try:
            value = getattr(self.spec.machine, to_snake(key))
        except Refused:
            return unquoted(typed)
        return list(value) if type(value) is tuple else value


def load(stack: str, overrides: Sequence[str] = (), shipped_too: bool = False) -> StackFile:
    """`stack` is a name under stacks/ or the path of a stack file.

    With `shipped_too`, a name outside any project means gpurig's own stack, and the file's warnings say so.
    """
    is_shipped = shipped_too and _lacks_project(stack)
    path = find(stack, is_shipped)
    folder = path.resolve().parent
    project = project_name(project_for(folder))
    document, problems = read(path, project)
    for override in overrides:
        _apply(document["config"], override, project, problems)
    if "environment" in document:
        problems.append(_ENVIRONMENT)
    if is_shipped:
        message = f"This folder is in no gpurig project, so gpurig's own {path} is used."
        problems.append(Problem("warning", stack, message, "For a stack of another project, give its file's path."))
    return StackFile(StackName(name_of(stack), project), document, folder, bool(overrides), tuple(problems))


def project_for(folder: Path) -> Path:
    """The project whose state a stack file in `folder` uses.

    That is its own if that has a unique name or no other is in use, and else the one in use.
    """
    own = folder.parent
    if is_unique_project(project_name(own)) or (paths.is_project(own) and not paths.enclosing_project()):
        return own
    return paths.project_dir()


def project_name(project: Path) -> str:
    """Empty where the folder has no Pulumi.yaml that tells it."""
    try:
        return str(yaml.safe_load((project / "Pulumi.yaml").read_bytes())["name"])
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return ""


def name_of(stack: str) -> str:
    name = re.sub(r"^Pulumi\.|\.ya?ml$", "", Path(stack).name)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise refuse(stack, f"{name!r} cannot be a stack's name.", "Use letters, digits, '-', '_' and '.' only.")
    return name


def _lacks_project(stack: str) -> bool:
    is_path = Path(stack).name != stack or stack.endswith((".yaml", ".yml")) or Path(stack).is_file()
    return not is_path and not paths.enclosing_project()


def require_project(stack: str) -> None:
    """Another project may well have a stack with the name of a shipped one."""
    if _lacks_project(stack):
        fix = "Run this in the folder with Pulumi.yaml and stacks/, or give the stack file's path."
        message = "This folder is in no gpurig project."
        raise NoProject([Problem("error", shortened(stack), message, f"{fix} `gpurig init DIR` makes a project.")])


def find(stack: str, shipped_too: bool = False) -> Path:
    if not shipped_too:
        require_project(stack)
    folders = [paths.project_dir() / "stacks", *([paths.ROOT / "stacks"] if shipped_too else [])]
    for candidate in (*(folder / f"Pulumi.{stack}.yaml" for folder in folders), Path(stack)):
        if candidate.is_file():
            return candidate
    names = sorted({name for folder in folders for name in _names_in(folder)})
    close = difflib.get_close_matches(stack, names, n=1)
    fix = f"Did you mean {close[0]}?" if close else f"Give a stack file's path, or one of: {', '.join(names)}."
    raise refuse(stack, "No such stack.", fix)


def names_starting(incomplete: str) -> list[str]:
    """For shell completion."""
    return sorted(name for name in _names_in(paths.project_dir() / "stacks") if name.startswith(incomplete))


def _names_in(folder: Path) -> list[str]:
    return [path.stem.removeprefix("Pulumi.") for path in folder.glob("Pulumi.*.yaml")]


def read(path: Path, project: str, needs_config: bool = True) -> tuple[dict[str, Any], list[Problem]]:
    """The file's content, and what is wrong with its keys. `project` is the Pulumi project's name."""
    document = _yaml_in(path) or {}
    config = document.get("config") if isinstance(document, dict) else None
    problems = list(config_keys.outside_config(document)) if isinstance(document, dict) else []
    # Pulumi also takes config from an environment, and from Pulumi.yaml.
    if config is None and isinstance(document, dict) and ("environment" in document or not needs_config):
        config = {}
    if not isinstance(config, dict) or not all(isinstance(key, str) for key in config):
        fix = (
            "Put `config:` on the first line, and indent the sections under it."
            if problems
            else "Start from a file in stacks/."
        )
        raise refuse(str(path), "The file has no `config:` section.", fix)
    config, within = config_keys.settled(config, project)
    return {**document, "config": config}, problems + within


def _yaml_in(path: Path) -> Any:
    where = str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise refuse(where, "The file is over 1 MB.", "Check that it is a stack file.")
        return bounded_yaml.load(data)
    except bounded_yaml.TooLarge as error:
        raise refuse(where, f"The file {error.args[0]}.", error.args[1]) from None
    except OSError as error:
        raise refuse(where, f"Cannot read the file: {error.strerror}.", "Check its permissions.") from None
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, bounded_yaml.SecondDocument):
            message = "A second document starts here, and Pulumi reads only the first."
            raise refuse(where + line, message, "Remove the `---` above it, and keep one `config:`.") from None
        fix = "Mend that line; indent with spaces."
        if "\N{NO-BREAK SPACE}".encode() in data:
            fix = "The file has no-break spaces, as pasted from a web page: retype them."
        raise refuse(where + line, f"Not valid YAML: {shortened(str(error.problem))}.", fix) from None
    except yaml.YAMLError:
        raise refuse(where, "The file cannot be read as YAML text.", "Save it as UTF-8.") from None


def _apply(config: dict[str, Any], override: str, project: str, problems: list[Problem]) -> None:
    path, equals, text = override.partition("=")
    keys = path.strip().split(".")
    if not equals or not all(keys) or len(keys) > bounded_yaml.MAX_DEPTH:
        message = f"{shortened(repr(override))} is not KEY=VALUE."
        raise refuse("--set", message, "Write, for example, --set machine.gpu=T4:2.")
    keys = config_keys.settled_path(keys, project)
    section = config
    for key in keys[:-1]:
        current = section.get(key)
        # A copy, since an alias may share the section with another key.
        section[key] = dict(current) if isinstance(current, dict) else {} if current is None else {"version": current}
        section = section[key]
    try:
        # Every scalar stays text, so that 9.10 is not shortened to 9.1.
        section[keys[-1]] = bounded_yaml.load(text, typed=False) if text.startswith(("[", "{")) else text
    except bounded_yaml.TooLarge as error:
        raise refuse(path, f"The value {error.args[0]}.", error.args[1]) from None
    except yaml.YAMLError:
        message = f"{shortened(repr(text))} is not a list or a section."
        raise refuse(path, message, "Write [a, b] or {key: value}.") from None
    changed, found = config_keys.settled({keys[0]: config[keys[0]]}, project)
    config |= changed
    problems += [problem for problem in found if problem not in problems]
