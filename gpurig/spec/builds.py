"""The sections for builds from source and for the user's own steps."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from gpurig.spec.base import Section
from gpurig.spec.files import File, TextFile
from gpurig.spec.values import TEXT, Invalid, Minutes, OneOrMany, Requirement, Word, split_requirements, url_login_error
from gpurig.spec.variables import Text, Variables, as_text


def _repository(value: Any) -> str:
    text = as_text(value).strip()
    if re.match(r"https?://[^/]*@|https?://.*\?", text):
        raise url_login_error()
    if not re.fullmatch(r"https://[!-~]+|~?/[^\n\r]+", text):
        fix = "Write an https:// address. Clone a private repository on the machine, and write its path there."
        raise Invalid("This is neither an https:// address nor a full path on the machine.", fix)
    return text.rstrip("/")


def is_commit(revision: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision))


def _revision(value: Any) -> str:
    text = as_text(value).strip()
    fix = "Write the 40 digits that `git rev-parse` prints, or a tag."
    if is_commit(text.lower()):
        return text.lower()
    if re.fullmatch(r"(?=.*[a-f])[0-9a-f]{7,}", text.lower()):
        raise Invalid(f"{text} is not a whole commit id.", fix)
    if text in ("HEAD", "main", "master", "latest"):
        raise Invalid(f"{text} moves, so two machines would get different code.", fix)
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_./+@-]{0,199}", text):
        raise Invalid(f"{text!r} is not a revision.", fix)
    return text


def _tool(value: Any) -> str:
    pattern = r"([a-z0-9_][a-z0-9_.-]*?)(?:( +|\s*[=<>!~]+\s*)([0-9][0-9a-z.*,<>=!_]*))?"
    if not (found := re.fullmatch(pattern, str(value).strip())):
        raise Invalid(f"{value!r} is not a package of conda-forge.", "Write one such as bazel=7.4.1.")
    return found[1] + ((found[2].strip() or "=") + found[3] if found[3] else "")


def _items(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{name}={as_text(version)}" for name, version in sorted(value.items())]
    return split_requirements(value) if isinstance(value, str) else value


def _answers(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]


def _answer(value: Any) -> str:
    # YAML reads y, n, yes and no as booleans.
    return ("y" if value else "n") if isinstance(value, bool) else as_text(value)


_Repository = Annotated[str, PlainValidator(_repository), TEXT]
Tools = Annotated[tuple[Annotated[str, PlainValidator(_tool), TEXT], ...], BeforeValidator(_items)]
_Packages = Annotated[tuple[Requirement, ...], BeforeValidator(_items)]
_Answers = Annotated[tuple[Annotated[str, PlainValidator(_answer), TEXT], ...], BeforeValidator(_answers)]


class Build(Section):
    repository: _Repository | None = Field(None, description="An https:// address, or a path on the machine")
    revision: Annotated[str, PlainValidator(_revision), TEXT] | None = Field(None, description="A commit id, or a tag")
    patches: Annotated[tuple[File, ...], OneOrMany] = Field((), description="Patch files for git apply, in order")
    tools: Tools = Field((), description="Build tools from conda-forge, such as bazel=7.4.1")
    packages: _Packages = Field((), description="Packages from PyPI that only the build needs")
    env: Variables = Field({}, description="Environment variables for configure and command")
    configure: Text | None = Field(None, description="The configure command; by default ./configure if answers is set")
    answers: _Answers = Field((), description="Lines for configure's standard input")
    command: Text | None = Field(None, description="A command that puts wheels in $WHEELS or dist/; default: pip wheel")
    into: Word | None = Field(None, description="The Python environment to install the wheel into")
    module: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_.]*$", description="The module to import as a test")
    minutes: Minutes | None = None

    @field_validator("patches")
    @classmethod
    def _are_patches(cls, patches: tuple[TextFile, ...]) -> tuple[TextFile, ...]:
        for patch in patches:
            if not re.search(r"^(diff --git |\+\+\+ )", patch.text, re.MULTILINE):
                raise Invalid(f"{patch.name} is not a patch.", "Save what `git diff` prints.")
        return patches


class UserStep(Section):
    shorthand = "run"
    run: Text | None = Field(None, description="Commands for bash")
    script: File | None = Field(None, description="A script file, next to the stack file or in the project")
    after: Annotated[tuple[Word, ...], OneOrMany] = Field((), description="Steps whose changes rerun this step")
    root: bool = False
    minutes: Minutes = 30
    env: Variables = Field({}, description="Environment variables; a value may be a secret")

    @model_validator(mode="after")
    def _has_run_or_script(self) -> Self:
        if (self.run is None) == (self.script is None):
            raise Invalid("A step needs exactly one of run and script.", "Write `run: COMMANDS`, or `script: FILE`.")
        return self

    @property
    def text(self) -> str:
        return (self.script.text if self.script else str(self.run)).replace("\r\n", "\n")
