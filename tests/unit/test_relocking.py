"""The lock follows an edit during `up`, and follows the GPU that `up` goes on to."""

import json

import pytest
from support.plans import codes_of, refused_with
from support.review import stacks_of

from gpurig.base.names import resource_name
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.cli import planning, relocking
from gpurig.cli.output.report import Report, plan_fields
from gpurig.config import stackfile
from gpurig.engine import capacity
from gpurig.engine.other_gpus import NotMade, try_other_gpus
from gpurig.plan.facts import Facts
from gpurig.plan.lock import lock_path, read_lock
from gpurig.planner import make_plan, resolve, tested
from gpurig.planner.held_versions import OUTPUT, Held
from gpurig.planner.installers.tools import STEP as TOOLS
from gpurig.state import State
from gpurig.state.target import Target


class Stack:
    def __init__(self, folder):
        self.path, self.lock_file = folder / "Pulumi.mine.yaml", lock_path(folder, "mine")

    def write(self, gpu="L4", **software):
        machine = {"cloud": "gcp", "gpu": gpu}
        self.path.write_text(json.dumps({"config": {"gpurig:machine": machine, "gpurig:software": software}}))
        return self

    def load(self, *overrides):
        return stackfile.load(str(self.path), overrides)

    def lock(self, update=False):
        planning.write_lock(self.load(), Report(as_json=True), update)
        return self.locked

    @property
    def locked(self):
        return read_lock(self.lock_file)

    def before_up(self, *overrides, yes=True):
        file = self.load(*overrides)
        lock = planning.lock_of(file, file.spec, Report(as_json=True), may_ignore=False, yes=yes)
        return make_plan("mine", file.spec, lock=lock)

    def go_on(self, attempt, *overrides):
        file = self.load(*overrides)
        plan, ending = make_plan("mine", file.spec, lock=self.locked), refuse("stock-out", "machine.zones", "None.")
        return try_other_gpus(Target.of(file), plan, Facts(), ending, attempt, lambda _: None)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.setattr(resolve, "conda_pins", lambda wanted, *_: tuple(wanted))
    monkeypatch.setattr(resolve, "pypi_pins", lambda recipe, *_: tuple(recipe.pypi))
    monkeypatch.setattr(tested, "tested_sets", dict)
    return Stack(tmp_path)


def age_the_driver(stack):
    """Makes the lock look like that of an earlier gpurig, which preferred another driver."""
    stored = json.loads(stack.lock_file.read_text())
    stored["software"]["driver"]["version"] = "575"
    stack.lock_file.write_text(json.dumps(stored))


def test_up_with_yes_locks_an_added_tool_and_moves_nothing_else(stack):
    stack.write().lock()
    age_the_driver(stack)
    before = stack.locked.software
    after = stack.write(tools=["ffmpeg"]).before_up().software
    assert after.driver == before.driver
    assert after.recipes == before.recipes | {TOOLS: after.recipes[TOOLS]} == stack.locked.software.recipes


def test_up_with_yes_locks_a_version_only_if_no_other_moves(stack):
    stack.write().lock()
    assert stack.write(cudnn="9.12").before_up().software.cudnn.startswith("9.12")
    age_the_driver(stack)
    before = stack.locked
    with refused_with("lock", "software.cudnn.version", "moves driver from 575"):
        stack.write(cudnn="9.13").before_up()
    assert stack.locked == before


@pytest.mark.parametrize(("has_terminal", "answer"), [(True, True), (True, False), (False, True)])
def test_up_asks_before_it_updates_the_lock(stack, monkeypatch, has_terminal, answer):
    before = stack.write().lock()
    monkeypatch.setattr(relocking.sys.stdin, "isatty", lambda: has_terminal)
    monkeypatch.setattr(relocking.typer, "confirm", lambda *_, **__: answer)
    stack.write(tools=["ffmpeg"])
    if has_terminal and answer:
        assert TOOLS in stack.before_up(yes=False).software.recipes
    else:
        with refused_with("lock", "software.tools"):
            stack.before_up(yes=False)
        assert stack.locked == before


