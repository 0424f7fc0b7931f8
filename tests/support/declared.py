"""Runs __main__.py on Pulumi's mocks, keeping the raw requests, since the mocks' callback sees no options."""

import asyncio
import json
import logging
import os
import runpy
from unittest import mock

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import rpc
from pulumi.runtime.mocks import MockMonitor

from gpurig.base import paths
from gpurig.config import stackfile


class Declared(MockMonitor):
    """`requests` holds the custom resources in the order of their registration, by name without the stack's prefix."""

    def __init__(self, mocks, stack):
        super().__init__(mocks)
        self.stack = stack
        self.requests = {}
        # Components too, and what they register as their outputs.
        self.by_urn, self.outputs = {}, {}

    def RegisterResource(self, request):
        if request.custom:
            self.requests[request.name.removeprefix(f"gpurig-{self.stack}-")] = request
        response = super().RegisterResource(request)
        self.by_urn[response.urn] = request
        return response

    def RegisterResourceOutputs(self, request):
        self.outputs[request.urn] = MessageToDict(request.outputs)
        return super().RegisterResourceOutputs(request)

    def inputs(self, name):
        return rpc.deserialize_properties(self.requests[name].object)

    def depends_on(self, name):
        return {urn.rpartition(f"{self.stack}-")[2] for urn in self.requests[name].dependencies}


def declare_stack(mocks, *overrides, stack="gcp-t4-exla"):
    config, declared = stackfile.load(stack, overrides).config, Declared(mocks, stack)

    async def program():
        # A run that failed leaves its unfinished outputs behind.
        pulumi.runtime.settings.SETTINGS.outputs.clear()
        pulumi.runtime.set_mocks(mocks, "gpurig", stack, preview=False, monitor=declared)
        pulumi.runtime.set_all_config({k: v if isinstance(v, str) else json.dumps(v) for k, v in config.items()})
        await pulumi.runtime.stack.run_pulumi_func(lambda: runpy.run_path(str(paths.ROOT / "__main__.py")))

    # After a failure, asyncio would report the same error once more for each output that depended on it.
    logging.getLogger("asyncio").disabled = True
    with mock.patch.dict(os.environ, GPURIG_LOCK=""):
        asyncio.run(program())
    return declared
