"""What `stop`, `down` and `up` do about uploads that cannot finish."""

import pytest
from support.plans import codes_of, draft, refused_with

from gpurig.config import stackfile
from gpurig.engine import uploads
from gpurig.engine.uploads import DISCARD_VARIABLE, Uploads
from gpurig.plan.payload import build_payloads
from gpurig.spec.buckets import Bucket
from gpurig.state import State
from gpurig.state.target import Target

STUCK = "/mnt/a: 1 file could not be uploaded to gs://runs: access is denied."


def state_of(writable=True):
    plan = draft({"cloud": "gcp", "gpu": "T4"}, buckets={"/mnt/a": {"url": "gs://runs", "writable": writable}})
    steps = [
        {"type": "command:remote:Command", "urn": f"::rig-{name}", "custom": True, "inputs": {"stdin": payload.stdin}}
        for name, payload in build_payloads(plan.steps).items()
    ]
    return State({"resources": [{"type": "gpurig:index:Rig", "urn": "::rig"}, *steps]})


@pytest.fixture
def machine(monkeypatch, new_home):
    """Returns the uploads of a machine that gives this answer to `flush`, and what is said about them."""
    target = Target.of(stackfile.load("gcp-t4-exla"))

    def answering(answer="", running=(0,), state=None):
        monkeypatch.setattr(uploads, "_failure_on", lambda node, action: answering.asked.append(action) or answer)
        return Uploads(target, state or state_of(), running, answering.said.append)

    answering.said, answering.asked = [], []
    return answering


def down(found, deletes_cache):
    found.announce_down(deletes_cache)
    return [code for code, _ in codes_of(found.before_down(deletes_cache))]


def test_a_machine_without_a_writable_bucket_is_not_asked(machine):
    assert down(machine(STUCK, state=state_of(writable=False)), True) == machine.said == []


@pytest.mark.parametrize(
    ("answer", "deletes_cache", "codes"),
    [("", True, []), (STUCK, False, ["unfinished"]), (None, False, []), (None, True, ["not-checked"])],
)
def test_down_goes_on_unless_it_would_delete_files_that_are_known_to_wait(machine, answer, deletes_cache, codes):
    assert down(machine(answer), deletes_cache) == codes


@pytest.mark.parametrize(
    ("wanted", "asked"),
    [
        ({"gs://runs": True}, []),
        ({"gs://runs/": True, "gs://more": True}, []),
        ({"gs://runs": False}, ["flush"]),
        ({"gs://runs/second": True}, ["flush"]),
        ({}, ["flush"]),
    ],
)
def test_up_waits_for_the_uploads_only_before_it_withdraws_write_access(machine, wanted, asked):
    machine().before_update(Bucket(url=url, writable=writable) for url, writable in wanted.items())
    assert machine.asked == asked


def test_open_files_count_only_where_the_cache_is_deleted(machine):
    assert machine().before_stop() == down(machine(), False) == down(machine(), True) == []
    assert machine.asked == ["flush", "flush", "finish"]


def test_down_deletes_the_only_copy_of_a_file_only_when_told_to(machine, monkeypatch):
    with refused_with("data-loss", "buckets", DISCARD_VARIABLE):
        down(machine(STUCK), True)
    monkeypatch.setenv(DISCARD_VARIABLE, "1")
    assert down(machine(STUCK), True) == ["data-loss"]


def test_what_a_stop_left_is_remembered_until_a_flush_succeeds(machine):
    [warning] = machine(STUCK).before_stop()
    assert (warning.severity, warning.message) == ("warning", STUCK)
    with refused_with("data-loss", "buckets", "gpurig start"):
        machine(running=()).announce_down(True)
    assert down(machine(running=()), False) == ["unfinished"]
    with refused_with("data-loss", "buckets", "gpurig up"):
        machine(running=(), state=State({})).announce_down(True)
    assert machine().before_stop() == []
    assert down(machine(running=()), True) == [] and "cannot be checked" in machine.said[-1]
