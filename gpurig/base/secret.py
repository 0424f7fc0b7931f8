"""A secret's place is held by a marker, such as [secret:mirrors.pypi], in the Spec, the Plan and every hash.

So planning needs no passphrase and can print nothing secret. Only the program and the machine put the values in.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

# The keys and indexes that lead to a value of the config.
Place = tuple[str | int, ...]
MARK = "[secret:"
# Made by the program, for each cluster.
RAY_TOKEN = f"{MARK}ray-token]"


@dataclass(frozen=True)
class Secret:
    text: str = field(repr=False)
    # As the stack file has it, which only Pulumi can read.
    is_encrypted: bool = False


def name_of(place: Place) -> str:
    return ".".join(map(str, place)).removeprefix("gpurig:")


def marker_of(place: Place) -> str:
    return f"{MARK}{name_of(place)}]"


def is_marker(text: str) -> bool:
    return text.startswith(MARK)


def is_secure(value: Any) -> bool:
    """Whether it is what `pulumi config set --secret` writes."""
    return isinstance(value, Mapping) and list(value) == ["secure"] and isinstance(value["secure"], str)


def is_ours(place: Place) -> bool:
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
    return {place: value["secure"] for place, value in leaves(config) if is_secure(value) and is_ours(place)}


def with_markers(config: Mapping[str, Any]) -> dict[str, Any]:
    """For a Pulumi that has another passphrase, and would fail on what it cannot decrypt."""
    return dict(with_leaves(config, {place: marker_of(place) for place in encrypted_in(config)}))


def replacing(texts: Mapping[str, str]) -> Callable[[str], str]:
    """In one pass, so that what is put in stays as it is."""
    pattern = re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
    return lambda text: pattern.sub(lambda found: texts[found[0]], text)


def hiding(texts: Iterable[str]) -> Callable[[str], str]:
    """For a tool's words about an address: the whole of it, and each longer part, since a redirect keeps the token."""
    parts = (part for text in texts for part in (text, *re.split(r"[/?&=:@]", text)))
    return replacing({part: "[secret]" for part in parts if len(part) >= 8})


_SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"


def holds_secret(value: Any) -> bool:
    return _SECRET_SIGNATURE in json.dumps(value)


def revealed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if _SECRET_SIGNATURE in value:
        # A state that was exported without its secrets has ciphertext instead.
        return revealed(json.loads(value.get("plaintext", "null")))
    return {key: revealed(item) for key, item in value.items()}
