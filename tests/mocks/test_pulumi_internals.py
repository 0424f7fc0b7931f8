"""Pulumi may change these in any release that our pin allows."""

import asyncio

import pulumi

from components.pulumi_internals import is_mocked, is_secret_key, wait_for, whole_config
from gpurig.testing import GcpMocks


def test_config_comes_from_the_engine_and_from_the_environment(monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG", '{"aws:region": "eu-west-1", "aws:token": "t", "gcp:zone": "z"}')
    monkeypatch.setenv("PULUMI_CONFIG_SECRET_KEYS", '["aws:token"]')

    async def program():
        pulumi.runtime.set_all_config({"aws:secretKey": "s"}, ["aws:secretKey"])
        config = whole_config("aws:")
        return config, set(filter(is_secret_key, config))

    config = {"aws:region": "eu-west-1", "aws:token": "t", "aws:secretKey": "s"}
    assert asyncio.run(program()) == (config, {"aws:token", "aws:secretKey"})


def test_a_program_can_wait_within_its_own_event_loop_and_tell_mocks():
    async def program():
        pulumi.runtime.set_mocks(GcpMocks())
        return wait_for(asyncio.sleep(0, "done")), is_mocked()

    assert asyncio.run(program()) == ("done", True)
