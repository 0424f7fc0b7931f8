"""Every shipped stack, planned offline and declared on mocks."""

import json

import pytest
from support.plans import plan_of
from support.shipped import STACKS, cloud_of, declare_stack
from typer.testing import CliRunner

from gpurig.cli.app import app

# Besides the steps that every machine has.
STEPS = {
    "aws-l4-cluster": {"scratch", "fabric", "cluster", "pytorch"},
    "aws-l4-lora": {"scratch", "project"},
    "aws-l4-pytorch": {"scratch", "pytorch"},
    "aws-t4-nlp": {"tensorflow", "theano", "cuda-theano", "env-nlp", "env-lda2vec", "env-skip-thoughts"},
    "gcp-h100-cluster": {"fabric", "cluster", "ray", "pytorch", "-1-fabric", "-1-pytorch", "cluster-verify"},
    "gcp-h100-tensorflow": {"scratch", "containers", "tensorflow"},
    "gcp-l4-tensorflow": {"containers", "tensorflow"},
    "gcp-l4-vllm": {"env-vllm", "service-llm"},
    "gcp-t4-exla": {"elixir", "exla"},
    "gcp-t4-exla-2023": {"elixir", "exla"},
    "host-theano": {"theano"},
    "mac-egpu": {"tensorflow", "pytorch"},
    "mac-metal": {"pytorch"},
}


@pytest.mark.parametrize("stack", STACKS)
def test_it_plans_as_shipped_with_nothing_that_cannot_be_built(stack):
    result = CliRunner().invoke(app, ["plan", stack, "--json"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "unsupported" not in [problem["code"] for problem in json.loads(result.stdout)["problems"]]
    # `plan` only warns of what cannot be built, whatever its code. This raises, as `up` would.
    plan_of(stack=stack)


@pytest.mark.parametrize("stack", [stack for stack in STACKS if cloud_of(stack) not in ("sandbox", "gke")])
def test_it_declares_its_steps_and_verify_comes_after_them_all(stack):
    declared = declare_stack(None, stack=stack)
    steps = {name for name in declared.resources if '"step":' in str(declared.inputs(name).get("stdin"))}
    assert STEPS[stack] <= steps
    assert ("idle" in steps) == (cloud_of(stack) != "host")
    # A worker's names start with its rank.
    own = {name for name in steps if not name.startswith("-")}
    assert own - {"verify", "cluster-verify"} <= declared.resources["verify"].depends_on
    clouds = {resource.type.partition(":")[0] for resource in declared.resources.values()} - {"command", "pulumi"}
    assert clouds == {cloud_of(stack)} - {"host"}
