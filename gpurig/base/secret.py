"""Markers, such as [secret:mirrors.pypi], that replace secrets in the Spec, the Plan and every hash.

Planning therefore needs no passphrase and cannot print a secret. Only the program and the machine insert the values.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

# The keys and indexes that lead to a value of the config.
Place = tuple[str | int, ...]
MARK = "[secret:"
# The program generates this secret for each cluster.
RAY_TOKEN = f"{MARK}ray-token]"
_SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET_NAME = r"(?i).*(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEY|_PAT)"
# NAME=VALUE as a shell has it, NAME:VALUE, or an entry of a mapping as Python prints it.
_ASSIGNMENT = r"""\b([A-Z][A-Z0-9_]{0,99})(?:=|:|': )['"]?([^\s'"]+)"""


@dataclass(frozen=True)
class Secret:
    text: str = field(repr=False)
    # Whether `text` is still the stack file's ciphertext, which only Pulumi can decrypt.
    is_encrypted: bool = False


def name_of(place: Place) -> str:
    return ".".join(map(str, place)).removeprefix("gpurig:")


def marker_of(place: Place) -> str:
    return f"{MARK}{name_of(place)}]"


def is_marker(text: str) -> bool:
    return text.startswith(MARK)


def is_secure(value: Any) -> bool:
    """Returns whether the value has the form that `pulumi config set --secret` writes."""
    return isinstance(value, Mapping) and list(value) == ["secure"] and isinstance(value["secure"], str)


def looks_secret(name: str, value: str) -> bool:
    """Returns whether a variable is named like a token, or holds a login. A switch such as USE_TOKEN=false is not."""
    is_switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off")
    return not is_switch and bool(re.fullmatch(_SECRET_NAME, name) or re.search(r"://[^/@:\s]*:[^/@\s]+@", value))


def tokens_in(text: str) -> list[str]:
    """Returns the values that the text gives to variables that look secret."""
    return [value for name, value in re.findall(_ASSIGNMENT, text) if looks_secret(name, value)]


def without_tokens(text: str) -> str:
    """Returns a message that quotes a user's mistake, with those values masked."""
    return re.sub(_ASSIGNMENT, lambda one: f"{one[1]}=[secret]" if looks_secret(one[1], one[2]) else one[0], text)


def is_gpurig_key(place: Place) -> bool:
    return str(place[0]).startswith("gpurig:") or ":" not in str(place[0])


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(value, list | tuple) or (isinstance(value, Mapping) and not (place and is_secure(value))):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, (*place, key))
    else:
        yield place, value


def with_leaves(value: Any, changed: Mapping[Place, Any], place: Place = ()) -> Any:
    if place in changed or not changed:
        return changed.get(place, value)
    if isinstance(value, Mapping):
        return {key: with_leaves(item, changed, (*place, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_leaves(item, changed, (*place, index)) for index, item in enumerate(value)]
    return value


def encrypted_in(config: Mapping[str, Any]) -> dict[Place, str]:
    return {place: value["secure"] for place, value in leaves(config) if is_secure(value) and is_gpurig_key(place)}


def with_markers(config: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces encrypted values with markers, since a Pulumi with another passphrase would fail to decrypt them."""
    return dict(with_leaves(config, {place: marker_of(place) for place in encrypted_in(config)}))


def make_replacer(texts: Mapping[str, str]) -> Callable[[str], str]:
    """Returns a function that makes all replacements in one pass, so that inserted text is never replaced again."""
    pattern = re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
    return lambda text: pattern.sub(lambda found: texts[found[0]], text)


def make_redactor(texts: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that masks these URLs, and each long part of them, since a redirect keeps the token."""
    parts = (part for text in texts for part in (text, *re.split(r"[/?&=:@]", text)))
    return make_replacer({part: "[secret]" for part in parts if len(part) >= 8})


def holds_secret(value: Any) -> bool:
    return _SECRET_SIGNATURE in json.dumps(value)


def reveal_secrets(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if _SECRET_SIGNATURE in value:
        # A state that was exported without its secrets has ciphertext instead.
        return reveal_secrets(json.loads(value.get("plaintext", "null")))
    return {key: reveal_secrets(item) for key, item in value.items()}


def hide_secrets(value: Any) -> Any:
    """Returns a part of a state as if it had been exported without its secrets."""
    if isinstance(value, list):
        return list(map(hide_secrets, value))
    if not isinstance(value, dict):
        return value
    if _SECRET_SIGNATURE in value:
        return {_SECRET_SIGNATURE: value[_SECRET_SIGNATURE]}
    return {key: hide_secrets(item) for key, item in value.items()}
