"""Locks, with the package indexes replaced by a counter: each resolution gives newer pins."""

import itertools
import json
import shutil

import pytest
from typer.testing import CliRunner

from gpurig.base import paths
from gpurig.catalog import catalog
from gpurig.cli.app import app
from gpurig.compat.solver import solve
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.engine import operations
from gpurig.plan.lock import read_lock
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan, resolve, tested


class Stack:
    def __init__(self, folder):
        self.path = shutil.copy(paths.ROOT / "stacks" / "Pulumi.gcp-t4-exla.yaml", folder / "Pulumi.mine.yaml")
        self.lock = folder / "mine.lock.json"

    def gpurig(self, command, *flags):
        return json.loads(
            CliRunner().invoke(app, [command, str(self.path), "--json", *flags], catch_exceptions=False).stdout
        )

    def errors(self, *flags):
        return [problem for problem in self.gpurig("plan", *flags)["problems"] if problem["severity"] == "error"]

    def edit(self, old, new):
        self.path.write_text(self.path.read_text().replace(old, new))

    def payloads(self):
        return build_payloads(
            make_plan("mine", parse_spec(stackfile.load(str(self.path)).config), lock=read_lock(self.lock)).steps
        )


@pytest.fixture
def stack(tmp_path, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(resolve, "conda_pins", lambda wanted, *_: tuple(f"{item} {next(clock)}" for item in wanted))
    monkeypatch.setattr(resolve, "pypi_pins", lambda recipe, *_: resolve.conda_pins(recipe.pypi, "", None))
    monkeypatch.setattr(tested, "tested_sets", dict)
    stack = Stack(tmp_path)
    stack.gpurig("lock")
    return stack


def changed_steps(before, after):
    return {name for name in after if after[name] != before[name]}


def test_a_lock_holds_pins_that_reach_the_steps_but_no_address(stack):
    assert "cuda-version=13.0 0" in json.loads(stack.payloads()["cuda"].stdin)["parameters"]["CONDA_PINS"]
    assert "://" not in stack.lock.read_text()


def test_locking_leaves_a_running_machines_driver_alone(stack):
    locked = stack.payloads()
    stack.lock.unlink()
    assert stack.payloads()["driver"] == locked["driver"]


def test_a_newer_catalog_and_index_change_nothing_until_the_lock_is_updated(stack, monkeypatch, request):
    before = stack.payloads()
    # The solver remembers its answers, and the catalog changes only in a test.
    solve.cache_clear()
    request.addfinalizer(solve.cache_clear)
    monkeypatch.setitem(catalog().cudnn.preferred, "13", "9.20")
    monkeypatch.setitem(vars(catalog().drivers), "preferred", ["595"])
    monkeypatch.setitem(catalog().exla["0.12.0"].mix, "axon", "9.9.9")
    stack.gpurig("lock")
    assert stack.payloads() == before
    stack.gpurig("lock", "--update")
    assert changed_steps(before, stack.payloads()) == {
        "system_packages",
        "driver",
        "cuda",
        "cudnn",
        "elixir",
        "exla",
        "verify",
    }


def test_a_lock_that_no_longer_fits_says_so_and_locking_again_moves_only_what_it_must(stack):
    before = stack.payloads()
    stack.edit("    frameworks:", '    cudnn: "9.12"\n    frameworks:')
    [problem] = stack.errors()
    assert (problem["code"], problem["path"]) == ("lock", "software.cudnn.version")
    assert "`gpurig lock mine`" in problem["fix"]
    stack.gpurig("lock")
    assert changed_steps(before, stack.payloads()) == {"cudnn", "exla", "verify"}


def test_spelling_zones_and_disks_do_not_disturb_a_lock(stack):
    for old, new in [
        ("gpu: T4", "gpu: Tesla T4"),
        ("us-central1-a", "us-east1-c"),
        ("100GB", "200GB"),
        ("30GB", "30 g"),
    ]:
        stack.edit(old, new)
    assert stack.errors() == []


def test_set_passes_the_lock_by_for_a_plan_but_not_for_a_real_machine(stack):
    assert stack.gpurig("plan", "--set", "software.cuda=12.9")["software"]["cuda"] == "12.9"
    problem = stack.gpurig("up", "--yes", "--set", "software.cuda=12.9")["problems"][0]
    assert (problem["severity"], problem["code"], problem["path"]) == ("error", "lock", "software.cuda.version")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{", "<<<<<<< HEAD\n{", "damaged"),
        ('"cudnn": "', '"cudnn": "\\udc80', "damaged"),
        ('"format": 1', '"format": 2', "newer gpurig"),
    ],
)
def test_a_lock_that_cannot_be_read_is_an_error_and_never_ignored(stack, old, new, message):
    stack.lock.write_text(stack.lock.read_text().replace(old, new, 1))
    [problem] = stack.errors()
    assert (problem["code"], message in problem["message"]) == ("stored-data", True)


def test_a_lock_of_format_1_still_opens(stack):
    shutil.copy(paths.ROOT / "tests" / "formats" / "lock-1.json", stack.lock)
    assert stack.gpurig("plan")["software"]["cudnn"] == "9.14.0.64"
    assert "--hash=sha256:" in json.loads(stack.payloads()["cudnn"].stdin)["parameters"]["PYPI_PINS"]


@pytest.mark.parametrize(
    ("is_first", "flags", "written"), [(True, [], True), (False, [], False), (True, ["--set", "disks.boot=60"], False)]
)
def test_up_writes_a_lock_before_a_real_machines_first_deployment(stack, monkeypatch, is_first, flags, written):
    def up(target, say, approve, before, choices):
        if is_first:
            before(None)
        return operations.Outcome(0, {"verify": {"status": "not verified", "checks": []}})

    monkeypatch.setattr(operations, "up", up)
    monkeypatch.setenv("GOOGLE_PROJECT", "test")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    stack.lock.unlink()
    stack.gpurig("up", "--yes", *flags)
    assert stack.lock.exists() == written


def test_a_lock_from_before_docker_could_be_built_still_fits(stack):
    shutil.copy(paths.ROOT / "tests" / "formats" / "lock-1.json", stack.lock)
    stack.edit("    frameworks:", "    docker: true\n    frameworks:")
    assert stack.errors() == []
    assert "containers" in stack.payloads()
