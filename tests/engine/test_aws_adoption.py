"""What recovery makes of a killed run's state. No engine is needed."""

import pytest

from gpurig.clouds.aws import resources as aws
from gpurig.engine.recovery import adopt_pending, without_half_replaced
from gpurig.state import State

NEW = {"urn": "urn::address", "type": aws.ADDRESS, "inputs": {"region": "eu-west-1"}}
OLD = NEW | {"id": "old", "inputs": {"region": "us-east-1"}}


@pytest.mark.parametrize(
    ("before", "found", "after"),
    [
        ([], {}, []),
        ([], {"urn::address": "new"}, [("new", False)]),
        ([OLD], {}, [("old", False)]),
        ([OLD | {"pendingReplacement": True}], {"urn::address": "new"}, [("new", False)]),
        ([OLD], {"urn::address": "new"}, [("new", False), ("old", True)]),
        ([OLD | {"delete": True}], {"urn::address": "new"}, [("old", True), ("new", False)]),
    ],
)
def test_what_was_found_is_adopted_and_a_predecessor_that_still_exists_stays_to_be_deleted(before, found, after):
    state = State({"resources": before, "pending_operations": [{"type": "creating", "resource": NEW}]})
    adopted = adopt_pending(state, found)
    assert [(one["id"], one.get("delete", False)) for one in adopted["resources"]] == after
    assert adopted["pending_operations"] == []


def test_what_a_failed_replacement_deleted_is_forgotten_and_nothing_else_changes():
    network, vm = {"urn": "network"}, {"urn": "vm", "dependencies": ["network"]}
    address = {"urn": "address", "dependencies": ["network", "vm"], "propertyDependencies": {"vm": ["vm"], "a": None}}
    whole = {"resources": [network, vm, address]}
    assert without_half_replaced(whole) == whole
    assert without_half_replaced({"resources": [network, vm | {"pendingReplacement": True}, address]})["resources"] == [
        network,
        {"urn": "address", "dependencies": ["network"], "propertyDependencies": {"vm": [], "a": None}},
    ]
