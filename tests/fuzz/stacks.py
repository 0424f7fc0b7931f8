"""Stack files that are nearly right. Their keys come from the schema, so a new key is fuzzed without a word here."""

import copy
import datetime
from functools import cache

import yaml
from fuzz import mutate
from fuzz.samples import FILES, GOOD_VALUES

from gpurig.base import paths
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.compat.request import known_versions
from gpurig.compat.rules import RULES
from gpurig.config.schema import stack_file_schema

SHIPPED = {path.name: path.read_text() for path in sorted((paths.ROOT / "stacks").glob("Pulumi.*.yaml"))}
_LAUGHS = "[&a0 [x, x]" + "".join(f", &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)) + "]"
_MERGES = "[&m0 {a: 1}" + "".join(f", &m{n + 1} {{<<: [*m{n}, *m{n}]}}" for n in range(60)) + "]"
_LONG_TEXT_OFTEN = f"[&t {'x' * mutate.LONG}, {', '.join(['*t'] * 9000)}]"
YAML_WORDS = [
    *(_LAUGHS, _MERGES, _LONG_TEXT_OFTEN, "&loop [*loop]", "&loop {a: *loop}", "[" * 5000, "{a: " * 5000, "- " * 5000),
    *(f"{'[' * depth}{']' * depth}" for depth in (100, 300, 450)),
    *("0x" + "f" * 5000, "9" * 5000, "1" + ":1" * 50_000, "1" + ":1" * 300 + ".5", "[" + "a," * 450_000 + "a]"),
    *("2026-13-45", "2026-01-02", "2026-01-02 03:04:05+99", "0o9", "0x_", "0b_", "._", ".nan", "-.inf", "=", "~"),
    *(f"!!{tag} {value}" for tag in ("int", "float", "bool", "timestamp", "binary", "null") for value in ("x", "''")),
    *("!!set {a}", "!!omap [a: 1]", "!!pairs [a: 1]", "!!map x", "!!map [a]", "!!seq x", "!!set x", "!!str {}"),
    *("!!binary aGk=", "!!python/name:os.getcwd", "!own x", "{[a]: 1}", "{1: 2}", "{~: 1}", "{<<: 1}", "{secure: x}"),
    *('"\\ud800"', '"\\0"', '"\\e[2J"', '"\\UFFFFFFFF"', "\n---\n", "\n%YAML 9.9\n", "|\n", ">9\n"),
]


@cache
def keys():
    """Each key's path, with the values that the schema suggests for it."""
    schema, found = stack_file_schema(), {}

    def walk(node, path):
        if "$ref" in node:
            return walk(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        values = found.setdefault(path, [])
        values += [*node.get("enum", ()), *node.get("examples", ()), *([node["default"]] if "default" in node else ())]
        values += {"boolean": [True, False], "integer": [1, 2, 3, 8, 100, 1500, 9001]}.get(str(node.get("type")), [])
        for option in node.get("anyOf", ()):
            walk(option, path)
        for key, child in node.get("properties", {}).items():
            walk(child, (*path, key))
        for key, child in (("mine", node.get("additionalProperties")), (0, node.get("items"))):
            if isinstance(child, dict):
                walk(child, (*path, key))
        return None

    walk(schema["properties"]["config"], ())
    return {path: values for path, values in found.items() if path} | {(key,): [] for key in GOOD_VALUES if ":" in key}


def good_value(dice, path):
    names = [str(key).removeprefix("gpurig:") for key in path if key not in (0, "version")]
    options = [*keys()[path], *GOOD_VALUES.get(names[-1], ())]
    if names[-1] in ("driver", "cuda", "cudnn", *catalog().frameworks):
        options += known_versions(names[-1])
    elif names == ["machine", "type"]:
        options += offers(dice.choice(["gcp", "aws"])).machine_types
    elif names == ["ignoreRules"]:
        options += RULES
    return copy.deepcopy(dice.choice(options or [True, "mine", 1, {}, *FILES]))


def odd_values():
    """Beside what JSON has, YAML gives dates, bytes, sets, and keys that are not text."""
    of_yaml = [datetime.date(2026, 1, 2), b"\xff", {"a"}, [("a", 1)], {1: 2}, {None: 1}]
    in_keys = [{word: "a"} for word in ("a\nb", "\udc80", "a|b", "a" * mutate.LONG)]
    return [*mutate.shapes(), *of_yaml, *in_keys, *mutate.ODD_WORDS, *mutate.LONG_WORDS]


def put(config, path, value):
    key, *rest = path
    if key == 0:
        return [put(None, rest, value) if rest else value]
    section = config if isinstance(config, dict) else {}
    return section | {key: put(section.get(key), rest, value) if rest else value}


@cache
def _parsed(name):
    return yaml.safe_load(SHIPPED[name])["config"]


def shipped(dice):
    return copy.deepcopy(_parsed(dice.choice([*SHIPPED])))


def edits(dice):
    """Mostly good values in odd company, which is what gets past the parser."""
    for _ in range(dice.choice([1, 1, 2, 2, 3, 5])):
        section = dice.choice([*{path[:2]: None for path in keys()}])
        path = dice.choice([path for path in keys() if path[:2] == section])
        value, luck = good_value(dice, path), dice.random()
        if luck < 0.2 and isinstance(value, str):
            value = mutate.text(dice, value)
        yield path, dice.choice(odd_values()) if luck > 0.9 else value


def config(dice):
    made = shipped(dice)
    if dice.random() < 0.2:
        section, key = dice.choice(list(mutate.places(made)))
        del section[key]
    for path, value in edits(dice):
        made = put(made, path, value)
    return made


def file_text(dice):
    if dice.random() < 0.5:
        return mutate.text(dice, dice.choice([*SHIPPED.values()]), YAML_WORDS)
    made = put(shipped(dice), dice.choice([*keys()]), "PLACE") if dice.random() < 0.6 else config(dice)
    return yaml.safe_dump({"config": made}, sort_keys=False).replace("PLACE", dice.choice(YAML_WORDS))
