"""Finds a stack file, reads it once, and applies `--set` overrides to the copy in memory."""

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
from gpurig.base.secret import without_tokens
from gpurig.clouds import cloud_named
from gpurig.config import bounded_yaml, config_keys
from gpurig.config.bounded_yaml import MAX_BYTES
from gpurig.config.parse import parse_spec
from gpurig.config.secret_keys import unencrypted_secrets
from gpurig.spec import Spec
from gpurig.spec.values import shortened, strip_curly_quotes


class NoProject(Refused):
    """Raised for a stack name outside any project. Nothing that is deployed under that name may be touched."""


@dataclass(frozen=True)
class StackFile:
    name: str
    # gpurig's keys are spelt as in the docs, however they were typed.
    document: dict[str, Any]
    folder: Path
    overridden: bool
    # Problems found while reading. Only `spec` raises the errors, so that `down` can still delete a billed VM.
    problems: tuple[Problem, ...] = ()
    # It is gpurig's own, named outside any project.
    is_shipped: bool = False
    # The folder of the user's own Pulumi program, if these are the sections that one of its machines has recorded.
    program: Path | None = None

    @property
    def project(self) -> Path:
        return self.program or project_for(self.folder)

    @property
    def origin(self) -> Path:
        return paths.origin_of(self.folder, self.project)

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.document["config"])

    @cached_property
    def spec(self) -> Spec:
        """Returns the Spec, or raises Refused with every mistake in the file."""
        return parse_spec(self.config, self.folder, self.project, self.problems)

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "warning"]

    def text(self, key: str) -> str | None:
        value = self.config.get(key)
        return value if isinstance(value, str) else None

    def default_zone(self, cloud: str) -> str | None:
        """Returns the zone or region that the provider's own keys and environment variables set."""
        return cloud_named(cloud).default_zone(self.config)

    def machine_value(self, key: str) -> Any:
        """Returns a machine key's value, or None. An invalid file gives the value as typed, so that `down` works."""
        machine = self.config.get("gpurig:machine")
        if (typed := machine.get(key) if isinstance(machine, dict) else None) in (None, ""):
            return typed
        try:
            value = getattr(self.spec.machine, to_snake(key))
        except Refused:
            return strip_curly_quotes(typed)
        return list(value) if type(value) is tuple else value


def load(stack: str, overrides: Sequence[str] = (), shipped_too: bool = False) -> StackFile:
    """Reads a stack, given its name under stacks/ or the path of its file.

    With `shipped_too`, a name outside any project refers to gpurig's own stack, and the file's warnings say so.
    """
    is_shipped = shipped_too and _lacks_project(stack)
    path = find(stack, is_shipped)
    folder = path.resolve().parent
    project = project_name(project_for(folder))
    document, problems = read(path, project)
    for override in overrides:
        _apply(document["config"], override, project, problems)
    if "environment" in document:
        message = "gpurig does not open a Pulumi environment, so it plans and checks without any config from there."
        fix = "Keep the gpurig: sections, the project and the region in this file."
        problems.append(Problem("warning", "limitation", "environment", message, fix))
    if is_shipped:
        message = f"This folder is in no gpurig project, so gpurig's own {path} is used."
        fix = "For a stack of another project, give its file's path."
        problems.append(Problem("warning", "limitation", stack, message, fix))
    return StackFile(StackName(name_of(stack), project), document, folder, bool(overrides), tuple(problems), is_shipped)


def project_for(folder: Path) -> Path:
    """Returns the project whose state a stack file in `folder` uses.

    That is the file's own project if its name is unique or no other project is in use, and otherwise the current one.
    """
    own = folder.parent
    if is_unique_project(project_name(own)) or (paths.is_project(own) and not paths.enclosing_project()):
        return own
    return paths.project_dir()


def project_name(project: Path) -> str:
    """Returns the name in the folder's Pulumi.yaml, or an empty string if there is none."""
    try:
        return str(bounded_yaml.project_settings(project / "Pulumi.yaml")["name"])
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return ""


def name_of(stack: str) -> str:
    name = re.sub(r"^Pulumi\.|\.ya?ml$", "", Path(stack).name)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        fix = "Use letters, digits, '-', '_' and '.' only."
        raise refuse("usage", stack, f"{name!r} cannot be a stack's name.", fix)
    return name


def _lacks_project(stack: str) -> bool:
    is_path = Path(stack).name != stack or stack.endswith((".yaml", ".yml")) or Path(stack).is_file()
    return not is_path and not paths.enclosing_project()