def test_set_never_reaches_the_lock(stack):
    before = stack.write().lock()
    with refused_with("lock", "software.tools"):
        stack.before_up("software.tools=ffmpeg")
    assert stack.locked == before


def test_locking_again_keeps_the_gpu_until_it_is_updated_or_cannot_serve(stack):
    before = stack.write(["V100", "L4"]).lock()
    assert stack.write(["L4", "V100"]).lock() == before
    assert stack.lock(update=True).gpu.model == "L4"
    assert stack.write(["L4", "V100"], cuda="11.2").lock().gpu.model == "V100"


@pytest.mark.parametrize(("other", "keeps_versions"), [("A100", True), ("V100", False)])
def test_the_lock_goes_on_to_the_next_gpu_with_the_same_versions_if_they_run(stack, other, keeps_versions):
    before = stack.write(["L4", other]).lock()
    assert stack.go_on(lambda gpu, machine: stack.locked.gpu == gpu and stack.locked.type == machine.type)
    assert (stack.locked.software == before.software) == keeps_versions
    assert stack.before_up().machine.gpu == other


def test_the_lock_is_put_back_if_no_gpu_can_be_had(stack):
    def attempt(gpu, _):
        raise NotMade([Problem("error", "quota", "machine.gpu", f"No {gpu}.")])

    before = stack.write(["L4", "A100", "V100"]).lock()
    with pytest.raises(Refused, match=r"(?s)None\..*No A100.*No V100"):
        stack.go_on(attempt)
    assert stack.locked == before


def test_under_set_only_a_gpu_that_runs_the_locked_versions_is_tried(stack):
    before = stack.write().lock()
    assert stack.go_on(lambda gpu, _: gpu.model, "machine.gpu=L4,V100,A100") == "A100"
    assert stack.locked == before


def test_the_report_and_the_lock_end_with_the_gpu_that_the_machine_has(stack):
    made = stack.write("A100").lock()
    stack.write("24GB+").lock(update=True)
    report, target = Report(as_json=True, **plan_fields(stack.before_up())), Target.of(stack.load())
    rig = {
        "type": "gpurig:index:Rig",
        "urn": f"urn::{resource_name('mine')}",
        "outputs": {OUTPUT: Held(made, "", "").text},
    }
    assert report.fields["machine"]["gpu"] == "L4"
    relocking.note_gpu_made(target, report, State({"resources": [rig]}))
    assert (report.fields["machine"]["gpu"], stack.locked) == ("A100", made)


@pytest.mark.parametrize("lacking", [{"L4"}, {"L4", "A100"}])
def test_a_lack_of_quota_stops_up_only_if_every_gpu_lacks_it(stack, monkeypatch, lacking):
    def check_quota(plan, *_):
        return [Problem("error", "quota", "machine.gpu", "No quota.")] * (plan.machine.gpu in lacking)

    monkeypatch.setattr(capacity, "check_quota", check_quota)
    file = stack.write(["L4", "A100"]).load()
    arguments = Target.of(file), {}, make_plan("mine", file.spec), Facts(), State({})
    if "A100" in lacking:
        with refused_with("quota", "machine.gpu"):
            capacity.require_quota(*arguments)
    else:
        [warning] = capacity.require_quota(*arguments)
        assert (codes_of([warning]), "A100 at $" in warning.fix) == ([("quota", "machine.gpu")], True)


@pytest.mark.parametrize(("request_", "effect"), [(["L4", "A100"], "keep"), ("24GB+", "keep"), ("41GB+", "replace")])
def test_diff_knows_that_the_machine_keeps_its_gpu(stack, tmp_path, request_, effect):
    (tmp_path / "base").mkdir()
    base = Stack(tmp_path / "base").write("A100")
    [compared] = stacks_of(stack.write(request_).path, "--base", base.path).values()
    assert compared["machine"]["effect"] == effect
