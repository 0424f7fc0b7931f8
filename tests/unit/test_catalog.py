"""The catalog holds together. Loading it has already checked its shapes."""

import re
from datetime import date

import pytest
from pydantic import BaseModel

from gpurig.base.versions import at_least, between, parts, within
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.catalog.models.base import Sourced
from gpurig.catalog.names import gpu_name, os_name
from gpurig.catalog.offers import offers
from gpurig.compat.judge import judge
from gpurig.compat.request import VersionRequest
from gpurig.compat.rules import generation_of

FACTS = catalog()


def everything(node=None):
    node = [FACTS, libraries()] if node is None else node
    yield node
    children = (
        [value for _, value in node]
        if isinstance(node, BaseModel)
        else node.values()
        if isinstance(node, dict)
        else node
    )
    if isinstance(node, BaseModel | dict | list):
        for child in children:
            yield from everything(child) if child is not None else ()


def test_every_entry_names_dated_sources_and_every_source_is_used():
    named = [entry.sources for entry in everything() if isinstance(entry, Sourced)]
    assert all(named)
    assert {source for sources in named for source in sources} == FACTS.sources.keys()
    assert all(source.date > date(2020, 1, 1) for source in FACTS.sources.values())


def test_every_range_runs_upwards():
    ranges = [node for node in everything() if isinstance(node, tuple) and isinstance(node[0], str)]
    assert len(ranges) > 100
    assert [bounds for bounds in ranges if not between(bounds[0], bounds)] == []


def test_later_toolkits_ask_for_later_drivers_of_known_branches():
    drivers = [FACTS.cuda.toolkits[version].driver for version in sorted(FACTS.cuda.toolkits, key=parts)]
    assert drivers == sorted(drivers, key=parts)
    assert all(at_least(FACTS.drivers.branches[driver.partition(".")[0]], driver) for driver in drivers)


def test_builds_and_checksums_belong_to_their_keys():
    assert all(within(build, branch) for branch, build in FACTS.drivers.branches.items())
    assert all(within(series.latest, key) for key, series in FACTS.cudnn.series.items())
    assert all(re.fullmatch("[0-9a-f]{64}", runfile.sha256) for runfile in FACTS.drivers.runfiles.values())


def test_each_name_and_alias_leads_to_its_own_entry():
    assert all(gpu_name(alias) == name for name, gpu in FACTS.gpus.items() for alias in (name, *gpu.aliases))
    assert all(os_name(alias) == name for name, system in FACTS.os.items() for alias in (name, *system.aliases))


def test_the_clouds_speak_only_of_known_gpus_and_of_successors_that_exist():
    for name, cloud in FACTS.clouds.items():
        types = offers(name).machine_types
        on_offer = {machine.gpu for machine in types.values() if machine.gpu} | cloud.attachable.keys()
        assert on_offer <= FACTS.gpus.keys()
        assert set(cloud.not_on_demand) <= types.keys()
        assert all(r.successor in on_offer | types.keys() for r in cloud.retirements if r.kind != "image")
    assert all(FACTS.os[system.successor].successor is None for system in FACTS.os.values() if system.successor)


def test_every_gpu_has_a_generation_and_something_that_works():
    assert all(generation_of(gpu).modules for gpu in FACTS.gpus.values())
    assert [
        name for name in FACTS.gpus if judge(VersionRequest({"gpu": name, "cudnn": "latest"})).verdict != "works"
    ] == []


@pytest.mark.parametrize("name", FACTS.frameworks)
def test_every_release_can_work_and_every_build_is_used(name):
    framework = FACTS.frameworks[name]
    assert {build for release in framework.releases.values() for build in release.builds} == framework.builds.keys()
    assert [
        version for version in framework.releases if judge(VersionRequest({name: version})).verdict != "works"
    ] == []
