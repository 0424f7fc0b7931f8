"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re

import pytest

from gpurig.base import paths
from gpurig.clouds import REGISTRY, cloud_named
from gpurig.clouds.interface import Cloud

MAY_NAME_CLOUDS = ("gpurig/clouds/", "gpurig/planner/targets/")
SOURCE = {
    path.relative_to(paths.ROOT).as_posix(): path.read_text(encoding="utf-8")
    for folder in ("gpurig", "components")
    for path in (paths.ROOT / folder).rglob("*.py")
}


def lines_comparing_a_cloud(source):
    """Also through a constant of the same module."""
    tree = ast.parse(source)
    constants = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def names_one(node):
        match node:
            case ast.Constant(value=str(text)):
                return text.removesuffix(":") in REGISTRY
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items) | ast.Dict(keys=items):
                return any(map(names_one, items))
            case ast.Name(id=name) if name in constants and not isinstance(constants[name], ast.Dict):
                return names_one(constants[name])
        return False

    def compared(node):
        match node:
            case ast.Compare():
                return [node.left, *node.comparators]
            case ast.MatchValue():
                return [node.value]
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith" | "replace")):
                return node.args
        return []

    return [node.lineno for node in ast.walk(tree) if any(map(names_one, compared(node)))]


def test_no_clouds_name_is_compared_outside_its_home():
    shared = {name: source for name, source in SOURCE.items() if not name.startswith(MAY_NAME_CLOUDS)}
    assert "gpurig/planner/machine.py" in shared
    assert [f"{name}:{line}" for name, source in shared.items() for line in lines_comparing_a_cloud(source)] == []


@pytest.mark.parametrize(
    "source",
    [
        "cloud == 'gcp'",
        "'sandbox' != target.kind",
        "cloud not in (*OTHERS, 'gke')",
        "cloud in {'aws': 1}",
        "match cloud:\n  case 'host' | 'other': pass",
        "kind.startswith('aws:')",
        "BILLED = ('gcp', 'aws')\ncloud in BILLED",
    ],
)
def test_a_comparison_is_noticed(source):
    assert lines_comparing_a_cloud(source)


def test_at_most_three_modules_lie_loose():
    assert len([name for name in SOURCE if name.startswith("gpurig/") and name.count("/") == 1]) <= 3


def test_only_two_modules_use_pulumis_internals():
    # `proto` is the protocol that every provider plugin speaks.
    users = [
        name for name, source in SOURCE.items() if re.search(r"from pulumi\.runtime(?!\.proto| import proto)", source)
    ]
    assert users == ["gpurig/testing/pulumi_internals.py", "components/pulumi_internals.py"]


def test_only_one_module_starts_ssh():
    def names_it(source):
        lists = (node.elts for node in ast.walk(ast.parse(source)) if isinstance(node, ast.List | ast.Tuple))
        return any(isinstance(word, ast.Constant) and word.value == "ssh" for words in lists for word in words)

    assert [name for name, source in SOURCE.items() if names_it(source)] == ["gpurig/remote/ssh.py"]
    # rsync starts it by itself.
    borrowers = {name for name, source in SOURCE.items() if ".command_line(" in source}
    assert borrowers == {"gpurig/remote/ssh.py", "gpurig/machine/sync/rsync.py"}


def test_an_unknown_cloud_has_no_capability():
    unknown = cloud_named("azure")
    capabilities = [name for name, value in vars(Cloud).items() if isinstance(value, bool)]
    assert "has_vms" in capabilities
    assert not any(getattr(unknown, name) for name in (*capabilities, "provider", "components", "keys", "uses_backend"))
    assert unknown.default_zone({"gcp:zone": "us-central1-a", "aws:region": "us-east-1"}) is None
