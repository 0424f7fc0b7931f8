"""The plugins in tests/support, each on a small suite of its own."""

import os
import subprocess
import sys

from gpurig import paths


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
