"""Reads a requirements file as pip does."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from gpurig.spec.dependencies import Dependencies, Local, Need, Note
from gpurig.spec.dependencies.reading import Reader, index_at, need_of, public_url, pythons_for, wheel_parts
from gpurig.spec.values import Invalid

# Reads the package at a path, with these extras.
ReadPackage = Callable[[Reader, Path, frozenset[str]], Dependencies]
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
# pip takes the best version from any index, and uv by default only looks in the first that has the package.
_INDEXES = {
    "--index-url": ("--default-index",),
    "--extra-index-url": ("--extra-index-url", "--index-strategy=unsafe-best-match"),
    "--find-links": ("--find-links",),
}
_PASSED_ON = {"--pre": "--prerelease=allow", "--no-index": "--no-index"}
# Hashes are always checked, certificates too, and a build that needs no isolation gets none.
_IGNORED = ("--prefer-binary", "--require-hashes", "--no-build-isolation")
_WITH_VALUE = (*_SHORT.values(), *_INDEXES, "--no-binary", "--only-binary", "--trusted-host", "--use-feature")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")


def read_requirements(reader: Reader, path: Path, read_package: ReadPackage, purpose: str = "needs") -> Dependencies:
    if path.resolve() in reader.open:
        circle = " includes ".join(map(reader.name, [*reader.open[reader.open.index(path.resolve()) :], path]))
        raise Invalid(f"These include each other: {circle}.", "Remove one of the -r or -c lines.", "bad-file")
    if not reader.is_new(path, purpose):
        return Dependencies()
    name = reader.name(path)
    lines = [(f"{name}:{number}", line) for number, line in _logical_lines(reader.text(path))]
    reader.open.append(path.resolve())
    found = read_lines(reader, lines, path.parent, read_package, purpose)
    reader.open.pop()
    return Dependencies(files=(name,)) + found


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields the lines that are not empty, joined where continued and without comments, each with its number."""
    start, pieces = 1, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        is_comment = line.lstrip().startswith("#")
        pieces.append("" if is_comment else line.rstrip().removesuffix("\\"))
        if is_comment or not line.rstrip().endswith("\\"):
            if joined := re.split(r"(?:^|\s)#", "".join(pieces), maxsplit=1)[0].strip():
                yield start, joined
            start, pieces = number + 1, []


def read_lines(
    reader: Reader, lines: list[tuple[str, str]], folder: Path, read_package: ReadPackage, purpose: str = "needs"
) -> Dependencies:
    """Returns what these lines ask for. Each comes with its place, and `folder` is where their paths start."""
    reader.counted(len(lines), lines[0][0].partition(":")[0] if lines else "")
    needs: list[Need] = []
    rest = Dependencies()
    for where, line in lines:
        # pip ignores an index on a requirement's own line. Hashes are computed again for the whole environment.
        options = _options(line, where) if line.startswith("-") else [("", re.split(r"\s--?[A-Za-z]", line)[0].strip())]
        for option, value in options:
            if option in ("--requirement", "--constraint"):
                included = _included(folder, value, where)
                rest += read_requirements(reader, included, read_package, purpose if "req" in option else "constraints")
            elif option not in ("", "--editable"):
                rest += _setting(option, value, where)
            elif not _is_path(value):
                needs.append(_need(value, where))
                if option:
                    message = f"{where}: this repository is installed as a wheel, and not in editable form."
                    fix = "If it works only from a checkout, clone it into your project and write `-e PATH`."
                    rest += Dependencies(notes=(Note(message, fix),))
            elif purpose == "needs":
                rest += _local(reader, value, folder, where, read_package)
    # A project from `gpurig init` lists gpurig, which is not for the machine.
    own = tuple(need for need in needs if need.name != "gpurig")
    return (Dependencies(needs=own) if purpose == "needs" else Dependencies(constraints=own)) + rest


def _options(line: str, where: str) -> Iterator[tuple[str, str]]:
    if editable := re.fullmatch(r"(?:-e\s*|--editable[= ]\s*)(.+?)(?:\s+--?[A-Za-z].*)?", line[:2000]):
        yield "--editable", re.sub(r"^([\"'])(.*)\1$", r"\2", editable[1])
        return
    try:
        words = shlex.split(line.replace("\\", "/"))
    except ValueError:
        raise Invalid(f"{where}: a quotation is not closed.", "Close it.") from None
    while words:
        word = words.pop(0)
        option, _, value = word.partition("=") if word.startswith("--") else (_SHORT.get(word[:2], word), "", word[2:])
        if option not in (*_WITH_VALUE, *_PASSED_ON, *_IGNORED):
            shown = option if option.startswith("-") and "://" not in option else "This"
            raise Invalid(f"{where}: {shown} is not an option that pip takes in a file.", "Remove it.")
        if option in _WITH_VALUE and not (value := value or (words.pop(0) if words else "")):
            raise Invalid(f"{where}: {option} has no value.", "Add one, or remove the line.")
        yield option, value


