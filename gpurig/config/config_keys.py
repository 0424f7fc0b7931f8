"""Normalises the spelling of gpurig's keys in a stack file, and finds keys that Pulumi would drop or misread."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from pydantic.alias_generators import to_camel

from gpurig.base.problems import Code, Problem
from gpurig.base.secret import looks_secret
from gpurig.config.bounded_yaml import Misread
from gpurig.spec import Spec
from gpurig.spec.base import Section
from gpurig.spec.values import shortened

PREFIX = "gpurig:"
# The fields of Pulumi's ProjectStack. Pulumi ignores any other key at the top of the file.
_PULUMI_KEYS = ("config", "environment", "secretsprovider", "encryptedkey", "encryptionsalt")
# The providers' keys that a plan uses. Pulumi recognises them in lower case only.
_PROVIDER_KEYS = ("gcp:project", "gcp:region", "gcp:zone", "aws:region", "aws:profile")


def config_key(typed: str, project: str) -> str:
    """Returns a key's standard spelling. A key with no namespace is gpurig's, as Pulumi gives it the project's."""
    namespace, name = _split_key(typed)
    return PREFIX + _field_for(Spec, name)[0] if namespace.lower() in ("", "gpurig", project.lower()) else typed


def normalize_config(config: Mapping[str, Any], project: str) -> tuple[dict[str, Any], list[Problem]]:
    """Returns the config with gpurig's keys spelt as in the docs, and the problems with its keys."""
    result: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    problems: list[Problem] = []
    for typed, value in config.items():
        key = config_key(typed, project)
        if key in result:
            message = f"This is given twice, as {shortened(spellings[key])} and as {shortened(typed)}."
            problems.append(_error("invalid-value", key.removeprefix(PREFIX), message, "Merge the two."))
        is_ours, name = key.startswith(PREFIX), key.removeprefix(PREFIX)
        problems += () if is_ours else _misplaced_keys(key, value)
        spellings[key] = typed
        result[key] = _respelt(value, _field_for(Spec, name)[1] if is_ours else None, name, problems)
    return result, problems


def normalize_key_path(keys: list[str], project: str) -> list[str]:
    """Returns the keys of `--set a.b.c`, spelt as in the docs."""
    path = [config_key(keys[0], project)]
    kind = _field_for(Spec, path[0].removeprefix(PREFIX))[1] if path[0].startswith(PREFIX) else None
    for typed in keys[1:]:
        key, kind = _field_for(kind, typed)
        path.append(key)
    return path


def keys_at(location: tuple[int | str, ...]) -> list[str]:
    """Returns the keys that a user may write in the section at this place."""
    return [key for key in _fields(_section_at(location)) if key != "rehearsal"]


def expanded(keys: list[str], value: Any) -> dict[str, Any]:
    """Returns the section that a bare value under these keys stands for."""
    section = _section_at((keys[0].removeprefix(PREFIX), *keys[1:]))
    return {getattr(section, "shorthand", None) or "version": value}


def _section_at(location: tuple[int | str, ...]) -> Any:
    kind: Any = Spec
    for key in location:
        kind = _field_for(kind, key)[1] if isinstance(key, str) else kind
    return _unwrapped(kind)


def top_level_problems(document: Mapping[Any, Any]) -> Iterator[Problem]:
    ours = [*_fields(Spec), *(key for kind in _fields(Spec).values() for key in _fields(_unwrapped(kind)))]
    for key in map(str, document):
        if key in _PULUMI_KEYS:
            continue
        if _is_like(key, ["config"]):
            yield _error("unknown-key", key, "Pulumi ignores this key.", "Move its keys under `config:`.")
        elif ":" in key or _is_like(key, ["gpurig", *ours]):
            message = "This is outside `config:`, so Pulumi ignores it."
            yield _error("unknown-key", key, message, "Indent it under `config:`.")
        else:
            # This is only a warning, since the key may hold an anchor or be meant for a newer Pulumi.
            yield Problem("warning", "unused-key", shortened(key), "Neither Pulumi nor gpurig reads this key.")


def _misplaced_keys(key: str, value: Any) -> Iterator[Problem]:
    """Yields errors for misprefixed or misplaced keys. No provider has a setting named like a gpurig section."""
    namespace, name = _split_key(key)
    if (section := _field_for(Spec, name)[0]) in _fields(Spec) or _is_like(namespace, ["gpurig"]):
        fix = f"Write {PREFIX}{shortened(section)}."
        yield _error("unknown-key", key, "Nothing reads a key with this prefix.", fix)
    elif key != key.lower() and key.lower() in _PROVIDER_KEYS:
        yield _error("unknown-key", key, "A provider's key is case-sensitive.", f"Write {key.lower()}.")
    for inner in map(str, value) if isinstance(value, Mapping) else ():
        if inner.startswith(PREFIX) and _field_for(Spec, _split_key(inner)[1])[0] in _fields(Spec):
            message = f"This is indented under {shortened(key)}."
            yield _error("unknown-key", inner, message, "Put it directly under `config:`.")


def _respelt(value: Any, kind: Any, path: str, problems: list[Problem]) -> Any:
    if isinstance(value, Misread):
        fix = "Write a plain number, or put it in quotes if it is text."
        is_secret = path.startswith("secrets.") or looks_secret(path.rpartition(".")[2], value)
        shown = "this" if is_secret else shortened(value)
        problems.append(_error("invalid-value", path, f"Pulumi does not read {shown} as it is typed.", fix))
        return str(value)
    if isinstance(value, list):
        return [_respelt(item, kind, path, problems) for item in value]
    if not isinstance(value, Mapping):
        return value
    result = {}
    for typed, item in value.items():
        key, inner = _field_for(kind, str(typed))
        # If a key has two spellings, keep both so that the section refuses them.
        key = str(typed) if key != typed and (key in value or key in result) else key
        result[key] = _respelt(item, inner, f"{path}.{key}", problems)
    return result


def _field_for(kind: Any, typed: str) -> tuple[str, Any]:
    """Returns how this type spells the key, and the type of the key's value. None stands for any type."""
    kind = _unwrapped(kind)
    if get_origin(kind) is dict:
        return typed, get_args(kind)[1]
    if not (fields := _fields(kind)):
        return typed, None
    key = kind._key_for(typed)
    return key, fields.get(key)


def _unwrapped(kind: Any) -> Any:
    """Returns the type inside any optional, list or annotated wrappers."""
    while get_origin(kind) not in (None, dict):
        kind = get_args(kind)[0]
    return kind


def _fields(kind: Any) -> dict[str, Any]:
    is_section = isinstance(kind, type) and issubclass(kind, Section)
    return {to_camel(name): field.annotation for name, field in kind.model_fields.items()} if is_section else {}


def _split_key(key: str) -> tuple[str, str]:
    """Returns a key's namespace and name. Pulumi still accepts the old form NAMESPACE:config:NAME."""
    namespace, colon, name = key.partition(":")
    return (namespace, name.removeprefix("config:")) if colon else ("", key)


def _is_like(typed: str, names: list[str]) -> bool:
    """Returns whether the text or its first word resembles a name, as in `gpurig.limits` or another project's name."""
    words = re.findall(r"[a-z0-9]+", typed[:100].lower())
    known = [name.lower() for name in names]
    return any(difflib.get_close_matches(word, known, cutoff=0.8) for word in ("".join(words), *words[:1]))


def _error(code: Code, path: str, message: str, fix: str) -> Problem:
    return Problem("error", code, shortened(path), message, fix)
