"""Splits a gcloud command into flags, and a flag's value into parts, as gcloud does."""

import re
from typing import NamedTuple

from gpurig.importer.draft import FLAG, Draft

# The flags that take no value.
_SWITCH = (
    r"--(no-.*|enable-.*|shielded-.*|async|boot-disk-auto-delete|can-ip-forward|confidential-compute|custom-extensions"
    r"|deletion-protection|erase-windows-vss-signature|graceful-shutdown|preemptible|public-(dns|ptr)|quiet|log-http"
    r"|require-csek-key-create|restart-on-failure|user-output-enabled)"
)
_WITH_PARTS = ("--accelerator", "--create-disk", "--network-interface", "--local-ssd")


class Command(NamedTuple):
    words: list[str]
    flags: list[tuple[str, str]]


def parse(words: list[str]) -> Command:
    command, waiting = Command([], []), ["--quiet" if word == "-q" else word for word in reversed(words)]
    while waiting:
        flag, equals, value = (word := waiting.pop()).partition("=")
        if not re.fullmatch(FLAG, flag):
            command.words.extend([] if word in ("alpha", "beta") and not command.words else [word])
        elif equals or re.fullmatch(_SWITCH, flag) or not waiting or waiting[-1].startswith("--"):
            command.flags.append((flag, value))
        else:
            command.flags.append((flag, waiting.pop()))
    return command


def parts_of(value: str) -> dict[str, str]:
    """Returns the key=value parts of a flag's value. A value such as `^;^a=1;b=2` names its own separator."""
    own = re.match(r"\^([^^]{1,20})\^", value)
    items = value[own.end() :].split(own[1]) if own else value.split(",")
    return {key.strip(): part for key, _, part in (item.partition("=") for item in items) if key.strip()}


def add_flags(draft: Draft, flags: list[tuple[str, str]]) -> dict[str, list[str]]:
    """Adds the flags to the draft. Returns a name for each occurrence of each flag that has parts."""
    repeats: dict[str, list[str]] = {}
    for flag, value in flags:
        if flag not in _WITH_PARTS:
            is_list = flag in draft.flags and flag in ("--labels", "--metadata", "--tags", "--scopes")
            draft.flags[flag] = f"{draft.flags[flag]},{value}" if is_list else value
            continue
        names = repeats.setdefault(flag, [])
        names.append(f"{flag} ({len(names) + 1})" if names else flag)
        draft.put_parts(names[-1], parts_of(value).items())
    return repeats