def _included(folder: Path, value: str, where: str) -> Path:
    if "://" in value and not value.startswith("file:"):
        raise Invalid(f"{where}: planning is offline, so it cannot read an address.", "Save that file in the project.")
    path = folder / re.sub(r"^file:(//)?", "", value)
    if len(value) > 250 or not path.is_file():
        raise Invalid(f"{where}: there is no file {value}.", "Fix the path.", "not-found")
    return path


def _setting(option: str, value: str, where: str) -> Dependencies:
    if option == "--find-links" and not value.startswith("http"):
        message = f"{where}: packages are not looked for in the folder {value}."
        return Dependencies(notes=(Note(message, "Name each wheel in it by its path."),))
    if option in _INDEXES:
        return index_at(value, where, _INDEXES[option], is_only=option == "--index-url")
    if option in ("--no-binary", "--only-binary"):
        return Dependencies(options=tuple(f"{option}={name}" for name in re.findall(r"[\w.:-]+", value)))
    return Dependencies(options=(_PASSED_ON[option],) if option in _PASSED_ON else ())


def _is_path(text: str) -> bool:
    target = text.partition(";")[0].strip()
    if "://" in target:
        return bool(re.match(r"([\w.\[\], -]+@ *)?file:", target))
    return bool(re.match(r"[.~]|[^<>=!@]*[/\\]|([\w.\[\], -]+@ *)", target)) or target.endswith(_ARCHIVES)


def _need(text: str, where: str) -> Need:
    """Returns the requirement on a line, which may be a bare address."""
    if not re.match(r"[a-z+]+(://|@\S+:)", text):
        return need_of(text, where)
    url, _, marker = (part.strip() for part in text.partition(";"))
    url = public_url(re.sub(r"^git\+git@([^:/]+):", r"git+ssh://git@\1/", url), where)
    egg = re.search(r"[#&]egg=([\w.-]+(?:\[[\w,.-]*\])?)[^&]*", url)
    url = url.replace(egg[0], "") if egg else url
    url = url.replace("&", "#", 1) if egg and egg[0][0] == "#" else url
    name, condition = egg[1] if egg else next(iter(wheel_parts(url)), ""), f" ; {marker}" if marker else ""
    need = need_of(f"{name or 'unnamed'} @ {url}{condition}", where)
    return need if name else need._replace(text=url + condition, name="")


def _local(reader: Reader, text: str, folder: Path, where: str, read_package: ReadPackage) -> Dependencies:
    target, _, marker = (part.strip() for part in text.partition(";"))
    extras = frozenset(
        extra for listed in re.findall(r"\[([^\[\]]*)\]", target) for extra in re.findall(r"[\w.-]+", listed)
    )
    typed = re.sub(r"\[[^\[\]]*\]|#.*", "", target).replace("\\", "/")
    typed = re.sub(r"^([\w. -]+@ *)?(file:(//)?)?(/?\$\{PROJECT_ROOT\}/?|\{root:uri\}/?)?", "", typed).strip() or "."
    if Path(typed).name.startswith("gpurig-") or not pythons_for(marker):
        return Dependencies()
    # pip starts at the working folder, which is usually the project's.
    paths = [start / typed for start in (reader.root, folder) if len(typed) < 250 and (start / typed).exists()]
    if not paths and typed.startswith("/") and (named := re.match(r"([\w.-]+) *@", target)):
        # `pip freeze` writes this for a package that conda installed.
        message = f"{where}: {named[1]} is given by a path on another computer, so its newest release is taken."
        return Dependencies(needs=(need_of(named[1], where),), notes=(Note(message, "Write its version instead."),))
    if paths and paths[0].is_file():
        message = f"{where}: {paths[0].name} is installed as it is. Neither it nor what it needs is checked."
        return Dependencies(
            local=(Local(paths[0].resolve(), "package"),), notes=(Note(message, "List what it needs."),)
        )
    if not paths:
        message = f"{where}: there is no {typed} in the project, so it is not installed."
        return Dependencies(notes=(Note(message, "Fetch it, as with `git submodule update --init`, or fix the line."),))
    return read_package(reader, paths[0], extras)
