"""What holds a machine that was deployed without a lock."""

import json
import shutil

import pytest
from support.plans import spec_of
from typer.testing import CliRunner

from gpurig.base import paths
from gpurig.catalog import catalog
from gpurig.cli.app import app
from gpurig.compat.solver import solve
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.engine import operations
from gpurig.plan.facts import Facts, VmFacts
from gpurig.plan.lock import read_lock
from gpurig.plan.payload import build_payloads
from gpurig.planner import machine, make_plan, resolve, tested
from gpurig.planner.held_versions import OUTPUT, Held
from gpurig.state import State


def on_its_vm(before, **asked):
    vm = VmFacts(before.vm.settings, 50)
    return make_plan("a", spec_of({"cloud": "gcp", "gpu": "T4", **asked}), Facts(vm=vm, vm_zone=before.machine.zone))


def test_new_prices_leave_a_vms_type_and_an_edit_changes_it(monkeypatch):
    before = make_plan("a", spec_of({"cloud": "gcp", "gpu": "T4", "cpus": 16}))
    assert on_its_vm(before, cpus=4).machine.type.endswith("-4")
    assert on_its_vm(before, cpus=32).machine.type.endswith("-32")
    monkeypatch.setattr(machine, "_price_rank", lambda wanted, one, zone: (False, -one.cpus, 0, 0))
    assert on_its_vm(before, cpus=16).machine.type == before.machine.type


def test_a_later_up_writes_the_lock_that_failed_and_moves_nothing(tmp_path, monkeypatch, request):
    path = shutil.copy(paths.ROOT / "stacks" / "Pulumi.gcp-t4-exla.yaml", tmp_path / "Pulumi.mine.yaml")
    file, sets = stackfile.load(str(path)), tested.tested_sets
    monkeypatch.setattr(tested, "tested_sets", dict)
    deployed = make_plan(file.name, spec := parse_spec(file.config))
    held = Held.of(spec, Facts(), deployed.machine.type, None, deployed.software)
    rig = {"type": "gpurig:index:Rig", "urn": f"::{deployed.name}", "outputs": {OUTPUT: held.text}}
    step = {"type": "command:remote:Command", "urn": "a", "inputs": {"stdin": json.dumps({"step": "a", "hash": "b"})}}

    def up(target, say, approve, before, choices):
        before(State({"resources": [rig, step]}))
        return operations.Outcome(0, {"verify": {"status": "not verified", "checks": []}})

    monkeypatch.setattr(operations, "up", up)
    monkeypatch.setattr(tested, "tested_sets", sets)
    monkeypatch.setattr(resolve, "resolve_pins", lambda *_: pytest.fail("today's packages were asked for"))
    monkeypatch.setitem(vars(catalog().drivers), "preferred", ["595"])
    # The solver remembers its answers, and the catalog changes only in a test.
    solve.cache_clear()
    request.addfinalizer(solve.cache_clear)
    assert make_plan(file.name, spec).software.driver != deployed.software.driver
    monkeypatch.setenv("GOOGLE_PROJECT", "test")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    assert CliRunner().invoke(app, ["up", str(path), "--yes"], catch_exceptions=False).exit_code == 0
    locked = make_plan(file.name, spec, lock=read_lock(tmp_path / "mine.lock.json"))
    assert (tmp_path / "mine.lock.json").exists()
    assert build_payloads(locked.steps) == build_payloads(deployed.steps)
