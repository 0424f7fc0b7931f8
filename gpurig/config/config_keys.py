"""Which keys of a stack file are ours, how each is spelt, and which of them Pulumi would drop or misread."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic.alias_generators import to_camel

from gpurig.base.problems import Problem
from gpurig.config.bounded_yaml import Misread
from gpurig.spec import Spec
from gpurig.spec.base import Section
from gpurig.spec.values import shortened

PREFIX = "gpurig:"
# The fields of Pulumi's ProjectStack. It passes over any other key at the top of the file.
_PULUMIS_OWN = ("config", "environment", "secretsprovider", "encryptedkey", "encryptionsalt")
# The providers' keys that a plan goes by. Pulumi knows them in this case only.
_OF_PROVIDERS = ("gcp:project", "gcp:region", "gcp:zone", "aws:region", "aws:profile")


class UnknownKey(Problem):
    """The error about a key that its section does not have."""


def config_key(typed: str, project: str) -> str:
    """Ours get one spelling. Pulumi puts a key that has no namespace into the project's, so that is ours as well."""
    namespace, name = _parts(typed)
    return PREFIX + _below(Spec, name)[0] if namespace.lower() in ("", "gpurig", project.lower()) else typed


def settled(config: Mapping[str, Any], project: str) -> tuple[dict[str, Any], list[Problem]]:
    """The config with each of our keys as the docs spell it, and what is wrong with its keys."""
    result: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    problems: list[Problem] = []
    for typed, value in config.items():
        key = config_key(typed, project)
        if key in result:
            message = f"This is given twice, as {shortened(spellings[key])} and as {shortened(typed)}."
            problems.append(_error(key.removeprefix(PREFIX), message, "Merge the two."))
        is_ours, name = key.startswith(PREFIX), key.removeprefix(PREFIX)
        problems += () if is_ours else _disguised(key, value)
        spellings[key] = typed
        result[key] = _respelt(value, _below(Spec, name)[1] if is_ours else None, name, problems)
    return result, problems


def settled_path(keys: list[str], project: str) -> list[str]:
    """The same for the keys of `--set a.b.c`."""
    path = [config_key(keys[0], project)]
    kind = _below(Spec, path[0].removeprefix(PREFIX))[1] if path[0].startswith(PREFIX) else None
    for typed in keys[1:]:
        key, kind = _below(kind, typed)
        path.append(key)
    return path


def keys_at(location: tuple[int | str, ...]) -> list[str]:
    """Returns the keys that a user may write in the section at this place."""
    kind: Any = Spec
    for key in location:
        kind = _below(kind, key)[1] if isinstance(key, str) else kind
    return [key for key in _fields(_inner(kind)) if key != "rehearsal"]


def outside_config(document: Mapping[Any, Any]) -> Iterator[Problem]:
    ours = [*_fields(Spec), *(key for kind in _fields(Spec).values() for key in _fields(_inner(kind)))]
    for key in map(str, document):
        if key in _PULUMIS_OWN:
            continue
        if _is_like(key, ["config"]):
            yield _error(key, "Pulumi passes over this key.", "Move its keys under `config:`.")
        elif ":" in key or _is_like(key, ["gpurig", *ours]):
            yield _error(key, "This is outside `config:`, where Pulumi passes over it.", "Indent it under `config:`.")
        else:
            # It may be there to hold an anchor, or for a newer Pulumi.
            yield Problem("warning", shortened(key), "Neither Pulumi nor gpurig reads this key.", "")


def _disguised(key: str, value: Any) -> Iterator[Problem]:
    """No provider has a setting with the name of one of our sections."""
    namespace, name = _parts(key)
    if (section := _below(Spec, name)[0]) in _fields(Spec) or _is_like(namespace, ["gpurig"]):
        yield _error(key, "Nothing reads a key with this prefix.", f"Write {PREFIX}{shortened(section)}.")
    elif key != key.lower() and key.lower() in _OF_PROVIDERS:
        yield _error(key, "A provider's key is read in one letter case only.", f"Write {key.lower()}.")
    for inner in map(str, value) if isinstance(value, Mapping) else ():
        if inner.startswith(PREFIX) and _below(Spec, _parts(inner)[1])[0] in _fields(Spec):
            yield _error(inner, f"This is indented under {shortened(key)}.", "Put it directly under `config:`.")


def _respelt(value: Any, kind: Any, path: str, problems: list[Problem]) -> Any:
    if isinstance(value, Misread):
        fix = "Write a plain number, or put it in quotes if it is text."
        problems.append(_error(path, f"Pulumi does not read {shortened(value)} as it is typed.", fix))
        return str(value)
    if isinstance(value, list):
        return [_respelt(item, kind, path, problems) for item in value]
    if not isinstance(value, Mapping):
        return value
    result = {}
    for typed, item in value.items():
        key, inner = _below(kind, str(typed))
        # Both spellings of one key stay, for the section to refuse.
        key = str(typed) if key != typed and (key in value or key in result) else key
        result[key] = _respelt(item, inner, f"{path}.{key}", problems)
    return result


def _below(kind: Any, typed: str) -> tuple[str, Any]:
    """How a value of this type spells the key, and the type of what the key holds. None is any type."""
    kind = _inner(kind)
    if get_origin(kind) is dict:
        return typed, get_args(kind)[1]
    if not (fields := _fields(kind)):
        return typed, None
    key = kind._key_for(typed)
    return key, fields.get(key)


def _inner(kind: Any) -> Any:
    """Within what makes it optional, a list, or annotated."""
    while get_origin(kind) not in (None, dict):
        kind = get_args(kind)[0]
    return kind


def _fields(kind: Any) -> dict[str, Any]:
    is_section = isinstance(kind, type) and issubclass(kind, Section)
    return {to_camel(name): field.annotation for name, field in kind.model_fields.items()} if is_section else {}


def _parts(key: str) -> tuple[str, str]:
    """Pulumi still takes its old form, NAMESPACE:config:NAME."""
    namespace, colon, name = key.partition(":")
    return (namespace, name.removeprefix("config:")) if colon else ("", key)


def _is_like(typed: str, names: list[str]) -> bool:
    """By its first word too, as in `gpurig.limits`, or in the name of another project of ours."""
    words = re.findall(r"[a-z0-9]+", typed[:100].lower())
    known = [name.lower() for name in names]
    return any(difflib.get_close_matches(word, known, cutoff=0.8) for word in ("".join(words), *words[:1]))


def _error(path: str, message: str, fix: str) -> Problem:
    return Problem("error", shortened(path), message, fix)