def require_project(stack: str) -> None:
    """Refuses a stack name outside any project, since another project's stack may share a shipped stack's name."""
    if _lacks_project(stack):
        fix = "Run this in the folder with Pulumi.yaml and stacks/, or give the stack file's path."
        fix += " `gpurig init DIR` makes a project."
        raise NoProject([Problem("error", "not-found", shortened(stack), "This folder is in no gpurig project.", fix)])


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
    raise refuse("not-found", stack, "No such stack.", fix)


def names_starting(incomplete: str) -> list[str]:
    """Returns the names of the stack files that start with this text."""
    return sorted(name for name in _names_in(paths.project_dir() / "stacks") if name.startswith(incomplete))


def _names_in(folder: Path) -> list[str]:
    return [path.stem.removeprefix("Pulumi.") for path in folder.glob("Pulumi.*.yaml")]


def read(path: Path, project: str, needs_config: bool = True) -> tuple[dict[str, Any], list[Problem]]:
    """Returns the file's content and the problems with its keys. `project` is the Pulumi project's name."""
    document = _yaml_in(path) or {}
    config = document.get("config") if isinstance(document, dict) else None
    problems = list(config_keys.top_level_problems(document)) if isinstance(document, dict) else []
    # Pulumi also takes config from an environment, and from Pulumi.yaml.
    if config is None and isinstance(document, dict) and ("environment" in document or not needs_config):
        config = {}
    if not isinstance(config, dict) or not all(isinstance(key, str) for key in config):
        indent = "Put `config:` on the first line, and indent the sections under it."
        fix = indent if problems else "Start from a file in stacks/."
        raise refuse("bad-file", str(path), "The file has no `config:` section.", fix)
    config, key_problems = config_keys.normalize_config(config, project)
    return {**document, "config": config}, [*problems, *key_problems, *unencrypted_secrets(config)]


def _yaml_in(path: Path) -> Any:
    where = str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise refuse("too-large", where, "The file is over 1 MB.", "Check that it is a stack file.")
        return bounded_yaml.load(data)
    except bounded_yaml.TooLarge as error:
        raise refuse("too-large", where, f"The file {error.args[0]}.", error.args[1]) from None
    except OSError as error:
        raise refuse("bad-file", where, f"Cannot read the file: {error.strerror}.", "Check its permissions.") from None
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, bounded_yaml.SecondDocument):
            message = "A second document starts here, and Pulumi reads only the first."
            fix = "Remove the `---` above it, and keep one `config:`."
            raise refuse("bad-file", where + line, message, fix) from None
        fix = "Fix that line; indent with spaces."
        if "\N{NO-BREAK SPACE}".encode() in data:
            fix = "The file has no-break spaces, as pasted from a web page: retype them."
        # A password may start with * or !, which YAML takes for an alias or a tag.
        problem, is_marked = re.subn(r"""\b(alias|tag|handle) ['"].*""", r"\1", str(error.problem))
        fix = "If the value is text, put it in quotes." if is_marked else fix
        raise refuse("bad-file", where + line, f"Not valid YAML: {shortened(problem)}.", fix) from None
    except yaml.YAMLError:
        raise refuse("bad-file", where, "The file cannot be read as YAML text.", "Save it as UTF-8.") from None


def _apply(config: dict[str, Any], override: str, project: str, problems: list[Problem]) -> None:
    path, equals, text = override.partition("=")
    keys = path.strip().split(".")
    if not equals or not all(keys) or len(keys) > bounded_yaml.MAX_DEPTH:
        message = f"{shortened(without_tokens(repr(override)))} is not KEY=VALUE."
        raise refuse("usage", "--set", message, "Write, for example, --set machine.gpu=T4:2.")
    keys = config_keys.normalize_key_path(keys, project)
    section = config
    for depth, key in enumerate(keys[:-1], 1):
        current = section.get(key)
        # Copy the section, since an alias may share it with another key.
        section[key] = (
            dict(current)
            if isinstance(current, dict)
            else {}
            if current is None
            else config_keys.expanded(keys[:depth], current)
        )
        section = section[key]
    try:
        # Every scalar stays text, so that 9.10 is not shortened to 9.1.
        section[keys[-1]] = bounded_yaml.load(text, typed=False) if text.startswith(("[", "{")) else text
    except bounded_yaml.TooLarge as error:
        raise refuse("too-large", path, f"The value {error.args[0]}.", error.args[1]) from None
    except yaml.YAMLError:
        message = "The value starts with a bracket, but is not a list or a section."
        raise refuse("usage", path, message, "Write [a, b] or {key: value}.") from None
    changed, found = config_keys.normalize_config({keys[0]: config[keys[0]]}, project)
    config |= changed
    problems += [problem for problem in found if problem not in problems]
