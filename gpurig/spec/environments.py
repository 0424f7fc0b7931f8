"""The sections for frameworks, other Python environments, and the user's project."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, ValidationInfo, model_validator

from gpurig.catalog.names import framework_name
from gpurig.spec.base import Section, Switch, Versioned
from gpurig.spec.builds import Build
from gpurig.spec.dependencies import Dependencies
from gpurig.spec.files import folders_of, locate
from gpurig.spec.values import (
    MAX_REQUIREMENTS,
    TEXT,
    Invalid,
    OneOrMany,
    Requirement,
    Version,
    Word,
    split_requirements,
)

# The readers are imported where they are used, since most plans need none.


def _requirements(value: Any) -> Any:
    lines = split_requirements(value) if isinstance(value, str) else value
    if isinstance(value, str) and len(lines) > MAX_REQUIREMENTS:
        message = f"There are over {MAX_REQUIREMENTS} requirements."
        raise Invalid(message, "Check that this is the right list.", "too-large")
    return lines


def _project_folder(info: ValidationInfo) -> Path:
    """Returns the Pulumi project's folder. A stack file from elsewhere means its own, not the one that runs it."""
    own, project = folders_of(info)[0].resolve(), folders_of(info)[-1].resolve()
    return own.parent if own.name == "stacks" else project if own.is_relative_to(project) else own


def _listed_in(value: Any, info: ValidationInfo) -> Dependencies:
    from gpurig.spec.dependencies.project import read_list

    return read_list(locate(value, folders_of(info)), _project_folder(info))


# Every plan asks for these several times.
@lru_cache(maxsize=256)
def _parsed(packages: tuple[str, ...]) -> Dependencies:
    from gpurig.spec.dependencies.reading import need_of

    return Dependencies(needs=tuple(map(need_of, packages)))


class Environment(Section):
    python: Version | None = None
    packages: Annotated[tuple[Requirement, ...], BeforeValidator(_requirements)] = ()
    requirements: Annotated[Dependencies, PlainValidator(_listed_in), TEXT] | None = Field(
        None, description="A requirements file or a pyproject.toml, next to the stack file or in the project"
    )

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.packages, *(need.text for need in (self.requirements.needs if self.requirements else ())))

    @property
    def dependencies(self) -> Dependencies:
        if not self.packages:
            return self.requirements or Dependencies()
        return _parsed(self.packages) + self.requirements if self.requirements else _parsed(self.packages)


def _project_path(value: Any, info: ValidationInfo) -> Path:
    return locate(value, [_project_folder(info), folders_of(info)[0]])


class Project(Section):
    shorthand = "path"
    path: Annotated[Path, PlainValidator(_project_path), TEXT] = Field(
        ".", validate_default=True, description="The project's folder, or one of its dependency files"
    )
    extras: Annotated[tuple[Word, ...], OneOrMany] = ()
    groups: Annotated[tuple[Word, ...], OneOrMany] | None = Field(
        None, description="By default, those that its tool installs"
    )
    python: Version | None = None
    _dependencies: Dependencies = PrivateAttr(default_factory=Dependencies)

    @model_validator(mode="after")
    def _read(self) -> Self:
        from gpurig.spec.dependencies.project import read_project

        self._dependencies = read_project(self.path, self.extras, self.groups)
        return self

    @property
    def dependencies(self) -> Dependencies:
        return self._dependencies


class Framework(Versioned, Environment):
    cuda: Version | None = Field(None, description="CUDA for this framework only; for PyTorch, the wheel variant")
    use_cudnn: bool = Field(True, description="Whether Theano uses cuDNN")
    build: Annotated[Build | None, Switch] = Field(None, description="Build TensorFlow or PyTorch from source")


class Frameworks(Section):
    bare_key = "latest"
    pytorch: Framework | None = None
    tensorflow: Framework | None = None
    jax: Framework | None = None
    exla: Framework | None = None
    theano: Framework | None = None

    @classmethod
    def _key_for(cls, typed: str) -> str:
        return key if (key := super()._key_for(framework_name(typed))) in cls.model_fields else typed


class Resolved(NamedTuple):
    """What the package indexes gave for an environment."""

    # By the catalog's name of a framework or library. An empty version says only that the environment holds it.
    versions: Mapping[str, str]
    python: str | None = None
    # The names of the packages that expect libraries from the system.
    others: tuple[str, ...] = ()


class PythonEnvironment(NamedTuple):
    """A framework's section, an entry under `environments`, or the project."""

    step: str
    path: str
    section: Environment | Project
    dependencies: Dependencies
    framework: str | None = None
    resolved: Resolved | None = None

    @property
    def name(self) -> str:
        return self.step.removeprefix("env-")

    @property
    def key(self) -> str:
        """Returns the key that names its packages."""
        if isinstance(self.section, Project):
            return self.path
        return f"{self.path}.{'requirements' if self.section.requirements else 'packages'}"
