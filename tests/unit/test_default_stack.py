"""The stack that a command means when it names none."""

import pytest
import typer
from support.index import write

from gpurig.cli.app import load_command


@pytest.fixture
def stacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PULUMI_STACK", raising=False)

    def make(*names):
        files = {f"stacks/Pulumi.{name}.yaml": "" for name in names}
        write(tmp_path, files | {"Pulumi.yaml": "name: p", "conf.yaml": "lr: 1", "t.yaml": "gpurig:machine"})

    return make


def parsed(line):
    name, *words = line.split()
    return load_command(name).make_context(name, words).params


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run -- python dev", {"stack": "dev", "command": ("python", "dev")}),
        ("run --name dev --pull out -d -- ls -l", {"stack": "dev", "name": "dev", "command": ("ls", "-l")}),
        ("run dve -- ls", {"stack": "dve", "command": ("ls",)}),
        ("run dev ls", {"stack": "dev", "command": ("ls",)}),
        ("ssh", {"stack": "dev"}),
        ("ssh dve", {"stack": "dve"}),
        ("down dve", {"stack": "dve"}),
        ("logs 3", {"stack": "dev", "job": "3"}),
        ("logs --tail 3 dev", {"stack": "dev", "job": None}),
        ("logs dve 3", {"stack": "dve", "job": "3"}),
        ("tunnel llm 80", {"stack": "dev", "what": ("llm", "80")}),
        ("sync --pull outputs", {"stack": "dev", "source": "outputs"}),
        ("sync conf.yaml /data", {"stack": "dev", "source": "conf.yaml", "destination": "/data"}),
        ("sync t.yaml src", {"stack": "t.yaml", "source": "src"}),
        ("status", {"stack": None}),
    ],
)
def test_the_only_stack_needs_no_name_and_a_misspelt_one_is_not_replaced(stacks, line, expected):
    stacks("dev")
    found = parsed(line)
    assert {key: tuple(found[key]) if isinstance(found[key], list) else found[key] for key in expected} == expected


def test_among_several_one_must_be_selected(stacks, monkeypatch):
    stacks("dev", "prod")
    with pytest.raises(typer.BadParameter, match="dev, prod"):
        parsed("run -- ls")
    monkeypatch.setenv("PULUMI_STACK", "org/p/prod")
    assert parsed("run -- ls")["stack"] == "prod"
