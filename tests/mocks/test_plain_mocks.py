"""The mocks of Pulumi's own guide, which know nothing of any cloud."""

import asyncio
import json
import runpy

import pulumi
import pytest

from components import providers
from gpurig.base import paths
from gpurig.config import stackfile


class Plain(pulumi.runtime.Mocks):
    def __init__(self, echoes):
        self.echoes, self.names = echoes, []

    def new_resource(self, args):
        self.names.append(args.name)
        return f"{args.name}_id", args.inputs if self.echoes else {}

    def call(self, args):
        return {}


def declare(mocks, stack, *overrides, preview=False):
    config = stackfile.load(stack, ["gcp:project=test", *overrides]).config

    async def program():
        pulumi.runtime.settings.SETTINGS.outputs.clear()
        pulumi.runtime.set_mocks(mocks, "gpurig", stack, preview=preview)
        pulumi.runtime.set_all_config({k: v if isinstance(v, str) else json.dumps(v) for k, v in config.items()})
        await pulumi.runtime.stack.run_pulumi_func(lambda: runpy.run_path(str(paths.ROOT / "__main__.py")))

    asyncio.run(program())
    return mocks.names


@pytest.mark.parametrize(
    ("stack", "overrides", "echoes", "preview"),
    [
        *((stack, (), True, False) for stack in ("gcp-t4-exla", "aws-l4-cluster", "gke-l4", "host-theano", "sandbox")),
        ("gcp-l4-vllm", ("network.subnet=lab", "buckets={/mnt/a: gs://runs}", "machine.nodes=2"), False, False),
        ("aws-l4-pytorch", ("network.subnet=subnet-0123", "buckets={/mnt/a: s3://runs}"), False, False),
        ("aws-l4-pytorch", (), True, True),
    ],
)
def test_a_stack_is_declared_to_its_last_step(stack, overrides, echoes, preview):
    assert f"gpurig-{stack}-verify" in declare(Plain(echoes), stack, *overrides, preview=preview)


@pytest.mark.parametrize("stack", ["gcp-t4-exla", "aws-l4-pytorch"])
def test_from_a_real_provider_an_empty_answer_is_an_error(stack, monkeypatch):
    monkeypatch.setattr(providers, "is_mocked", lambda: False)
    with pytest.raises(pulumi.RunError):
        declare(Plain(True), stack)
