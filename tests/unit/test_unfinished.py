"""The watch that stops a machine whose set-up was abandoned, on a made-up root. Each `sleep` is five minutes."""

import os
import subprocess

import pytest

from gpurig.base import paths

# Plays the events of each window, and ends a watch that never would.
SLEEP = """#!/bin/bash
cd "$ROOT" && echo >>windows && n=$(wc -l <windows)
touch --date='1 minute ago' run/gpurig-unfinished.stamp
find var dev run/gpurig-idle.json -type f -exec touch --date='1 hour ago' {} + 2>/dev/null
((n < LAST)) || kill $PPID
eval "$EVENTS"
"""
VERIFY = "var/lib/gpurig/steps/verify/record.json"


@pytest.fixture
def stops_after(tmp_path):
    """Gives the minutes until the power-off, or None."""
    files = {
        "bin/sleep": SLEEP,
        "bin/systemctl": '#!/bin/sh\necho "$@" >"$ROOT/asked"\n',
        "proc/7/stat": "7 (a) b) S 1 7 7 0 -1 0 0 0 0 0 100 0 0 0 20 0\n",
        **dict.fromkeys(("run/other", "dev/pts/3", VERIFY, "var/lib/gpurig/steps/driver/lock", "opt/gpurig/other"), ""),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def boot(events="", last=20, before=()):
        (tmp_path / "windows").write_text("")
        variables = {
            "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
            "ROOT": tmp_path,
            "EVENTS": events,
            "LAST": str(last),
        }
        subprocess.run([*before, "sh", paths.BOOTSTRAP / "idle/unfinished.sh", tmp_path], env=variables, check=False)
        if not (tmp_path / "asked").exists():
            return None
        assert (tmp_path / "asked").read_text() == "poweroff\n"
        return 5 * len((tmp_path / "windows").read_text())

    return boot


def test_a_machine_that_nobody_reaches_is_warned_and_stops_after_an_hour(stops_after, tmp_path):
    assert stops_after() == 60
    assert "did not finish" in (tmp_path / "dev/pts/3").read_text()


@pytest.mark.parametrize(
    "event",
    [
        f"""echo '{{"status": "failed"}}' >{VERIFY}""",
        "touch -a dev/pts/3",
        "touch run/gpurig-idle.json",
        "sed -i 's/ 100 / 9000 /' proc/7/stat",
    ],
    ids=["a step", "typing", "idle stop's own watch", "a busy CPU"],
)
def test_the_hour_counts_from_the_last_activity(stops_after, event):
    assert stops_after(f"((n != 4)) || {event}") == 80


def test_a_long_step_is_not_cut(stops_after, tmp_path):
    assert stops_after(before=["flock", tmp_path / "var/lib/gpurig/steps/driver/lock"]) is None


def test_a_machine_that_was_verified_once_is_never_stopped(stops_after):
    assert stops_after(f"""echo '{{"status": "done"}}' >{VERIFY}""") is None
    assert stops_after(f"""echo '{{"status": "failed"}}' >{VERIFY}""" + " && touch -d '1 hour ago' " + VERIFY) is None


def test_scratch_is_saved_first_and_holds_the_stop_if_it_cannot_be(stops_after, tmp_path):
    (tmp_path / "opt/gpurig/save-scratch.py").write_text("import sys; sys.exit('--at-any-cost' not in sys.argv)")
    assert stops_after(last=200) == 13 * 60
