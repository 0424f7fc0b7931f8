"""Reads what setup.cfg and setup.py declare. setup.py is never run, so only lists that are written out count."""

import ast
import configparser
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from gpurig.spec.dependencies import Dependencies, Note
from gpurig.spec.dependencies.reading import Reader, need_of, place_of

# Names that refer to each other could otherwise multiply without end.
_MAX_NODES = 20_000
_CHANGES = ("append", "extend", "insert", "remove", "pop")


class Declared(NamedTuple):
    # Each requirement with its place, or a file that lists some.
    needs: Sequence[tuple[str, str] | Path] = ()
    extras: Mapping[str, Sequence[tuple[str, str] | Path]] = MappingProxyType({})
    rest: Dependencies = Dependencies()


def declared_for_setuptools(reader: Reader, folder: Path) -> Declared:
    for path, read in ((folder / "setup.cfg", _in_config), (folder / "setup.py", _in_script)):
        if path.is_file() and "install_requires" in (text := reader.text(path)):
            return _declared(reader.name(path), text, read(text), folder)
    return Declared()


def _declared(name: str, text: str, arguments: dict[str, Any], folder: Path) -> Declared:
    def entries(listed: Any) -> list[tuple[str, str] | Path]:
        lines = listed.splitlines() if isinstance(listed, str) else listed if isinstance(listed, list) else []
        kept = filter(None, (line.partition(" #")[0].strip() for line in lines if isinstance(line, str)))
        found: list[tuple[str, str] | Path] = []
        for line in (line for line in kept if not line.startswith("#")):
            files = line.removeprefix("file:").split(",") if line.startswith("file:") else ()
            found += [folder / file.strip() for file in files] or [(place_of(line, text, name), line)]
        return found

    listed, extras, python = map(arguments.get, ("install_requires", "extras_require", "python_requires"))
    rest = Dependencies(files=(name,))
    if isinstance(python, str) and python[:1] in tuple("<>=!~"):
        rest += Dependencies(python=(need_of(f"python{python}", place_of("python_requires", text, name)),))
    if listed is None or (isinstance(listed, list) and None in listed):
        # Such a script usually reads this file.
        if (folder / "requirements.txt").is_file():
            listed = [*(listed or ()), "file: requirements.txt"]
        else:
            message = f"{name} computes its requirements, and gpurig does not run it, so some may be missing."
            rest += Dependencies(notes=(Note(message, "List them in requirements.txt or pyproject.toml."),))
    extras = extras if isinstance(extras, dict) else {}
    return Declared(entries(listed), {str(key): entries(value) for key, value in extras.items()}, rest)


def _in_config(text: str) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    sections = {name: dict(parser[name]) for name in parser.sections()}
    return {**sections.get("options", {}), "extras_require": sections.get("options.extras_require")}


def _in_script(text: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, RecursionError, MemoryError):
        return {}
    names: dict[str, ast.expr | None] = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            # Of two values, only running the script would tell which holds.
            names[target.id] = None if target.id in names else node.value
    for node in nodes:
        grown = (
            node.target
            if isinstance(node, ast.AugAssign)
            else node.value
            if isinstance(node, ast.Attribute) and node.attr in _CHANGES
            else None
        )
        if isinstance(grown, ast.Name) and isinstance(first := names.get(grown.id), ast.List):
            names[grown.id] = ast.List([*first.elts, ast.Constant(None)], ast.Load())
    budget = iter(range(_MAX_NODES))

    def value(node: ast.expr | None, depth: int = 0) -> Any:
        """Returns the value of literals, of names for them, and of their sums. It is None for anything else."""
        if depth > 20 or next(budget, None) is None:
            return None
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return value(names.get(node.id), depth + 1)
            case ast.List() | ast.Tuple():
                return [value(item, depth + 1) for item in node.elts]
            case ast.Dict():
                return {
                    str(value(k, depth + 1)): value(v, depth + 1) for k, v in zip(node.keys, node.values, strict=True)
                }
            case ast.BinOp(op=ast.Add()):
                sides = [value(side, depth + 1) for side in (node.left, node.right)]
                lists = [side if isinstance(side, list) else [None] for side in sides]
                return lists[0] + lists[1] if any(isinstance(side, list) for side in sides) else None
        return None

    keys = ("install_requires", "extras_require", "python_requires")
    return {str(node.arg): value(node.value) for node in nodes if isinstance(node, ast.keyword) and node.arg in keys}
