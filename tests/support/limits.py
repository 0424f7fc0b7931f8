"""A pytest plugin that gives every test a time limit, by its tier."""

import pytest
from pytest_timeout import get_env_settings

# Several times the longest test of each tier: they end a hang, and must not fail a busy machine.
_SECONDS = {"slow": 2400, "engine": 900, "guest": 900, "contract": 900, "more": 900}
_PURE_SECONDS = 180
_TEARDOWN_SECONDS = 600


def pytest_collection_modifyitems(config, items):
    """A test's own `timeout` mark comes first, and then `--timeout`."""
    if get_env_settings(config).timeout is None:
        for item in items:
            if not item.get_closest_marker("timeout"):
                seconds = [_SECONDS[mark.name] for mark in item.iter_markers() if mark.name in _SECONDS]
                item.add_marker(pytest.mark.timeout(max(seconds, default=_PURE_SECONDS)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """Teardown removes guests, so it gets a clock of its own, however little time the test has left."""
    item.ihook.pytest_timeout_cancel_timer(item=item)
    settings = get_env_settings(item.config)._replace(timeout=_TEARDOWN_SECONDS)
    item.ihook.pytest_timeout_set_timer(item=item, settings=settings)


def pytest_runtest_makereport(item, call):
    if call.when == "teardown":
        item.ihook.pytest_timeout_cancel_timer(item=item)
