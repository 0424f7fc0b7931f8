"""Building from source, and the user's own steps."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from gpurig.spec.base import Section
from gpurig.spec.files import File, TextFile
from gpurig.spec.values import (
    TEXT,
    Invalid,
    Minutes,
    OneOrMany,
    Requirement,
    Word,
    login_in_address,
    split_requirements,
)
from gpurig.spec.variables import Text, Variables, as_text


def _repository(value: Any) -> str:
    text = as_text(value).strip()
    if re.match(r"https?://[^/]*@|https?://.*\?", text):
        raise login_in_address()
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
    found = re.fullmatch(
        r"([a-z0-9_][a-z0-9_.-]*?)(?:( +|\s*[=<>!~]+\s*)([0-9][0-9a-z.*,<>=!_]*))?", str(value).strip()
    )
    if not found:
        raise Invalid(f"{value!r} is not a package of conda-forge.", "Write one such as bazel=7.4.1.")
    return found[1] + ((found[2].strip() or "=") + found[3] if found[3] else "")


def _items(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{name}={as_text(version)}" for name, version in sorted(value.items())]
    return split_requirements(value) if isinstance(value, str) else value


def _answers(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]


def _answer(value: Any) -> str:
    # YAML reads y, n, yes and no as truth values.
    return ("y" if value else "n") if isinstance(value, bool) else as_text(value)


class Build(Section):
    repository: Annotated[str, PlainValidator(_repository), TEXT] | None = Field(
        None, description="An https:// address, or a path on the machine"
    )
    revision: Annotated[str, PlainValidator(_revision), TEXT] | None = Field(None, description="A commit id, or a tag")
    patches: Annotated[tuple[File, ...], OneOrMany] = Field((), description="For git apply, in order")
    tools: Annotated[tuple[Annotated[str, PlainValidator(_tool), TEXT], ...], BeforeValidator(_items)] = Field(
        (), description="From conda-forge, such as bazel=7.4.1"
    )
    packages: Annotated[tuple[Requirement, ...], BeforeValidator(_items)] = Field(
        (), description="From PyPI, for the build alone"
    )
    env: Variables = Field({}, description="Variables for configure and the command")
    configure: Text | None = Field(None, description="By default ./configure, if there are answers")
    answers: Annotated[tuple[Annotated[str, PlainValidator(_answer), TEXT], ...], BeforeValidator(_answers)] = Field(
        (), description="Lines for configure's standard input"
    )
    command: Text | None = Field(None, description="Leaves wheels in $WHEELS or dist/; by default pip wheel")
    into: Word | None = Field(None, description="The environment that gets the wheel")
    module: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_.]*$", description="To import, as the check")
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
    script: File | None = Field(None, description="A file, beside the stack file or in the project")
    after: Annotated[tuple[Word, ...], OneOrMany] = Field((), description="It runs again whenever one of these changes")
    root: bool = False
    minutes: Minutes = 30
    env: Variables = Field({}, description="Variables; a value may be a secret")

    @model_validator(mode="after")
    def _has_one_text(self) -> Self:
        if (self.run is None) == (self.script is None):
            raise Invalid("A step has either run or script.", "Write `run: COMMANDS`, or `script: FILE`.")
        return self

    @property
    def text(self) -> str:
        return (self.script.text if self.script else str(self.run)).replace("\r\n", "\n")
