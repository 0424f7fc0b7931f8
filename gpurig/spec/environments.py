"""The sections for frameworks and other Python environments."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from gpurig.catalog.names import framework_name
from gpurig.spec.base import Section, Switch, Versioned
from gpurig.spec.builds import Build
from gpurig.spec.files import File, TextFile
from gpurig.spec.values import Invalid, Requirement, Version, checked_requirement, split_requirements

_MAX_REQUIREMENTS = 2000


def _requirements(value: Any) -> Any:
    return _check_count(split_requirements(value)) if isinstance(value, str) else value


def _check_count(lines: list[str]) -> list[str]:
    if len(lines) > _MAX_REQUIREMENTS:
        message = f"There are over {_MAX_REQUIREMENTS} requirements."
        raise Invalid(message, "Check that this is the right list.", "too-large")
    return lines


def _lines_of(file: TextFile) -> list[str]:
    joined = re.sub(r"\\\n", " ", file.unix_text)
    # Hashes are dropped, since they are computed again for the whole environment.
    lines = (re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip() for line in joined.splitlines())
    return [checked_requirement(line) for line in _check_count([*filter(None, lines)])]


class Environment(Section):
    python: Version | None = None
    packages: Annotated[tuple[Requirement, ...], BeforeValidator(_requirements)] = ()
    requirements: File | None = Field(None, description="A requirements file, next to the stack file or in the project")

    @field_validator("requirements")
    @classmethod
    def _holds_requirements(cls, file: TextFile) -> TextFile:
        _lines_of(file)
        return file

    @property
    def wanted(self) -> tuple[str, ...]:
        return (*self.packages, *(_lines_of(self.requirements) if self.requirements else ()))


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
