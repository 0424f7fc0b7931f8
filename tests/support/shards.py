"""A pytest plugin that divides the selected tests among machines: `--shard 2/6`."""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

import pytest

# The time of each file's slow tests, estimated or noted by a run. A wrong figure costs only balance.
SECONDS_FILE = Path(__file__).parents[1] / "slow-seconds.json"
_UNMEASURED_SECONDS = 120


def pytest_addoption(parser):
    parser.addoption("--shard", type=_shard, metavar="N/M", help="run the Nth of M parts, longest files first")
    parser.addoption("--note-seconds", action="store_true", help=f"write each passing file's time to {SECONDS_FILE}")


def _shard(text):
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is no shard. Write one from 1/6 to 6/6, for example.")
    return int(found[1]), int(found[2])


def divide(files, seconds, count):
    """Each file, from the longest down, goes to the shard that has least so far."""
    costs = {file: seconds.get(file, _UNMEASURED_SECONDS) for file in files}
    shards = [[] for _ in range(count)]
    for file in sorted(costs, key=lambda file: (-costs[file], file)):
        min(shards, key=lambda shard: sum(map(costs.get, shard))).append(file)
    return shards


def _file_of(test):
    return test.nodeid.partition("::")[0]


def _noted_seconds():
    return json.loads(SECONDS_FILE.read_text())


# After -m and -k. A file stays whole, since its tests may share a fixture that takes minutes to make.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.shard:
        number, count = config.option.shard
        files = divide(map(_file_of, items), _noted_seconds(), count)[number - 1]
        config.hook.pytest_deselected(items=[item for item in items if _file_of(item) not in files])
        items[:] = [item for file in files for item in items if _file_of(item) == file]


def pytest_terminal_summary(terminalreporter, config):
    if config.option.note_seconds:
        reports = [one for kind in terminalreporter.stats.values() for one in kind if type(one) is pytest.TestReport]
        cut_short, seconds = {_file_of(report) for report in reports if not report.passed}, Counter()
        for report in reports:
            seconds[_file_of(report)] += report.duration
        measured = {file: max(round(total), 1) for file, total in seconds.items() if file not in cut_short}
        noted = {file: old for file, old in _noted_seconds().items() if (config.rootpath / file).exists()}
        SECONDS_FILE.write_text(json.dumps(noted | measured, indent=2, sort_keys=True) + "\n")
