"""Reads conda's environment.yml."""

import re
from pathlib import Path

import yaml

from gpurig.spec.dependencies import Dependencies, Need, Note
from gpurig.spec.dependencies.pip import read_lines
from gpurig.spec.dependencies.pyproject import read_package
from gpurig.spec.dependencies.reading import Reader, public_url
from gpurig.spec.values import Invalid

_SPEC = re.compile(
    r"(?:(?P<channel>[\w./-]+)::)?(?P<name>[A-Za-z0-9_][\w.-]*+) *(?:(?P<version>[=<>!~]* *[\d*][\w.*+!]*"
    r"(?: *[,|] *[=<>!~]* *\d[\w.*+!]*)*+)(?:(?: +|=)(?P<build>[\w.*+]+))?)? *(?:\[[\w.*=,'\" <>!-]*\])?"
)
# Anaconda charges most companies for these, so conda-forge takes their place.
_ANACONDA = ("defaults", "default", "anaconda", "main", "pkgs/main")
_MAX_DEPTH = 10


def read_environment(reader: Reader, path: Path) -> Dependencies:
    name = reader.name(path)
    sections = _sections(reader.text(path), name)
    if "dependencies" not in sections:
        raise Invalid(f"{name} has no list of dependencies.", "Check that it is conda's file.", "bad-file")
    channels = [_channel(node.value, f"{name}:{node.start_mark.line + 1}") for node in sections.get("channels", ())]
    is_anaconda = not channels or any(channel in _ANACONDA for channel in channels)
    needs, pip = [], []
    for entry in sections["dependencies"]:
        # mamba's way to give a package for one platform.
        linux = (
            [value for key, value in entry.value if key.value in ("sel(linux)", "sel(unix)")]
            if isinstance(entry, yaml.MappingNode)
            else []
        )
        node = next(iter(linux), entry)
        if isinstance(node, yaml.MappingNode):
            listed = [item for key, value in node.value if key.value == "pip" for item in value.value]
            pip += [(f"{name}:{item.start_mark.line + 1}", item.value.strip()) for item in listed if item.value.strip()]
        elif node.value.strip():
            need, channel = _need(node.value.strip(), f"{name}:{node.start_mark.line + 1}", is_anaconda)
            needs.append(need)
            channels += [channel] if channel else []
    reader.counted(len(needs), name)
    others = [channel for channel in (*channels, "conda-forge") if channel not in (*_ANACONDA, "nodefaults")]
    message = f"{name}: conda-forge takes the place of Anaconda's defaults, so builds may differ from yours."
    found = Dependencies(
        files=(name,),
        conda=tuple(needs),
        python=tuple(need for need in needs if need.name == "python"),
        channels=tuple(dict.fromkeys(others)),
        notes=(Note(message),) if is_anaconda and channels else (),
    )
    return found + read_lines(reader, pip, path.parent, read_package)


def _sections(text: str, name: str) -> dict[str, list[yaml.Node]]:
    """Returns the file's lists as nodes, which know their lines. An alias is not expanded, so it cannot multiply."""
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                raise Invalid(f"{name} has aliases or deep nesting.", "Write its lists out plainly.", "too-large")
        top = yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        message = f"{name}{line} is not valid YAML: {getattr(error, 'problem', 'it has control characters')}."
        raise Invalid(message, "Fix that line; indent with spaces.", "bad-file") from None
    pairs = top.value if isinstance(top, yaml.MappingNode) else ()
    return {key.value: value.value for key, value in pairs if isinstance(value, yaml.SequenceNode)}


def _channel(typed: str, where: str) -> str:
    if "://" in typed:
        if "/t/" in typed:
            raise Invalid(
                f"{where}: this channel's address holds a token.", "Set mirrors.conda as a secret.", "insecure"
            )
        url = public_url(typed, where).rstrip("/")
        return "defaults" if re.search(r"/pkgs/(main|free|r|msys2|pro)$", url) else url
    if not re.fullmatch(r"\w[\w./-]*", typed):
        raise Invalid(f"{where}: {typed!r} is not a channel.", "Write one such as conda-forge.")
    return typed


def _need(typed: str, where: str, is_anaconda: bool) -> tuple[Need, str | None]:
    """Returns a match spec, with its version as PEP 440 writes it, and the channel that it names."""
    if len(typed) > 250 or not (found := _SPEC.fullmatch(typed)):
        raise Invalid(f"{where}: {typed!r} is not a conda package.", "Write one such as numpy=1.26.")
    name, version, build = found["name"].lower(), (found["version"] or "").replace(" ", ""), found["build"] or ""
    # With a build, conda takes the version exactly. Without one, a single = or none means a series.
    bracketed = re.search(r"\[.*version *= *['\"]([^'\"]*)", typed)
    # Of alternatives, conda takes the newest that it can.
    wanted = (bracketed[1] if bracketed else version).rpartition("|")[2]
    wanted = re.sub(r"([<>]=?[\d.]*\d)\.?\*", r"\1", wanted)
    series = re.fullmatch(r"(=?|==(?=.*\*))(\d[\w.+]*?)\.?\*?", wanted)
    specifier = f"=={series[2]}" + (".*" if not build or "*" in version else "") if series else wanted
    specifier = (
        specifier
        if re.fullmatch(r"(([=!]=\d+(\.\d+)*(\.\*)?|[<>]=?\d+(\.\d+)*|~=\d+(\.\d+)+)(,|$))+", specifier)
        else ""
    )
    text = typed.rpartition("::")[2] if found["channel"] in _ANACONDA else typed
    # Anaconda's builds are on no other channel. Those that choose CUDA come from PyTorch's and NVIDIA's.
    if is_anaconda and build and not re.search(r"cu(da)?\d|cpu|\*", build):
        text = f"{name}={version.lstrip('=')}"
    return Need(text, name, where, specifier, frozenset([build] if build else [])), found["channel"]
