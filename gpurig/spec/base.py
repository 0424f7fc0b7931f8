"""The base class of all sections, which accepts keys in any spelling, and short forms."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from gpurig.spec.values import Invalid, Version, strip_curly_quotes

# These limits keep every pattern and rule fast, and let a message quote the value.
_MAX_CHARACTERS, _MAX_ITEMS = 4000, 2000
_LONG_TEXTS = ("run", "configure", "command", "answers", "packages", "sshKeys", "hostKey", "caCertificates")


def _check_size(key: str, value: Any) -> None:
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > _MAX_ITEMS:
        raise Invalid(f"{key} has over {_MAX_ITEMS} items.", "Keep those that you need.", "too-large")
    if key not in _LONG_TEXTS and any(isinstance(item, str) and len(item) > _MAX_CHARACTERS for item in items):
        raise Invalid(f"{key} is over {_MAX_CHARACTERS} characters long.", "Check what was pasted there.", "too-large")


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, alias_generator=to_camel, populate_by_name=True, defer_build=True
    )
    # The key that a bare value stands for: `driver: "580"` is `driver: {version: "580"}`.
    shorthand: ClassVar[str | None] = None
    # The value of a key that is written without a value. By default, such a key is treated as omitted.
    bare_key: ClassVar[Any] = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            if not (cls.shorthand and isinstance(value, str | int | float)):
                return value
            _check_size(cls.shorthand, value)
            return cls._expand_short_forms({cls.shorthand: value})
        section = {}
        for typed, item in value.items():
            key = cls._key_for(str(typed))
            if key in section:
                raise Invalid(f"{key} is given twice, the second time as {typed}.", "Keep one of them.")
            _check_size(key, item)
            # Pulumi passes a key without a value as either None or "".
            if item not in (None, ""):
                section[key] = strip_curly_quotes(item)
            elif cls.bare_key:
                section[key] = cls.bare_key
        return cls._expand_short_forms(section)

    @classmethod
    def _expand_short_forms(cls, section: dict[str, Any]) -> dict[str, Any]:
        return section

    @classmethod
    def _key_for(cls, typed: str) -> str:
        plain = re.sub(r"[\s_-]", "", typed.lower())
        return next((to_camel(name) for name in cls.model_fields if name.replace("_", "") == plain), typed)


class Versioned(Section):
    shorthand = "version"
    version: Version = Field("latest", description="A version in quotes, or latest")


def _by_name(value: Any) -> Any:
    """Returns the sections by lower-case name. A list of names, or a name without a value, gives empty sections."""
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value)
    if not isinstance(value, Mapping):
        raise Invalid("This is not a set of named sections.", "Write NAME: and put its keys below it.")
    if len(by_name := {str(name).lower(): section for name, section in value.items()}) < len(value):
        raise Invalid("Two names differ only in their case.", "Keep one of them.")
    for name in by_name:
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", str(name)):
            raise Invalid(f"{name!r} cannot be a name.", "Use up to 40 lower-case letters, digits and -.")
    # The text "true" is not in this list, because it can be a step's command.
    return {name: {} if section in (None, "", True, "yes", "on") else section for name, section in by_name.items()}


def _switch(value: Any) -> Any:
    word = str(value).strip().lower()
    return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value


def is_off(value: Any) -> bool:
    """Returns whether the value means off, which includes zero of any unit."""
    return bool(re.fullmatch(r"false|no|off|never|none|0 *[a-z]*", str(value).strip().lower()))


def _or_off(value: Any) -> Any:
    return None if is_off(value) else value


# For dict[str, SECTION], whose keys become the names of steps and folders.
ByName = BeforeValidator(_by_name)
# For SECTION | None, so that true and false may stand for it.
Switch = BeforeValidator(_switch)
# For VALUE | None, so that `--set KEY=off` can remove the value.
OrOff = BeforeValidator(_or_off, json_schema_input_type=str | int | bool | None)
