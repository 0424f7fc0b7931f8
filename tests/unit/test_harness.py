"""The plugins in tests/support, each on a small suite of its own."""

import json
import os
import re
import subprocess
import sys

import pytest
from support import shards

from gpurig.base import paths


def run_pytest(folder, *arguments):
    (folder / "pytest.ini").write_text("[pytest]\nmarkers =\n  slow\n  guest\n")
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-s", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(paths.ROOT / "tests")},
        capture_output=True,
        text=True,
        check=False,
    )


LIMITED = """
import pathlib, time, pytest

@pytest.fixture
def guest(request):
    yield
    time.sleep(0.8)
    pathlib.Path(request.node.name).touch()

@pytest.fixture(autouse=True)
def say(request):
    print(f"<{request.node.name} {request.node.get_closest_marker('timeout').args[0]}>")

def test_pure(): pass

@pytest.mark.guest
def test_guest(): pass

@pytest.mark.guest
@pytest.mark.slow
def test_slow(): pass

@pytest.mark.timeout(0.5)
def test_hangs(guest): time.sleep(60)

@pytest.mark.timeout(0.5)
def test_in_time(guest): pass
"""


def test_each_tier_has_a_limit_which_ends_a_hang_and_spares_the_teardown(tmp_path):
    (tmp_path / "test_it.py").write_text(LIMITED)
    said = run_pytest(tmp_path, "-p", "support.limits").stdout
    assert all(limit in said for limit in ("<test_pure 180>", "<test_guest 900>", "<test_slow 2400>")), said
    assert "test_hangs - Failed: Timeout" in said and "1 failed, 4 passed in" in said, said
    assert (tmp_path / "test_hangs").exists() and (tmp_path / "test_in_time").exists()


CHAINED = """
import os, time, pytest
from support.scenario import Scenario

life, brief, stuck = Scenario(), Scenario(), Scenario()

@pytest.fixture
def told():
    yield (told := [])
    print(f"told {told}")

@life.chapter
@brief.chapter
def first(told, monkeypatch, tmp_path):
    monkeypatch.setenv("OF_A_CHAPTER", "yes")
    (tmp_path / "file").touch()
    told.append("first")

@life.chapters({"size": 1}, {"size": 2}, {"size": 3})
def grows(told, tmp_path, size):
    told.append((size, os.environ.get("OF_A_CHAPTER"), os.listdir(tmp_path)))
    assert size < 2

@stuck.chapter
def hangs(): time.sleep(60)

def test_life(request): life.run(request)
def test_brief(request): brief.run(request)
def test_empty(request): Scenario().run(request)

@pytest.mark.timeout(0.3)
def test_stuck(request): stuck.run(request)
"""


def test_a_scenario_runs_its_chapters_in_turn_and_names_the_one_that_fails(tmp_path):
    (tmp_path / "test_it.py").write_text(CHAINED)
    said = run_pytest(tmp_path).stdout
    assert "told ['first', (1, None, []), (2, None, [])]" in said and "told ['first']" in said, said
    assert "In chapter 3 of 4: grows[2]" in said and "In chapter 1 of 1: hangs" in said, said
    assert "3 failed, 1 passed" in said, said


def test_every_scenario_is_run_by_a_test():
    for file in paths.ROOT.glob("tests/*/test_*.py"):
        text = file.read_text(encoding="utf-8")
        written, run = re.findall(r"^@(\w+)\.chapter", text, re.MULTILINE), re.findall(r"(\w+)\.run\(request\)", text)
        assert set(written) == set(run), file


@pytest.mark.parametrize("count", [1, 2, 6, 12])
def test_each_file_is_in_one_shard_whatever_their_order_and_the_shards_are_even(count):
    seconds = json.loads(shards.SECONDS_FILE.read_text())
    files = [*seconds, *seconds, "new.py"]
    divided = shards.divide(files, seconds, count)
    assert sorted(file for shard in divided for file in shard) == sorted(set(files))
    assert divided == shards.divide(reversed(files), seconds, count)
    totals = [sum(seconds.get(file, 120) for file in shard) for shard in divided]
    assert max(totals) <= max(*seconds.values(), 1.05 * sum(totals) / count)


def test_the_shards_share_the_selected_tests_by_their_noted_seconds(tmp_path):
    tests = "import pytest\n@pytest.mark.slow\ndef test_slow(): assert {}\ndef test_quick(): pass\n"
    for name in "abc":
        (tmp_path / f"test_{name}.py").write_text(tests.format(name != "a"))
    (noted := tmp_path / "seconds.json").write_text('{"test_a.py": 20, "test_b.py": 60, "test_c.py": 30, "gone.py": 9}')
    (tmp_path / "conftest.py").write_text(
        f"import pathlib, support.shards\nsupport.shards.SECONDS_FILE = pathlib.Path({str(noted)!r})\n"
    )

    def run(*arguments):
        done = run_pytest(tmp_path, "-p", "support.shards", "-m", "slow", "-vv", *arguments)
        return re.findall(r"^test_(\w)\.py::(\w+) ", done.stdout, re.MULTILINE) or done.stderr

    assert run("--shard", "1/2") == [("b", "test_slow")]
    assert run("--shard", "2/2", "--note-seconds") == [("c", "test_slow"), ("a", "test_slow")]
    assert json.loads(noted.read_text()) == {"test_a.py": 20, "test_b.py": 60, "test_c.py": 1}
    assert "'3/2' is no shard" in run("--shard", "3/2")
