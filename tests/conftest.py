import os
import signal

import pytest
from support.isolation import own_home

pytest_plugins = ["support.limits", "support.shards"]
# They need a GPU, and run without this file.
collect_ignore = ["gpu"]

# The tests start Python thousands of times, and each would compile the whole program again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """Each test file gets a GPURIG_HOME of its own."""
    with own_home(tmp_path_factory.mktemp("home")) as folder:
        yield folder


@pytest.fixture
def new_home(tmp_path_factory):
    """For a test that leaves a sandbox stack, a rehearsal or an image in its GPURIG_HOME."""
    with own_home(tmp_path_factory.mktemp("home")) as folder:
        yield folder


@pytest.fixture(scope="session")
def world_tools(tmp_path_factory):
    from support.world import open_tools

    with open_tools(tmp_path_factory.mktemp("tools")) as tools:
        yield tools


@pytest.fixture
def world(world_tools, tmp_path_factory):
    """The real engine and the stand-in clouds, without guests."""
    from support.world import open_world

    with open_world(tmp_path_factory.mktemp("world"), world_tools) as world:
        yield world
